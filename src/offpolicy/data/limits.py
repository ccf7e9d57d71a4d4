"""The limits on input that the manual states, each far above real use."""

LINE_BYTES = 16 << 20
WORKBOOK_BYTES = 2 << 30
COLUMNS = 20_000
JSON_DEPTH = 64
POSITIONS = 100
LOGGERS = 1_000
COUNT = 10**12
LABELS = 2_000
POLICY_BYTES = 8 << 30
POLICY_SETTINGS_BYTES = 1 << 30
REQUEST_BYTES = 1 << 20
EXACT_ID = 1e15
"""An id that is kept as a floating-point number may have lost digits from here on, as in a spreadsheet."""
LARGEST_NUMBER = 1e30
"""Beyond this, and below its inverse for a propensity, squares and products overflow."""
