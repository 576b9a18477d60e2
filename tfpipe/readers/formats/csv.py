"""CSV: a row is a document. Spreadsheets in many countries write semicolons, and some programs tabs."""

from collections.abc import Iterator

from tfpipe.readers.documents import Batch, Request
from tfpipe.readers.formats.delimited import read_delimited
from tfpipe.readers.source import Source


def read(source: Source, request: Request) -> Iterator[Batch]:
    return read_delimited(source, request, separators=",;\t")
