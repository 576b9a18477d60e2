"""Runs a tokenizer.json: in tfpipe's kernels if they support all of its components, else in the tokenizers library."""
