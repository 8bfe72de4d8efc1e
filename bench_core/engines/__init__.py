"""What serves a model: servers that we start, the in-process engine, and model files."""
