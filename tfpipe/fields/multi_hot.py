"""Recognizes keyword lists that are multi-hot vectors, such as [1, 0, 0, 1]."""

from collections import Counter

import numpy as np

from tfpipe.core.kernels import BoolArray, IdArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import FieldStatistics
from tfpipe.text.words.table import build_word_table

_BIT_LITERALS = ("0", "1", "0.", "1.", "0.0", "1.0", "false", "true")  # An index modulo 2 is the value.
NOT_BINARY = -1


def parse_bits(items: Strings) -> IdArray:
    """Returns 0, 1 or NOT_BINARY for each item."""
    indices = build_word_table(_BIT_LITERALS).find(items)
    return np.where(indices < 0, NOT_BINARY, indices % 2).astype(np.int32)


def find_binary_lists(lists: TokenSpans) -> BoolArray:
    """Returns a mask of the lists whose items are all 0 or 1."""
    return Ragged(parse_bits(lists.tokens), lists.row_splits).count_value(NOT_BINARY) == 0


def count_binary_lists(lists: TokenSpans) -> Counter[str]:
    """Counts the lists of 0 and 1 by length, and those among them that repeat a value, as no set of keywords does."""
    rows = np.flatnonzero(np.diff(lists.row_splits) > 1)
    rows = rows[parse_bits(lists.tokens[lists.row_splits[rows]]) != NOT_BINARY]  # Checks the first item only.
    if not len(rows):
        return Counter()
    items, row_splits = lists.take(rows)
    bits = Ragged(parse_bits(items), row_splits)
    is_binary = bits.count_value(NOT_BINARY) == 0
    has_repeats = (bits.lengths[is_binary] > 2) | (bits.count_value(1)[is_binary] != 1)
    lengths, counts = np.unique(bits.lengths[is_binary], return_counts=True)
    by_length = {f"binary:{length}": int(count) for length, count in zip(lengths, counts, strict=True)}
    return Counter(by_length | {"binary_with_repeats": int(has_repeats.sum())})


def detect_multi_hot_length(statistics: FieldStatistics) -> int | None:
    """Returns the vectors' length if the lists are multi-hot. A few invalid rows do not change the result."""
    total, has_repeats = statistics.present_count, statistics.counts["binary_with_repeats"]
    for key, count in statistics.counts.items():
        if key.startswith("binary:") and (count == total or (2 * count > total and has_repeats)):
            return int(key.removeprefix("binary:"))
    return None
