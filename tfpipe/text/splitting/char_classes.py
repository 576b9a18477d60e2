"""Tables that assign a class to every code point, and the kernel that splits text by such a table."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex

from tfpipe.core.intrinsics import LANES, append_bit_indices, count_trailing_zeros, match_bytes, translate_bytes
from tfpipe.core.kernels import ByteArray, UInt64, decode_char, inline_kernel, kernel, u64
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.spans import SpanBuffers, TextArrays

CODE_POINT_COUNT = 0x110000
WHITESPACE = r"\p{White_Space}"

# Character classes. A token is a run of characters of one class, with these exceptions.
GAP = 0  # Separates tokens, and is dropped.
ISOLATED = 1  # Is a one-character token.
LEADER = 2  # Starts a token, which includes the LETTER characters after it.
LETTER = 3
SEPARATOR = 4  # Behaves like any other class. The Unicode scripts use the values after it.
CONTINUATION_BYTE = 254  # For each UTF-8 byte after a character's first.
_AMBIGUOUS = 255  # For a lead byte whose characters have different classes.
_LOOK_BACK = 4  # The maximum distance in bytes to the start of the previous character.

# The first code point for each lead byte from 0xC0 to 0xF4.
_FIRST_CODE_POINT_BY_LEAD_BYTE = [
    *range(0, 0x800, 0x40),
    0x800,
    *range(0x1000, 0x10001, 0x1000),
    *range(0x40000, CODE_POINT_COUNT, 0x40000),
]


class CharClasses(NamedTuple):
    """The class of each code point, and of each UTF-8 lead byte that determines the class."""

    by_code_point: ByteArray
    by_first_byte: ByteArray

    @classmethod
    def from_table(cls, table: ByteArray) -> CharClasses:
        by_first_byte = np.full(256, CONTINUATION_BYTE, np.uint8)
        by_first_byte[:0x80] = table[:0x80]
        for lead, (start, stop) in enumerate(pairwise([*_FIRST_CODE_POINT_BY_LEAD_BYTE, CODE_POINT_COUNT]), 0xC0):
            by_first_byte[lead] = table[start] if (table[start:stop] == table[start]).all() else _AMBIGUOUS
        return cls(table, by_first_byte)


@cache
def get_all_characters() -> str:
    """Returns a string whose character at index i is code point i."""
    return np.arange(CODE_POINT_COUNT, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


def iter_code_point_ranges(pattern: str, stop: int = CODE_POINT_COUNT) -> Iterator[tuple[int, int]]:
    """Yields the half-open ranges of the code points below `stop` that a one-character `pattern` matches."""
    return (match.span() for match in regex.finditer(f"(?:{pattern})+", get_all_characters(), endpos=stop))


def build_class_table(default: int, classes: dict[str, int], stop: int = CODE_POINT_COUNT) -> ByteArray:
    """Returns the class of each code point. `classes` maps one-character patterns to classes; later ones override.

    Code points from `stop` on get `default` without a search.
    """
    table = np.full(CODE_POINT_COUNT, default, np.uint8)
    for pattern, char_class in classes.items():
        for start, end in iter_code_point_ranges(pattern, stop):
            table[start:end] = char_class
    return table


@cache
def get_whitespace_classes() -> CharClasses:
    return CharClasses.from_table(build_class_table(LETTER, {WHITESPACE: GAP}))


@cache
def get_word_start_classes() -> CharClasses:
    """Returns classes that split before every space, and keep the space with the following word."""
    table = np.full(CODE_POINT_COUNT, LETTER, np.uint8)
    table[ord(" ")] = LEADER
    return CharClasses.from_table(table)


def list_script_names() -> list[str]:
    """Returns one name for each Unicode script that the `regex` package supports.

    The package has no public list of scripts, so this is tfpipe's only use of its private interface.
    """
    ids_by_alias = regex._regex.get_properties()["SCRIPT"][1]
    return list({script_id: alias for alias, script_id in ids_by_alias.items()}.values())


@cache
def _get_script_table() -> ByteArray:
    """Returns the class of each code point, with one class above SEPARATOR for each script."""
    runs = regex.compile("|".join(rf"(\p{{Script={name}}}+)" for name in list_script_names()))
    table = np.empty(CODE_POINT_COUNT, np.uint8)
    for match in runs.finditer(get_all_characters()):
        table[match.start() : match.end()] = SEPARATOR + match.lastindex
    return table


@cache
def get_script_classes(whitespace_class: int) -> CharClasses:
    """Returns one class for each Unicode script, and `whitespace_class` for whitespace."""
    is_whitespace = get_whitespace_classes().by_code_point == GAP
    return CharClasses.from_table(np.where(is_whitespace, whitespace_class, _get_script_table()))


def split_by_classes(texts: Strings, classes: CharClasses) -> TokenSpans:
    """Splits each text into the tokens that `classes` defines."""
    scratch, buffers = allocate_split_buffers(texts.nbytes, len(texts))
    count = _find_token_spans(TextArrays.from_strings(texts), classes, scratch, buffers)
    return buffers.to_spans(texts.data, count)


def allocate_split_buffers(size: int, row_count: int) -> tuple[ByteArray, SpanBuffers]:
    """Returns the last two arguments of `split_into_buffers`, for `row_count` texts of `size` bytes in total."""
    return np.empty(size + row_count + 3 * LANES + _LOOK_BACK, np.uint8), SpanBuffers.allocate(size + LANES, row_count)


@inline_kernel
def split_into_buffers(texts: TextArrays, classes: CharClasses, scratch: ByteArray, buffers: SpanBuffers) -> TextArrays:
    """Splits `texts` inside a kernel, and returns the tokens as views of `buffers`."""
    count = _find_token_spans(texts, classes, scratch, buffers)
    return TextArrays(texts.data, buffers.starts[:count], buffers.ends[:count])


@inline_kernel
def classify_bytes(
    data: ByteArray, start: int, stop: int, classes: CharClasses, byte_classes: ByteArray, offset: int
) -> None:
    """Writes the classes of LANES bytes from `data[start:]` to `byte_classes[offset:]`.

    A character's first byte gets its class, and its others get CONTINUATION_BYTE. Entries from `stop` on are undefined.
    """
    if start + LANES <= len(data):
        translate_bytes(byte_classes, offset, data, start, classes.by_first_byte)
    else:
        for i in range(stop - start):
            byte_classes[offset + i] = classes.by_first_byte[data[start + i]]
    ambiguous = match_bytes(byte_classes, offset, _AMBIGUOUS) & get_lane_mask(stop - start)
    while ambiguous:
        i = count_trailing_zeros(ambiguous)
        byte_classes[u64(offset + i)] = classes.by_code_point[u64(decode_char(data, start + i)[0])]
        ambiguous &= ambiguous - u64(1)


@inline_kernel
def get_lane_mask(count: int) -> UInt64:
    """Returns a mask with the lowest min(count, LANES) bits set. `count` must be positive."""
    return ~u64(0) >> u64(LANES - min(count, LANES))


@inline_kernel
def _find_boundaries(byte_classes: ByteArray, offset: int, flags: ByteArray) -> tuple[UInt64, UInt64]:
    """Returns the bit masks of the token starts and the token ends in LANES bytes. `flags` is a scratch buffer."""
    for i in range(LANES):
        index = u64(offset + i)
        current, previous = byte_classes[index], byte_classes[index - u64(_LOOK_BACK)]
        for distance in range(_LOOK_BACK - 1, 0, -1):
            earlier = byte_classes[index - u64(distance)]
            previous = previous if earlier == CONTINUATION_BYTE else earlier
        continues = (
            ((current == previous) & (current >= LETTER))
            | ((current == LETTER) & (previous == LEADER))
            | (current == CONTINUATION_BYTE)
        )
        flags[i], flags[LANES + i] = continues | (current == GAP), continues | (previous == GAP)
    return match_bytes(flags, 0, 0), match_bytes(flags, LANES, 0)


@kernel
def _find_token_spans(texts: TextArrays, classes: CharClasses, scratch: ByteArray, buffers: SpanBuffers) -> int:
    """Writes the span of each token to `buffers`, and returns the token count.

    The first pass classifies all bytes into `scratch`, with a GAP after each text. The second finds the boundaries.
    """
    (data, text_starts, text_ends), (starts, ends, row_splits) = texts, buffers
    # A branch on boundaries would be mispredicted, so they are computed as bit masks and then converted to offsets.
    flags, byte_classes = scratch[: 2 * LANES], scratch[2 * LANES :]
    byte_classes[_LOOK_BACK - 1], offset = GAP, _LOOK_BACK
    for row in range(len(text_starts)):
        for base in range(text_starts[row], text_ends[row], LANES):
            classify_bytes(data, base, text_ends[row], classes, byte_classes, offset + base - text_starts[row])
        offset += text_ends[row] - text_starts[row] + 1
        byte_classes[offset - 1] = GAP
    offset = _LOOK_BACK
    start_count = end_count = row_splits[0] = 0
    for row in range(len(text_starts)):
        size = text_ends[row] - text_starts[row] + 1
        for base in range(0, size, LANES):
            start_bits, end_bits = _find_boundaries(byte_classes, offset + base, flags)
            lane_mask = get_lane_mask(size - base)
            start_count = append_bit_indices(starts, start_count, start_bits & lane_mask, text_starts[row] + base)
            end_count = append_bit_indices(ends, end_count, end_bits & lane_mask, text_starts[row] + base)
        row_splits[row + 1], offset = start_count, offset + size
    return start_count
