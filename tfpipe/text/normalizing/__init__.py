"""Normalizes text before tokenization."""
