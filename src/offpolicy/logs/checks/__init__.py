"""Check every row of a log, and find what only the whole of it can show."""
