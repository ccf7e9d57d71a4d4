"""Search for small decision trees, and put them into words and SQL."""
