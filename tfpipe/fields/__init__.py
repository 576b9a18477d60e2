"""One module for each field of a document. `base.py` has the interface, and `registry.py` the list."""
