"""Converts an encoder to a tokenizer.json with which the tokenizers library gives the same ids."""
