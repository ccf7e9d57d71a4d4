"""Learn from logs whose context is an item."""
