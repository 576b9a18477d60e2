"""Document digests, which identify duplicates without comparing their texts.

A digest has 120 bits: among a trillion distinct documents, the probability of a collision is below 1e-12. The hash is
a kernel because xxhash has no batch interface: it would need a Python call, under the GIL, for each document.
That doubles the time of a build with --dedupe.
"""

from collections.abc import Sequence

import numpy as np

from tfpipe.core.intrinsics import load_uint64
from tfpipe.core.kernels import (
    BoolArray,
    ByteArray,
    IntArray,
    UInt64Array,
    decode_char,
    inline_kernel,
    kernel,
    mix_bits,
    u64,
)
from tfpipe.core.strings import Strings
from tfpipe.readers.documents import Cells

_DIGEST_BYTES = 15  # The longest key that a WordTable stores inline.
_SEPARATOR, _KEEP, _MAY_START_SEPARATOR = range(3)
_SPACE = 32


def compute_document_digests(columns: Sequence[Cells], separators: str = "") -> Strings:
    """Returns one digest per document, computed from its cells in all `columns`.

    A run of the whitespace characters in `separators` is hashed as one space, and ignored at either end of a text.
    """
    lists = [(cells, np.arange(len(cells) + 1)) if isinstance(cells, Strings) else cells for cells in columns]
    state = np.zeros((len(lists[0][1]) - 1, 2), np.uint64)
    byte_types, is_separator = np.full(256, _KEEP, np.uint8), np.zeros(1 << 16, np.bool_)
    for separator in separators:
        byte_types[separator.encode()[0]] = _SEPARATOR if separator.isascii() else _MAY_START_SEPARATOR
        is_separator[ord(separator)] = True
    for texts, row_splits in lists:
        buffer = np.empty(texts.sizes.max(initial=0) + 8, np.uint8)
        _update_digests(texts.data, texts.starts, texts.ends, row_splits, byte_types, is_separator, buffer, state)
    starts = state.itemsize * 2 * np.arange(len(state))
    return Strings(state.reshape(-1).view(np.uint8), starts, starts + _DIGEST_BYTES)


@inline_kernel
def _collapse_separators(
    data: ByteArray, offset: int, end: int, byte_types: ByteArray, is_separator: BoolArray, out: ByteArray
) -> int:
    """Copies `data[offset:end]` to `out` with its separators collapsed and stripped, and returns the copy's size.

    `byte_types` is indexed by byte and `is_separator` by code point. Spaces are too frequent to branch on, so a
    repeated separator is written and then overwritten.
    """
    size, follows_separator = 0, True
    while offset < end:
        byte = data[u64(offset)]
        separates = byte_types[byte] == _SEPARATOR
        if byte_types[byte] == _MAY_START_SEPARATOR:
            char, char_size = decode_char(data, offset)
            if is_separator[u64(char)]:
                separates, offset = True, offset + char_size - 1
        out[u64(size)] = _SPACE if separates else byte
        size, offset = size + 1 - (separates & follows_separator), offset + 1
        follows_separator = separates
    return size - (follows_separator & (size > 0))


@kernel
def _update_digests(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    row_splits: IntArray,
    byte_types: ByteArray,
    is_separator: BoolArray,
    buffer: ByteArray,
    state: UInt64Array,
) -> None:
    """Mixes the texts of each row into `state[row]`, the two 64-bit halves of its digest.

    `buffer` is scratch space for the longest text plus 8 bytes of zero padding.
    """
    for row in range(len(state)):
        item_count = u64(row_splits[row + 1] - row_splits[row] + 1)
        first, second = mix_bits(state[row, 0] + item_count), mix_bits(state[row, 1] - item_count)
        for i in range(row_splits[row], row_splits[row + 1]):
            size = _collapse_separators(data, starts[i], ends[i], byte_types, is_separator, buffer)
            for offset in range(size, size + 8):
                buffer[offset] = 0
            first, second = mix_bits(first + u64(size + 1)), mix_bits(second - u64(size + 1))
            for offset in range(0, size, 8):
                chunk = load_uint64(buffer, offset)
                first, second = mix_bits(first ^ chunk), mix_bits(second + chunk * u64(0x9E3779B97F4A7C15))
        state[row, 0], state[row, 1] = first, second
