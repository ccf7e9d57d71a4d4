"""The parsing of cells into numbers, ids, sets, times and features, for files, tables and requests."""
