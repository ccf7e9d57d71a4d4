"""The procedure of `learn`: split the log, fit on one part, and test on the other."""
