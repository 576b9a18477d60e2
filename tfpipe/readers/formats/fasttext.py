"""Reads fastText training files. The `__label__x` words of a line are the list `labels`; the rest is its text."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.core.kernels import ByteArray, IntArray, append_bytes, inline_kernel, kernel
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.io.lines import LineBlock, LineError
from tfpipe.readers.byte_search import find_byte
from tfpipe.readers.documents import FormatBatch, ReadRequest
from tfpipe.readers.field_paths import select_fixed_fields
from tfpipe.readers.source import InputSource, split_head_lines

_PREFIX = b"__label__"
_PREFIX_BYTES = tuple(_PREFIX)
_SPACE, _UNDERSCORE = b" _"


class _OutputBuffers(NamedTuple):
    """The output of `_extract_labels`: the texts, the labels' byte ranges in the input, and their row splits."""

    text: ByteArray
    text_offsets: IntArray
    label_starts: IntArray
    label_ends: IntArray
    label_splits: IntArray


def matches_head(head: bytes) -> bool:
    """Returns whether most lines begin or end with a label, which excludes prose that only mentions fastText."""
    if _PREFIX not in head:
        return False
    lines = [line.split() for line in split_head_lines(head)]
    return 2 * sum(words[0].startswith(_PREFIX) or words[-1].startswith(_PREFIX) for words in lines) > len(lines)


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    with source.open_lines() as blocks:
        for block in blocks:
            yield _parse_block(block, request, source.path)


def _parse_block(block: LineBlock, request: ReadRequest, path: str) -> FormatBatch:
    lines = block.lines
    max_label_count = len(lines.data) // len(_PREFIX) + 1
    buffers = _OutputBuffers(
        np.empty(len(lines.data), np.uint8),
        np.zeros(len(lines) + 1, np.int64),
        np.empty(max_label_count, np.int64),
        np.empty(max_label_count, np.int64),
        np.zeros(len(lines) + 1, np.int64),
    )
    label_count = _extract_labels(lines.data, lines.starts, lines.ends, buffers)
    texts = Strings.from_offsets(buffers.text[: buffers.text_offsets[-1]], buffers.text_offsets)
    labels = TokenSpans(
        Strings(lines.data, buffers.label_starts[:label_count], buffers.label_ends[:label_count]).compact(),
        buffers.label_splits,
    )
    multi_label_rows = np.flatnonzero(np.diff(labels.row_splits) > 1)
    for column in request.columns:
        if len(multi_label_rows) and (column.field or "").casefold() == "labels" and not column.allows_lists:
            problem = f"there are several labels, but {column.option} takes one."
            raise LineError(path, block.first_line + int(multi_label_rows[0]), problem)
    documents = select_fixed_fields(
        request, {"text": lambda: texts, "labels": lambda: labels}, len(lines), io.redact_path(path)
    )
    return FormatBatch(documents)


@inline_kernel
def _find_label(data: ByteArray, offset: int) -> int:
    """Returns the offset of the first word at or after `offset` that starts with `__label__`, or `len(data)`."""
    offset = find_byte(data, offset, _UNDERSCORE)
    while offset + len(_PREFIX_BYTES) <= len(data):
        is_match = offset == 0 or data[offset - 1] <= _SPACE
        for i in range(len(_PREFIX_BYTES)):
            is_match &= data[offset + i] == _PREFIX_BYTES[i]
        if is_match:
            return offset
        offset = find_byte(data, offset + 1, _UNDERSCORE)
    return len(data)


@kernel
def _extract_labels(data: ByteArray, starts: IntArray, ends: IntArray, buffers: _OutputBuffers) -> int:
    """Copies each line without its labels and their separating whitespace to `buffers`. Returns the label count."""
    text_size = label_count = 0
    label_offset = _find_label(data, 0)
    for line in range(len(starts)):
        offset, end = starts[line], ends[line]
        while label_offset < end:
            text_size = append_bytes(buffers.text, text_size, data, offset, label_offset - offset)
            offset = buffers.label_starts[label_count] = label_offset + len(_PREFIX_BYTES)
            while offset < end and data[offset] > _SPACE:
                offset += 1
            buffers.label_ends[label_count] = offset
            label_count += 1
            while offset < end and data[offset] <= _SPACE:
                offset += 1
            while offset == end and text_size > buffers.text_offsets[line] and buffers.text[text_size - 1] <= _SPACE:
                text_size -= 1
            label_offset = _find_label(data, offset)
        text_size = append_bytes(buffers.text, text_size, data, offset, end - offset)
        buffers.text_offsets[line + 1], buffers.label_splits[line + 1] = text_size, label_count
    return label_count
