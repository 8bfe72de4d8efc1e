"""The run folder: its rows, its manifest, and what was pinned."""
