"""The word2vec binary format: a text header, then rows of a word, a space, float32 values and an optional newline."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import ByteArray, IntArray, kernel
from tfpipe.core.strings import CR, LF, Strings
from tfpipe.vectors.rows import VectorBlock, WordSelector
from tfpipe.vectors.text_format import NUMBER

_SPACE = ord(" ")
_BLOCK_BYTES = 1 << 20
_MAX_WORD_BYTES = 1 << 20
_SAMPLE_SIZE = 256
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def is_binary(rows: bytes, dim: int) -> bool:
    """Returns whether `rows`, the bytes after the header, hold raw floats rather than text.

    Any four bytes are a valid float, and a float's bytes may look like text, so a majority vote decides. One malformed
    row in a text file is then reported as such, and one text-like float does not change the result.
    """
    lines = [line for line in rows.split(b"\n") if line.strip()][:_SAMPLE_SIZE]
    if _is_majority([_is_text_row(line) for line in lines]):
        return False
    values = b"".join(re.findall(rb"(?s) (.{1,%d})" % (4 * dim), rows))[: 4 * _SAMPLE_SIZE]
    return _is_majority([_is_raw_float(values[offset : offset + 4]) for offset in range(0, len(values) - 3, 4)])


def _is_majority(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _is_text_row(line: bytes) -> bool:
    """Returns whether `line` ends with a number. Either of its last two fields counts, as the last may be truncated."""
    _, *last_fields = line.rsplit(maxsplit=2)
    return any(map(NUMBER.fullmatch, last_fields)) and not _CONTROL.search(line)


def _is_raw_float(value: bytes) -> bool:
    """Returns whether the four bytes of `value` are unlikely to be part of a decimal number."""
    has_usual_size = value[3] in b":;<=>?@ABCD"  # The last byte of the floats from 0.0005 to 2,048.
    return has_usual_size or value.isspace() or not value.isascii() or bool(_CONTROL.search(value))


def read_rows(stream: BinaryIO, head: bytes, dim: int, path: str, selector: WordSelector) -> Iterator[VectorBlock]:
    """Yields the selected rows in blocks. `head` holds the bytes after the header that were already read."""
    pending, row_count, row_bytes = head, 0, 4 * dim
    while True:
        chunk = stream.read(_BLOCK_BYTES)
        data = np.frombuffer(pending + chunk, np.uint8)
        spans = np.empty((2, len(data) // row_bytes + 1), np.int64)
        count, end_offset = _find_rows(data, row_bytes, spans)
        words, keep_mask, undecodable_count = selector.select_words(Strings(data, spans[0, :count], spans[1, :count]))
        starts = spans[1, :count][keep_mask] + 1
        values = Strings(data, starts, starts + row_bytes).join().view("<f4").reshape(-1, dim)
        if not np.isfinite(values).all():
            row = int(np.flatnonzero(keep_mask)[np.isfinite(values).all(axis=1).argmin()])
            raise Error(
                f"{io.redact_path(path)}, row {row_count + row + 1:,}: the vector for {quote_text(words[row])} holds "
                "NaN or infinity. Training diverged, or the values are not float32."
            )
        yield VectorBlock(words[keep_mask].compact(), values, count, undecodable_count)
        pending, row_count = data[end_offset:].tobytes(), row_count + count
        if not chunk or len(pending) > _MAX_WORD_BYTES + row_bytes:
            break
    if pending.strip(b"\r\n"):
        word = pending.strip().partition(b" ")[0]
        raise Error(
            f"{io.redact_path(path)}, row {row_count + 1:,}: the vector for {quote_text(word)} "
            f"does not have its {dim:,} values. The download may be incomplete."
        )


@kernel
def _find_rows(data: ByteArray, row_bytes: int, spans: IntArray) -> tuple[int, int]:
    """Writes the start and end of each complete row's word to `spans`. Returns the row count and the end offset."""
    count = end_offset = 0
    while True:
        start = end_offset
        while start < len(data) and (data[start] == LF or data[start] == CR):
            start += 1
        end = start
        while end < len(data) and data[end] != _SPACE:
            end += 1
        if end + 1 + row_bytes > len(data):
            return count, end_offset
        spans[0, count], spans[1, count] = start, end
        count, end_offset = count + 1, end + 1 + row_bytes
