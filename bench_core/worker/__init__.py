"""The process that does all timing. It imports neither pandas nor matplotlib."""
