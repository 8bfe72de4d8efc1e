"""What is read beside the requests: sensors, the server's counters, and the worker's own lag."""
