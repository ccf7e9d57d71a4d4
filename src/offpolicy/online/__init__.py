"""Deciding and recording in a journal, and the loop that learns from that journal as it serves."""
