"""Objectives, learners, and the choice among them on validation rows."""
