"""Logs with simulated feedback, whose truth is known."""
