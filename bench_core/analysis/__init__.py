"""From raw rows to numbers, findings and comparisons. Nothing here sends a request."""
