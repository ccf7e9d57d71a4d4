"""Estimators of a policy's value, as functions of sums over the rows."""
