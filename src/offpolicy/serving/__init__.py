"""The HTTP server that makes decisions and journals them."""
