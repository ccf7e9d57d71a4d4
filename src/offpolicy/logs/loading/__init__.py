"""Turn sources into a checked log, contexts or demos."""
