"""Logs, demos and contexts: from files to clean typed arrays."""
