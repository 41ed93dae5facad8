"""A collection with its embeddings, and the questions asked of it."""
