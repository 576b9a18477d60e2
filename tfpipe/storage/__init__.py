"""The on-disk format of a dataset: its records, its index and its manifest."""
