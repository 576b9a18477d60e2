"""Serializes many strings as JSON without the Python object for each that json.dumps would need."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfpipe.core.intrinsics import store_uint64
from tfpipe.core.kernels import ByteArray, IntArray, UInt64, inline_kernel, kernel, load_prefix, u64
from tfpipe.core.strings import Strings

_QUOTE, _BACKSLASH = b'"\\'
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_CONTROL_ESCAPE, _TOKEN_START, _EACH_BYTE = (
    u64(int.from_bytes(text, "little")) for text in (rb"\u00", b',\n"', b"\1" * 8)
)
_CHUNK_SIZE = 1 << 15


def iter_json_items(strings: Strings) -> Iterator[Any]:
    """Yields the items of a JSON list, one string per line and without the brackets, as bytes-like chunks."""
    for first in range(0, len(strings), _CHUNK_SIZE):
        chunk = strings[first : first + _CHUNK_SIZE]
        out = np.empty(6 * chunk.nbytes + 4 * len(chunk) + 8, np.uint8)
        size = _write_json_strings(chunk.data, chunk.starts, chunk.ends, out)
        yield out[0 if first else 1 : size].data  # Omit the comma before the first item.


@inline_kernel
def _has_byte_below(packed: UInt64, limit: int) -> bool:
    """Returns whether any of the eight bytes in `packed` is less than `limit`."""
    return (packed - _EACH_BYTE * u64(limit)) & ~packed & _EACH_BYTE * u64(0x80) != 0


@inline_kernel
def _write_escaped_byte(out: ByteArray, offset: int, byte: int) -> int:
    """Writes `byte` at `offset`, escaped if JSON requires it. Returns the end offset."""
    if byte < 0x20:
        store_uint64(out, offset, _CONTROL_ESCAPE | u64(_HEX[byte >> 4]) << u64(32) | u64(_HEX[byte & 15]) << u64(40))
        return offset + 6
    if byte == _QUOTE or byte == _BACKSLASH:  # noqa: SIM109
        out[offset], offset = _BACKSLASH, offset + 1
    out[offset] = byte
    return offset + 1


@kernel
def _write_json_strings(data: ByteArray, starts: IntArray, ends: IntArray, out: ByteArray) -> int:
    """Writes each string to `out` as a comma, a line feed and a JSON string. Returns the number of bytes."""
    offset = 0
    for i in range(len(starts)):
        store_uint64(out, offset, _TOKEN_START)
        offset += 3
        for start in range(starts[i], ends[i], 8):
            size = min(8, ends[i] - start)
            packed = load_prefix(data, start, size) | ~u64(0) << u64(4 * size) << u64(4 * size)
            quotes, backslashes = packed ^ _EACH_BYTE * u64(_QUOTE), packed ^ _EACH_BYTE * u64(_BACKSLASH)
            if _has_byte_below(packed, 0x20) | _has_byte_below(quotes, 1) | _has_byte_below(backslashes, 1):
                for position in range(start, start + size):
                    offset = _write_escaped_byte(out, offset, data[position])
            else:
                store_uint64(out, offset, packed)
                offset += size
        out[u64(offset)], offset = _QUOTE, offset + 1
    return offset
