"""Strips whitespace from texts, and hashes texts without their whitespace."""

import numpy as np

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
from tfpipe.text.splitting.char_classes import GAP, get_whitespace_classes


def strip_whitespace(texts: Strings) -> Strings:
    """Returns views of `texts` without leading and trailing whitespace."""
    starts, ends = texts.starts.copy(), texts.ends.copy()
    _strip_spans(texts.data, starts, ends, get_whitespace_classes().by_code_point)
    return Strings(texts.data, starts, ends)


def is_whitespace_only(texts: Strings) -> BoolArray:
    """Returns whether each text is empty or contains only whitespace."""
    return strip_whitespace(texts).sizes == 0


def hash_without_whitespace(texts: Strings) -> UInt64Array:
    """Hashes each text's non-whitespace characters. Dataset splits depend on it, so it must never change."""
    hashes = np.empty(len(texts), np.uint64)
    _hash_content(texts.data, texts.starts, texts.ends, get_whitespace_classes().by_code_point, hashes)
    return hashes


@inline_kernel
def skip_whitespace(data: ByteArray, start: int, stop: int, classes: ByteArray) -> int:
    """Returns the offset of the first non-whitespace character in `data[start:stop]`, or `stop`."""
    while start < stop:
        char, size = decode_char(data, start)
        if classes[char] != GAP:
            break
        start += size
    return start


@inline_kernel
def skip_trailing_whitespace(data: ByteArray, start: int, stop: int, classes: ByteArray) -> int:
    """Returns the end offset of the last non-whitespace character in `data[start:stop]`, or `start`."""
    while start < stop:
        last = stop - 1
        while data[last] & 0xC0 == 0x80:
            last -= 1
        if classes[decode_char(data, last)[0]] != GAP:
            break
        stop = last
    return stop


@kernel
def _strip_spans(data: ByteArray, starts: IntArray, ends: IntArray, classes: ByteArray) -> None:
    """Moves `starts` and `ends` past leading and trailing whitespace, in place."""
    for i in range(len(starts)):
        starts[i] = skip_whitespace(data, starts[i], ends[i], classes)
        ends[i] = skip_trailing_whitespace(data, starts[i], ends[i], classes)


@kernel
def _hash_content(data: ByteArray, starts: IntArray, ends: IntArray, classes: ByteArray, hashes: UInt64Array) -> None:
    for i in range(len(starts)):
        digest, offset = u64(0xCBF29CE484222325), starts[i]
        while offset < ends[i]:
            char, size = decode_char(data, offset)
            digest = digest if classes[u64(char)] == GAP else (digest ^ u64(char)) * u64(0x100000001B3)  # FNV-1a
            offset += size
        hashes[i] = mix_bits(digest)
