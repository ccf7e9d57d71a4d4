"""Train item embeddings by collective noise-contrastive estimation."""
