"""Reads JSON Lines, one document per line."""

from collections.abc import Iterator

from tfpipe.core.strings import Strings
from tfpipe.io.lines import LineBlock, LineError, find_invalid_utf8
from tfpipe.readers.documents import FormatBatch, ReadRequest
from tfpipe.readers.formats.json_objects import JsonBlock, read_objects
from tfpipe.readers.invalid_rows import InvalidRows
from tfpipe.readers.source import InputSource, format_not_utf8_message

_FORMAT_HINT = "JSON Lines has one whole object on each line, and --format=json is one array of objects."


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    head = source.head  # A pipe's head must be read before its lines.
    with source.open_lines(check_utf8=False) as blocks:
        for block in blocks:
            yield from map(FormatBatch, read_objects(_create_block(block, source.path, request), request, head))


def _create_block(block: LineBlock, path: str, request: ReadRequest) -> JsonBlock:
    invalid_rows = InvalidRows(request, lambda index, problem: LineError(path, block.first_line + index, problem))
    return JsonBlock(_mask_invalid_utf8(block.lines, invalid_rows), invalid_rows, _FORMAT_HINT, is_line_delimited=True)


def _mask_invalid_utf8(lines: Strings, invalid_rows: InvalidRows) -> Strings:
    """Reports each line that is not UTF-8, and overwrites it with ASCII that is neither JSON nor whitespace."""
    if find_invalid_utf8(lines.data) is None:
        return lines
    data = lines.data.copy()
    for index, line in enumerate(lines.to_bytes()):
        try:
            line.decode()
        except UnicodeDecodeError as error:
            invalid_rows.add(index, format_not_utf8_message(line[error.start]))
            data[lines.starts[index] : lines.ends[index]] = ord("?")
    return Strings(data, lines.starts, lines.ends)
