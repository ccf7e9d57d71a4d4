"""The limits on input that the manual states, each far above real use."""

LINE_BYTES = 16 << 20
"""The length of the longest line of text, or JSON record."""
WORKBOOK_BYTES = 2 << 30
"""The size of the largest workbook, once unpacked."""
COLUMNS = 20_000
"""The most columns in a table."""
JSON_DEPTH = 64
"""The deepest nesting of a JSON record."""
POSITIONS = 100
"""The most positions in a slate."""
LOGGERS = 1_000
"""The most logging policies in a log."""
COUNT = 10**12
"""The most decisions that one row may stand for."""
LABELS = 2_000
"""The most labels from which sets may be made."""
POLICY_BYTES = 8 << 30
"""The size of the largest policy file, once unpacked."""
POLICY_SETTINGS_BYTES = 1 << 30
"""The size of the largest JSON record in a policy file."""
REQUEST_BYTES = 1 << 20
"""The size of the largest request to the server."""
EXACT_ID = 1e15
"""The size from which an id that is kept as a float, as in a spreadsheet, may have lost digits."""
LARGEST_NUMBER = 1e30
"""The largest number, and the inverse of the least propensity. Beyond it, squares and products overflow."""
