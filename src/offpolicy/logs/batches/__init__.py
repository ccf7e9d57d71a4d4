"""Clean, typed rows in batches: what everything past the reader sees."""
