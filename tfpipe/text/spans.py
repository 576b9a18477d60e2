"""Byte spans of texts: the array tuples that kernels read and write, and the gaps between matched spans."""

from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import Array, ByteArray, IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans


class TextArrays(NamedTuple):
    """The arrays of a `Strings`, as a tuple that a kernel can receive."""

    data: ByteArray
    starts: IntArray
    ends: IntArray

    @classmethod
    def from_strings(cls, strings: Strings) -> TextArrays:
        return cls(strings.data, strings.starts, strings.ends)


class SpanBuffers(NamedTuple):
    """Output buffers for a kernel's spans. Those of text i are at row_splits[i]:row_splits[i + 1]."""

    starts: IntArray
    ends: IntArray
    row_splits: IntArray

    @classmethod
    def allocate(cls, capacity: int, row_count: int) -> SpanBuffers:
        return cls(np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.empty(row_count + 1, np.int64))

    def to_spans(self, data: ByteArray, count: int) -> TokenSpans:
        """Returns the first `count` spans as views of `data`."""
        return TokenSpans(Strings(data, self.starts[:count], self.ends[:count]), self.row_splits)


def get_gaps(texts: Strings, matches: TokenSpans) -> TokenSpans:
    """Returns the spans before, between and after the `matches` of each text, including empty spans.

    For "a,b," and its commas, these are "a", "b" and "".
    """
    starts = np.insert(matches.tokens.ends, matches.row_splits[:-1], texts.starts)
    ends = np.insert(matches.tokens.starts, matches.row_splits[1:], texts.ends)
    return TokenSpans(Strings(texts.data, starts, ends), matches.row_splits + np.arange(len(matches.row_splits)))


def interleave_matches(gaps: Ragged, matches: Ragged) -> Ragged:
    """Merges the values of gaps and matches into one row for each text, which reverses `get_gaps`.

    `gaps` has a row for each gap. `matches` has a row for each text, with one value for each match.
    gaps=[[1], [2, 3], [], [4]] and matches=[[8, 9], []] give [[1, 8, 2, 3, 9], [4]].
    """
    first_gaps = matches.row_splits + np.arange(len(matches.row_splits))
    values: Array = np.insert(gaps.values, np.delete(gaps.row_splits, first_gaps), matches.values)
    return Ragged(values, gaps.row_splits[first_gaps] + matches.row_splits)
