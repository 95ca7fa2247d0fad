"""From a model name and texts to pooled features, through Flair's transformer embeddings."""
