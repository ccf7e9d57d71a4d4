"""Collective noise-contrastive estimation (Zhang, Paquet and Hofmann, 2016)."""
