"""Policies give probabilities and nothing else, so serving one loads no training code."""
