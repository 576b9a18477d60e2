"""Splits text into words, by character classes or by patterns."""
