"""How a log came about: its periods, its units of randomisation, its settled rows and its versions in use.

These are worked out once, from the log alone, and given to everything that estimates.
"""
