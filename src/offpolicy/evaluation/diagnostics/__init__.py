"""Checks of a log's data for anything that would make an estimate mislead."""
