"""The declarations of the options that the command line and the Python functions share.

This package imports nothing but the standard library and `offpolicy.errors`, so that `--help` is instant.
"""
