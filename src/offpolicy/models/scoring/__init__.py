"""Models that score actions: all that deciding needs."""
