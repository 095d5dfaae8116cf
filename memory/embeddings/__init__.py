"""The embedding model, the vector index and similarity search."""
