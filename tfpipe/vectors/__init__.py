"""Reads or trains word vectors as an embedding matrix."""
