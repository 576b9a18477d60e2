"""The implementations of the commands other than build and embeddings."""
