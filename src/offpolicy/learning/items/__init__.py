"""Learn embeddings from a log whose context is an item, from demos, or from both."""
