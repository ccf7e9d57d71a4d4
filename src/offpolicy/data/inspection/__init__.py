"""The checking of a source's batches: typed columns, their bad rows, and the kind of each feature."""
