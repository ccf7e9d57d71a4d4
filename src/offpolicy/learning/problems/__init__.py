"""What there is to learn from: a log with features, a log of items, or demos alone."""
