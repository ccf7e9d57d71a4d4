"""Fit linear policies to counterfactual objectives."""
