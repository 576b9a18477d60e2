"""The summary of a dataset, as text and as HTML, with notes on likely errors."""
