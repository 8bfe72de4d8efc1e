"""Drives the loads of one block. When their requests leave is up to each shape."""
