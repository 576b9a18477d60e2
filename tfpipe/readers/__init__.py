"""Reads input files and in-memory tables as batches of documents.

options.py         declares the options of every job that reads a corpus
inputs.py          resolves the values of --text to inputs
reader.py          partitions the inputs into input splits, and reads one split
source.py          opens an input as a stream or as validated lines
formats/           one module for each file format, and the format registry
memory.py          reads in-memory tables
documents.py       defines the request and result types
field_paths.py     resolves field names and paths in a schema or a record
columns.py         converts Arrow columns to cells; records.py does so for Python records
source_tables.py   builds the Arrow table of all columns, for --filter
json_cells.py      serializes whole values as JSON
arrow_values.py    decodes Arrow arrays and converts them to Python values
invalid_rows.py    reports or skips invalid rows
derived_fields.py  computes templates, @folder and @file
class_names.py     reads `ClassLabel` names from schema metadata
byte_search.py     finds a byte in a buffer, for the parsing kernels
"""

from tfpipe.readers.inputs import find_changed_input, find_inputs
from tfpipe.readers.reader import detect_format

__all__ = ["detect_format", "find_changed_input", "find_inputs"]
