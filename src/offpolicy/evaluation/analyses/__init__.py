"""Further questions of an evaluation: which policy is best, for whom, since when, and on how many rows."""
