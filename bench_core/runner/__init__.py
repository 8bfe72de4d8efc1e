"""Plans a study, pins it, starts the worker and executes the notebooks. It alone knows both sides."""
