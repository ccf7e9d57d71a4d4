"""Cells to numbers, ids, sets, times and features. Files, tables and requests are all read by this."""
