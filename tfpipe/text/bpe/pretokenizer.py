"""Splits text as the regexes of byte-level BPE models do, without a regex engine.

`_match_word` implements the full regex. Most words take a fast path: `_find_word_starts_fast` finds their starts from
the classes of adjacent characters, LANES bytes at a time, up to the first character that needs the full regex.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import LANES, append_bit_indices, count_leading_zeros, count_trailing_zeros, match_bytes
from tfpipe.core.kernels import BoolArray, ByteArray, UInt64, decode_char, inline_kernel, kernel, load_prefix, u64
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.spans import SpanBuffers, TextArrays
from tfpipe.text.splitting.char_classes import (
    CONTINUATION_BYTE,
    WHITESPACE,
    CharClasses,
    build_class_table,
    classify_bytes,
    get_lane_mask,
)
from tfpipe.text.splitting.patterns import build_code_point_pattern

# A _WIDE_LETTER has three or more UTF-8 bytes, and a _WIDE_WHITESPACE is not ASCII. _END is the end of the text.
_LETTER, _WIDE_LETTER, _NUMBER, _OTHER, _APOSTROPHE, _SPACE, _WHITESPACE, _WIDE_WHITESPACE, _NEWLINE, _END = range(10)
# Sets of character classes, as bit masks.
_LETTERS, _OTHERS = 1 << _LETTER | 1 << _WIDE_LETTER, 1 << _OTHER | 1 << _APOSTROPHE
_INLINE_WHITESPACES = 1 << _SPACE | 1 << _WHITESPACE | 1 << _WIDE_WHITESPACE
_WHITESPACES = _INLINE_WHITESPACES | 1 << _NEWLINE

_LONG_S = int.from_bytes("ſ".encode(), "little")  # It case-folds to "s".
_S, _T, _M, _D = b"stmd"
_RE, _VE, _LL = (int.from_bytes(ending, "little") for ending in (b"re", b"ve", b"ll"))

# Letters, marks and numbers added after Unicode 16, which the tokenizers library does not classify as such.
_ADDED_AFTER_UNICODE_16 = build_code_point_pattern("""
    558 58B-58C 5C8-5C9 88F B53-B54 C5C CDC 1ACF-1AF0 208F 209D-209F A7CE-A7CF A7D2 A7D4 A7DD A7E2 A7F1 AB6C-AB6D
    107BB-107BF 10940-10959 10EC5-10EC7 10ECB-10ECF 10ED9-10EFB 11B0A 11B60-11B67 11DB0-11DF1 1246F 12475-1247F
    12550-12686 16EA0-16ED3 16FF2-16FF6 187F8-187FF 18CD6-18CDA 18D09-191D2 1B123-1B128 1B168 1D127-1D128 1D250-1D281
    1D6A6 1DF1F-1DF24 1DF2B-1DFFF 1E6C0-1E6FF 2B73A-2B73F 2B81E 2CEA2-2CEAD 323B0-3FFFF
""")


class PretokenizerPattern(NamedTuple):
    """The ways in which a pretokenizer regex differs from GPT-2's."""

    # If True, any one symbol or whitespace character may prefix letters, line breaks end a word, and contractions
    # such as 's are case-insensitive.
    is_llama3_style: bool = False
    max_digits: int = 0  # If not 0, numbers are split into groups of this many digits, with no leading space.
    marks_are_letters: bool = False


def _build_llama3_regex(letters: str, digits: str) -> str:
    """Returns Llama 3's pretokenizer regex, with `letters` as its letter classes and `digits` as its number pattern."""
    word = letters if letters == r"\p{L}" else f"[{letters}]"
    return (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{word}+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


GPT2 = PretokenizerPattern()
# The text is split at each digit first, so whitespace before a digit matches as at the end of the text.
GPT2_AFTER_DIGITS = PretokenizerPattern(max_digits=1)
PATTERNS = {
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+": GPT2,
    # Llama 3
    _build_llama3_regex(r"\p{L}", r"\p{N}{1,3}"): PretokenizerPattern(is_llama3_style=True, max_digits=3),
    # Qwen 2 to 3
    _build_llama3_regex(r"\p{L}", r"\p{N}"): PretokenizerPattern(is_llama3_style=True, max_digits=1),
    # Qwen 3.5
    _build_llama3_regex(r"\p{L}\p{M}", r"\p{N}"): PretokenizerPattern(
        is_llama3_style=True, max_digits=1, marks_are_letters=True
    ),
}


@cache
def _get_char_classes(marks_are_letters: bool) -> CharClasses:
    letters = r"[\p{L}\p{M}]" if marks_are_letters else r"\p{L}"
    table = build_class_table(
        _OTHER,
        {letters: _WIDE_LETTER, r"\p{N}": _NUMBER, _ADDED_AFTER_UNICODE_16: _OTHER, WHITESPACE: _WIDE_WHITESPACE},
    )
    table[np.flatnonzero(table[:0x800] == _WIDE_LETTER)] = _LETTER
    table[list(b"' \t\v\f\r\n")] = _APOSTROPHE, _SPACE, _WHITESPACE, _WHITESPACE, _WHITESPACE, _NEWLINE, _NEWLINE
    return CharClasses.from_table(table)


class Pretokenizer(NamedTuple):
    """Splits text into words, which are the matches of a pattern.

    Chinese and Japanese have no spaces, so their matches would be long and would rarely hit the word cache. A match is
    therefore also split before a letter of three or more bytes, unless may_merge[previous byte, letter's first byte].
    """

    classes: CharClasses
    may_merge: BoolArray
    is_llama3_style: bool
    max_digits: int

    @classmethod
    def from_pattern(cls, pattern: PretokenizerPattern, may_merge: BoolArray) -> Pretokenizer:
        return cls(_get_char_classes(pattern.marks_are_letters), may_merge, pattern.is_llama3_style, pattern.max_digits)

    def split(self, texts: Strings) -> TokenSpans:
        lane_classes, spans = self.allocate_buffers(texts.nbytes, len(texts))
        word_count = split_into(TextArrays.from_strings(texts), self, lane_classes, spans)
        return spans.to_spans(texts.data, word_count)

    def allocate_buffers(self, byte_count: int, row_count: int) -> tuple[ByteArray, SpanBuffers]:
        """Returns the last two arguments of `split_into`."""
        return np.empty(LANES, np.uint8), SpanBuffers.allocate(byte_count + LANES, row_count)


@inline_kernel
def _read_char_class(data: ByteArray, offset: int, stop: int, pretokenizer: Pretokenizer) -> tuple[int, int]:
    """Returns the class of the character at `offset`, as a one-bit mask, and the character's end offset."""
    if offset >= stop:
        return 1 << _END, offset
    char, size = decode_char(data, offset)
    return 1 << pretokenizer.classes.by_code_point[u64(char)], offset + size


@inline_kernel
def _skip_chars(
    data: ByteArray, offset: int, stop: int, pretokenizer: Pretokenizer, class_mask: int, max_count: int = -1
) -> int:
    """Returns the offset after the run of characters in `class_mask`, of at most `max_count` (-1 for no limit)."""
    char_class, end = _read_char_class(data, offset, stop, pretokenizer)
    while char_class & class_mask and max_count:
        offset, max_count = end, max_count - 1
        char_class, end = _read_char_class(data, offset, stop, pretokenizer)
    return offset


@inline_kernel
def _measure_contraction(data: ByteArray, offset: int, stop: int, ignore_case: bool) -> int:
    """Returns the byte size of the contraction suffix, such as `ll`, that starts at `offset`; 0 if there is none."""
    two_bytes = np.int64(load_prefix(data, offset, min(2, stop - offset)))
    if ignore_case and two_bytes == _LONG_S:
        return 2
    two_bytes |= 0x2020 if ignore_case else 0
    first_byte = two_bytes & 0xFF
    if (first_byte == _S) | (first_byte == _T) | (first_byte == _M) | (first_byte == _D):
        return 1
    return 2 if (two_bytes == _RE) | (two_bytes == _VE) | (two_bytes == _LL) else 0


@inline_kernel
def _match_whitespace(data: ByteArray, start: int, stop: int, pretokenizer: Pretokenizer) -> int:
    """Returns the end offset of the word of whitespace that begins at `start`."""
    offset = last_start = after_newline = start
    char_class, end = _read_char_class(data, offset, stop, pretokenizer)
    while char_class & _WHITESPACES:
        last_start, offset = offset, end
        after_newline = offset if pretokenizer.is_llama3_style and char_class == 1 << _NEWLINE else after_newline
        char_class, end = _read_char_class(data, offset, stop, pretokenizer)
    if after_newline > start:
        return after_newline
    digit_ends_text = pretokenizer.max_digits > 0 and not pretokenizer.is_llama3_style
    ends_text = char_class == 1 << _END or (char_class == 1 << _NUMBER and digit_ends_text)
    return offset if ends_text or last_start == start else last_start  # The last character prefixes the next word.


@inline_kernel
def _match_word(data: ByteArray, start: int, stop: int, pretokenizer: Pretokenizer) -> int:
    """Returns the end offset of the word that begins at `start`."""
    char_class, offset = _read_char_class(data, start, stop, pretokenizer)
    is_llama3_style = pretokenizer.is_llama3_style
    size = _measure_contraction(data, offset, stop, is_llama3_style) if char_class == 1 << _APOSTROPHE else 0
    if size:
        return offset + size
    next_class = _read_char_class(data, offset, stop, pretokenizer)[0]
    prefixable_classes = _LETTERS if is_llama3_style and char_class & (_INLINE_WHITESPACES | _OTHERS) else 0
    if char_class == 1 << _SPACE:
        prefixable_classes = _LETTERS | _OTHERS | (0 if pretokenizer.max_digits else 1 << _NUMBER)
    if next_class & prefixable_classes:
        char_class = next_class
    if char_class & _WHITESPACES:
        return _match_whitespace(data, start, stop, pretokenizer)
    if char_class == 1 << _NUMBER:
        return _skip_chars(data, offset, stop, pretokenizer, char_class, pretokenizer.max_digits - 1)
    offset = _skip_chars(data, offset, stop, pretokenizer, _LETTERS if char_class & _LETTERS else _OTHERS)
    if is_llama3_style and char_class & _OTHERS:
        return _skip_chars(data, offset, stop, pretokenizer, 1 << _NEWLINE)
    return offset


@inline_kernel
def _shift_to_next_char(chars: UInt64, continuation: UInt64) -> UInt64:
    """Moves each bit of `chars` to the next character. The addition carries through the `continuation` bytes."""
    return ((chars << u64(1)) + continuation) & ~continuation


@inline_kernel
def _find_word_starts_fast(
    data: ByteArray, offset: int, size: int, lane_classes: ByteArray, pretokenizer: Pretokenizer
) -> tuple[UInt64, int]:
    """Finds the word starts in up to LANES bytes from `offset`, which must start a word.

    `lane_classes` holds the class of each of those bytes. Each local mask has one bit for each byte.

    Returns:
        The mask of word starts before the first character that needs `_match_word`, and that character's lane.
    """
    lane_mask, empty_mask = get_lane_mask(size), u64(0)
    continuation = match_bytes(lane_classes, 0, CONTINUATION_BYTE)
    space = match_bytes(lane_classes, 0, _SPACE)
    other = match_bytes(lane_classes, 0, _OTHER)
    wide_letter = match_bytes(lane_classes, 0, _WIDE_LETTER) & lane_mask
    letter = match_bytes(lane_classes, 0, _LETTER) | wide_letter
    number = empty_mask if pretokenizer.max_digits else match_bytes(lane_classes, 0, _NUMBER)
    whitespace = space
    if not pretokenizer.is_llama3_style:
        whitespace |= match_bytes(lane_classes, 0, _WHITESPACE) | match_bytes(lane_classes, 0, _NEWLINE)
    non_whitespace = (letter | number | other) & lane_mask
    continues_word = (
        letter & _shift_to_next_char(letter, continuation)
        | number & _shift_to_next_char(number, continuation)
        | other & _shift_to_next_char(other, continuation)
    )
    continues_word |= continuation | non_whitespace & space << u64(1)
    continues_word |= whitespace & whitespace << u64(1) & ~(non_whitespace >> u64(1))
    if pretokenizer.is_llama3_style:
        continues_word |= letter & _shift_to_next_char(other & ~continues_word, continuation)
    wide_letter &= continues_word
    while wide_letter:
        i = count_trailing_zeros(wide_letter)
        continues_word ^= u64(not pretokenizer.may_merge[data[u64(offset + i - 1)], data[u64(offset + i)]]) << u64(i)
        wide_letter &= wide_letter - u64(1)
    fast_size = count_trailing_zeros(~((non_whitespace | whitespace | continuation) & lane_mask))
    return ~continues_word & get_lane_mask(max(fast_size, 1)), fast_size


@kernel
def split_into(texts: TextArrays, pretokenizer: Pretokenizer, lane_classes: ByteArray, spans: SpanBuffers) -> int:
    """Writes the words of `texts` to `spans` and returns their number. `lane_classes` is LANES bytes of scratch."""
    data, (starts, ends, row_splits) = texts.data, spans
    count = row_splits[0] = 0
    for row in range(len(texts.starts)):
        offset, stop = texts.starts[row], texts.ends[row]
        while offset < stop:
            classify_bytes(data, offset, stop, pretokenizer.classes, lane_classes, 0)
            start_mask, fast_size = _find_word_starts_fast(data, offset, stop - offset, lane_classes, pretokenizer)
            append_bit_indices(ends, count, start_mask & ~u64(1), offset)
            count = append_bit_indices(starts, count, start_mask, offset)
            if offset + fast_size == stop:
                ends[count - 1] = stop
                break
            # The last word may be incomplete, so it is matched again: by the next iteration, or by the slow path.
            last_lane = LANES - 1 - count_leading_zeros(start_mask)
            slow_path_limit = offset + fast_size if fast_size < LANES else (offset - 1 if last_lane else offset)
            count, offset = count - 1, offset + last_lane
            while offset <= slow_path_limit:
                starts[count] = offset
                offset = ends[count] = _match_word(data, offset, stop, pretokenizer)
                count += 1
        row_splits[row + 1] = count
    return count
