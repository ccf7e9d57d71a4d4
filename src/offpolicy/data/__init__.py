"""The reading of files and tables into typed columns, and the tools that every package shares."""
