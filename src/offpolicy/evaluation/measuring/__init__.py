"""Prepare a log for estimation, and make the pass that sums its rows."""
