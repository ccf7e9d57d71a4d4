"""Checks of what would make an estimate mislead."""
