"""Analyses beyond one verdict: a check of a log, a leaderboard of policies, and a plan of sample sizes."""
