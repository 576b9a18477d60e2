"""Reads TSV, one document per row. Also detects commas and semicolons as separators."""

from collections.abc import Iterator

from tfpipe.readers.documents import FormatBatch, ReadRequest
from tfpipe.readers.formats.delimited import SEPARATORS, read_delimited
from tfpipe.readers.source import InputSource


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    return read_delimited(source, request, SEPARATORS["tsv"])
