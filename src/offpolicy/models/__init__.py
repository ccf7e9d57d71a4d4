"""Scoring functions, and the reward and propensity models fitted with them."""
