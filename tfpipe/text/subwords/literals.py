"""Finds literal strings, such as special tokens, in texts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import LANES, count_trailing_zeros, match_bytes
from tfpipe.core.kernels import Array, BoolArray, ByteArray, IdArray, kernel, u64
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.spans import SpanBuffers, TextArrays
from tfpipe.text.splitting.char_classes import (
    CODE_POINT_COUNT,
    CharClasses,
    classify_bytes,
    get_lane_mask,
    get_whitespace_classes,
)
from tfpipe.text.splitting.whitespace import skip_trailing_whitespace, skip_whitespace
from tfpipe.text.subwords.trie import build_trie, find_longest_piece


class LiteralToken(NamedTuple):
    text: str
    id: int = 0
    lstrip: bool = False  # If True, the match includes the preceding whitespace.
    rstrip: bool = False  # If True, the match includes the following whitespace.
    enabled: bool = True  # If False, it remains ordinary text, as does any literal that starts inside it.


class _LiteralTables(NamedTuple):
    trie: Array
    first_chars: CharClasses  # 1 for a character that starts a literal.
    whitespace: ByteArray
    lstrip: BoolArray
    rstrip: BoolArray
    enabled: BoolArray


class LiteralMatcher:
    """Finds literals by the leftmost-longest rule. It is falsy if no literal is enabled."""

    def __init__(self, literals: Sequence[LiteralToken]) -> None:
        self.literals, self._tables = literals, None
        if any(literal.enabled for literal in literals):
            texts, ids, *flags = zip(*literals, strict=True)
            first_chars = np.zeros(CODE_POINT_COUNT, np.uint8)
            first_chars[[ord(text[0]) for text in texts if text]] = 1
            trie = build_trie(Strings.from_texts(texts), np.arange(len(literals)))
            self._ids = np.array(ids, np.int32)
            self._tables = _LiteralTables(
                trie, CharClasses.from_table(first_chars), get_whitespace_classes().by_code_point, *map(np.array, flags)
            )

    def __bool__(self) -> bool:
        return self._tables is not None

    def find(self, texts: Strings) -> tuple[TokenSpans, Ragged]:
        """Returns the spans of the matches in each text, and their ids."""
        if self._tables is None:
            row_splits = np.zeros(len(texts) + 1, np.int64)
            return TokenSpans(texts[:0], row_splits), Ragged(np.empty(0, np.int32), row_splits)
        capacity = texts.nbytes
        matches, literal_indices = SpanBuffers.allocate(capacity, len(texts)), np.empty(capacity, np.int32)
        count = _find_literals(
            TextArrays.from_strings(texts), self._tables, np.empty(LANES, np.uint8), matches, literal_indices
        )
        return matches.to_spans(texts.data, count), Ragged(self._ids[literal_indices[:count]], matches.row_splits)


@kernel
def _find_literals(
    texts: TextArrays, tables: _LiteralTables, lane_classes: ByteArray, matches: SpanBuffers, literal_indices: IdArray
) -> int:
    """Writes each match's span to `matches` and its literal's index to `literal_indices`. Returns the match count."""
    count = matches.row_splits[0] = 0
    for row in range(len(texts.starts)):
        stop = texts.ends[row]
        last_match_end = search_end = texts.starts[row]
        for base in range(texts.starts[row], stop, LANES):
            classify_bytes(texts.data, base, stop, tables.first_chars, lane_classes, 0)
            start_mask = match_bytes(lane_classes, 0, 1) & get_lane_mask(stop - base)
            while start_mask:
                start = base + count_trailing_zeros(start_mask)
                start_mask &= start_mask - u64(1)
                if start < search_end:
                    continue
                literal, search_end = find_longest_piece(tables.trie, texts.data, start, stop)
                if literal < 0 or not tables.enabled[literal]:
                    continue
                if tables.lstrip[literal]:
                    start = skip_trailing_whitespace(texts.data, last_match_end, start, tables.whitespace)
                if tables.rstrip[literal]:
                    search_end = skip_whitespace(texts.data, search_end, stop, tables.whitespace)
                matches.starts[count], matches.ends[count], literal_indices[count] = start, search_end, literal
                count, last_match_end = count + 1, search_end
        matches.row_splits[row + 1] = count
    return count
