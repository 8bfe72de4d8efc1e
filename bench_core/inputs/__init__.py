"""Files as people really save them: text, tables, JSON and numbers."""
