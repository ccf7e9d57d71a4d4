"""Files and tables to typed columns, and what every package shares: arrays, ids, hashes, workers."""
