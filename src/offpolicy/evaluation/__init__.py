"""Estimates, intervals and verdicts, all computed from mergeable sums."""
