"""A regression of the reward on item embeddings."""
