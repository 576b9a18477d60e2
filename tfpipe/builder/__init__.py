"""The build: converts source files to a dataset."""
