"""One reader for each format. Each yields raw Arrow columns, and can say where a row came from."""
