"""Reads a JSON array, one document per item.

Arrow reads only objects that are separated by whitespace, so this module finds the array's top-level commas and
brackets and overwrites them with spaces, one block at a time.
"""

import codecs
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import ByteArray, IntArray, kernel
from tfpipe.core.strings import LF, Strings
from tfpipe.core.threads import map_ordered
from tfpipe.io.lines import (
    MAX_LINE_BYTES,
    find_invalid_utf8,
    format_too_long_message,
    read_chunks,
    translate_decoding_errors,
)
from tfpipe.readers.byte_search import find_byte
from tfpipe.readers.documents import FormatBatch, ReadRequest, create_row_error
from tfpipe.readers.formats import json_lines
from tfpipe.readers.formats.json_members import MAX_DEPTH
from tfpipe.readers.formats.json_objects import TOO_DEEP_MESSAGE, JsonBlock, read_objects
from tfpipe.readers.invalid_rows import InvalidRows
from tfpipe.readers.source import InputSource, format_not_utf8_message

_QUOTE, _BACKSLASH, _COMMA, _SPACE, _OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\, []{}'
_FORMAT_HINT = "--format=json is one array of objects, and --format=jsonl has one object on each line."


class _ScanState(NamedTuple):
    """The state of the item scanner between chunks."""

    offset: int = 0
    depth: int = 1  # 1 directly inside the array; 0 after it has closed.
    in_string: bool = False


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    """Reads the items of a JSON array. A file that does not start with `[` is read as JSON Lines."""
    if not source.head.lstrip().startswith(b"["):
        yield from json_lines.read(source, request)
        return
    # The file cannot be split into byte ranges without reading it, so its blocks are parsed in parallel instead.
    blocks = _read_blocks(source, request)
    parsed = map_ordered(lambda block: list(read_objects(block, request, source.head)), blocks, nested=2)
    yield from map(FormatBatch, chain.from_iterable(parsed))


def _read_blocks(source: InputSource, request: ReadRequest) -> Iterator[JsonBlock]:
    """Yields the array's items in blocks, carrying an incomplete item over to the next chunk."""
    pending, state = bytearray(), _ScanState()
    row_count, line_count, is_array_open = 0, 0, False

    def get_line_number(uncounted: bytes) -> int:
        return line_count + uncounted.count(b"\n") + 1

    with source.open() as stream, translate_decoding_errors(source.path, source.encoding, get_line_number):
        for chunk in read_chunks(stream, source.encoding):
            pending += chunk
            line_count += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == LF))  # Faster than bytes.count.
            if not is_array_open:
                pending = pending.removeprefix(codecs.BOM_UTF8).lstrip()
                if not pending.startswith(b"["):
                    continue
                pending, is_array_open = pending[1:], True
            if state.depth:
                ends, state = _scan_items(pending, state)
                if state.depth > MAX_DEPTH:
                    raise create_row_error(source.path, row_count + len(ends) + 1, TOO_DEEP_MESSAGE)
                if len(ends):
                    block_size = int(ends[-1]) + 1
                    data = np.frombuffer(pending, np.uint8)[:block_size]
                    pending = pending[block_size:]
                    state = state._replace(offset=state.offset - block_size)
                    yield _create_block(data, ends, source.path, row_count, request)
                    row_count += len(ends)
            if not state.depth and pending.strip():
                problem = f"the file has extra data after the array. {_FORMAT_HINT}"
                raise create_row_error(source.path, row_count + 1, problem)
            if len(pending) > MAX_LINE_BYTES:
                problem = f"a quote or bracket is never closed, or {format_too_long_message('item')}"
                raise create_row_error(source.path, row_count + 1, problem)
    if state.depth:
        problem = "the array is never closed. The file may be truncated, or this item lacks a quote or a bracket."
        raise create_row_error(source.path, row_count + 1, problem)


def _create_block(data: ByteArray, ends: IntArray, path: str, row_offset: int, request: ReadRequest) -> JsonBlock:
    """Validates `data`, and overwrites in place the delimiter after each item, at the offsets `ends`."""

    def create_error(index: int, problem: str) -> Error:
        return create_row_error(path, row_offset + index + 1, problem)

    if (invalid_offset := find_invalid_utf8(data)) is not None:
        raise create_error(int(np.searchsorted(ends, invalid_offset)), format_not_utf8_message(data[invalid_offset]))
    if data[-1] == _CLOSE_OBJECT:
        raise create_error(len(ends) - 1, "found an unmatched }.")
    data[ends] = _SPACE
    items = Strings(data, np.append(0, ends[:-1] + 1), ends)
    return JsonBlock(items, InvalidRows(request, create_error), _FORMAT_HINT, is_line_delimited=False)


def _scan_items(pending: bytearray, state: _ScanState) -> tuple[IntArray, _ScanState]:
    """Resumes the scan of `pending` at `state`. Returns the end offset of each complete item, and the new state."""
    ends = np.empty(len(pending) - state.offset + 1, np.int64)  # Only the pages that are written to take memory.
    count, offset, depth, in_string = _find_item_ends(np.frombuffer(pending, np.uint8), state, ends)
    return ends[:count].copy(), _ScanState(offset, depth, in_string)


@kernel
def _find_item_ends(data: ByteArray, state: _ScanState, ends: IntArray) -> tuple[int, int, int, bool]:
    """Writes the offset of the comma or bracket after each item to `ends`.

    Returns their count, followed by the fields of the next `_ScanState`.
    """
    offset, depth, in_string = state
    count = 0
    while offset < len(data) and 0 < depth <= MAX_DEPTH:
        if in_string:
            offset = find_byte(data, offset, _QUOTE)
            if offset == len(data):
                break
            previous = offset - 1
            while data[previous] == _BACKSLASH:  # The opening quote ends this loop at the latest.
                previous -= 1
            in_string = (offset - previous) % 2 == 0
        elif data[offset] == _QUOTE:
            in_string = True
        elif data[offset] == _OPEN_ARRAY or data[offset] == _OPEN_OBJECT:
            depth += 1
        elif data[offset] == _CLOSE_ARRAY or data[offset] == _CLOSE_OBJECT:
            depth -= 1
        if depth == 0 or (depth == 1 and not in_string and data[offset] == _COMMA):
            ends[count] = offset
            count += 1
        offset += 1
    return count, offset, depth, in_string
