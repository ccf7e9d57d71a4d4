"""A regression of the reward on item embeddings, which `nce-reward` acts on. Begin with `model.py`.

A table of items has a row for each item's code, and a last row for an unknown id, which the code -1 finds.
"""
