"""The doubly robust learner."""
