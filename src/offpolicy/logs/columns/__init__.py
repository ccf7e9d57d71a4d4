"""Decide which column plays which role, and read the cells of each."""
