"""A policy is an action space and a scorer. Serving one loads no training code."""
