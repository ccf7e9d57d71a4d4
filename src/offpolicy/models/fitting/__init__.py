"""Fit models of the reward, of the loggers and of policies."""
