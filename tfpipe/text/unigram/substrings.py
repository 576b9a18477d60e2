"""Finds the frequent substrings of a set of words, which are the seed pieces of Unigram training.

It is an MSD radix sort of the suffixes: they are grouped by their first character, each frequent group by its second,
and so on. Each group is the occurrences of one substring. Groups soon fit in a core's cache, and nothing is hashed.
"""

from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import Array, IdArray, IntArray, inline_kernel, kernel, u64
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered

_PARTITION_COUNT = 8
_INDEX, _COUNT = range(2)  # An occurrence's columns: its index in `code_points`, and its word's count.
# A group's columns: its range of occurrences, the substring's length, and its total count. In an output group, _FIRST
# is instead the index in `code_points` of one occurrence.
_FIRST, _STOP, _LENGTH, _TOTAL = range(4)
_SIZE, _WEIGHT = range(2)  # The histogram's columns: the number of occurrences, and the sum of their counts.


class Substrings(NamedTuple):
    pieces: Strings
    counts: Array
    lengths: IntArray  # In characters.


class _SubstringSearch(NamedTuple):
    code_points: IdArray  # The words' characters, with a 0 after each word.
    max_length: int
    min_count: int  # The minimum count of a frequent substring.
    include_all: bool


class _GroupBuffers(NamedTuple):
    occurrences: IntArray
    sorted_occurrences: IntArray
    next_chars: IdArray  # The character after each occurrence in the current group.
    distinct_chars: IdArray  # The distinct values of `next_chars`.
    histogram: IntArray  # One row for each code point.
    pending: IntArray  # A stack of groups.


def find_substrings(words: Strings, counts: IntArray, max_length: int, *, include_all: bool) -> Substrings:
    """Returns every character, and the longer substrings that occur at least twice and are right-maximal.

    A substring is right-maximal unless the same character follows all of its occurrences. With `include_all`, returns
    all substrings of up to `max_length` characters. `words` must not contain NUL.
    """
    data = words.join(0)
    code_points = np.frombuffer(str(data.data, "utf-8").encode("utf-32-le"), np.int32)
    offsets, word_ends = np.flatnonzero(data & 0xC0 != 0x80), np.flatnonzero(code_points == 0)
    weights = np.repeat(counts, np.diff(word_ends, prepend=-1))
    partitions = (code_points % _PARTITION_COUNT).astype(np.uint8)
    search = _SubstringSearch(code_points, max_length, 1 if include_all else 2, include_all)
    alphabet_size = int(code_points.max(initial=0)) + 1

    def search_partition(partition: int) -> IntArray:
        """Returns the groups of one partition. Substrings with different first characters are independent."""
        starts = np.flatnonzero(partitions == partition)
        occurrences, capacity = np.column_stack([starts, weights[starts]]), len(starts) + 1
        next_chars, distinct_chars = (np.empty(capacity, np.int32) for _ in range(2))
        histogram, pending = np.zeros((alphabet_size, 2), np.int64), np.empty((capacity, 4), np.int64)
        groups = np.empty((capacity * (max_length if include_all else 3), 4), np.int64)
        sorted_occurrences = np.empty_like(occurrences)
        buffers = _GroupBuffers(occurrences, sorted_occurrences, next_chars, distinct_chars, histogram, pending)
        return groups[: _find_groups(search, buffers, groups)]

    groups = np.concatenate(list(map_ordered(search_partition, range(_PARTITION_COUNT))))
    starts, lengths = groups[:, _FIRST], groups[:, _LENGTH].copy()
    return Substrings(Strings(data, offsets[starts], offsets[starts + lengths]), groups[:, _TOTAL].copy(), lengths)


@inline_kernel
def _count_next_chars(search: _SubstringSearch, buffers: _GroupBuffers, first: int, stop: int, length: int) -> int:
    """Fills the histogram of the characters that follow a group's occurrences. Returns how many are distinct."""
    distinct_count = 0
    for i in range(u64(first), u64(stop)):
        buffers.next_chars[i] = search.code_points[u64(buffers.occurrences[i, _INDEX] + length)]
    for i in range(u64(first), u64(stop)):
        char = buffers.distinct_chars[u64(distinct_count)] = u64(buffers.next_chars[i])
        distinct_count += buffers.histogram[char, _SIZE] == 0
        buffers.histogram[char, _SIZE] += 1
        buffers.histogram[char, _WEIGHT] += buffers.occurrences[i, _COUNT]
    return distinct_count


@inline_kernel
def _sort_by_next_char(buffers: _GroupBuffers, first: int, stop: int) -> None:
    """Counting-sorts a group's occurrences. histogram[char, _SIZE] must hold the start index for each character."""
    for i in range(u64(first), u64(stop)):
        destination = u64(buffers.histogram[u64(buffers.next_chars[i]), _SIZE])
        buffers.histogram[u64(buffers.next_chars[i]), _SIZE] += 1
        buffers.sorted_occurrences[destination, _INDEX] = buffers.occurrences[i, _INDEX]
        buffers.sorted_occurrences[destination, _COUNT] = buffers.occurrences[i, _COUNT]
    for i in range(u64(first), u64(stop)):
        buffers.occurrences[i, _INDEX] = buffers.sorted_occurrences[i, _INDEX]
        buffers.occurrences[i, _COUNT] = buffers.sorted_occurrences[i, _COUNT]


@inline_kernel
def _write_group(groups: IntArray, row: int, first: int, stop: int, length: int, total: int) -> None:
    groups[row, _FIRST], groups[row, _STOP], groups[row, _LENGTH], groups[row, _TOTAL] = first, stop, length, total


@kernel
def _find_groups(search: _SubstringSearch, buffers: _GroupBuffers, groups: IntArray) -> int:
    """Writes a row to `groups` for each selected substring, depth first. Returns the number of rows."""
    pending, histogram, count, stack_size = buffers.pending, buffers.histogram, 0, 1
    _write_group(pending, 0, 0, len(buffers.occurrences), 0, 0)
    while stack_size:
        stack_size -= 1
        first, stop, length = pending[stack_size, _FIRST], pending[stack_size, _STOP], pending[stack_size, _LENGTH]
        distinct_count = 0
        if length < search.max_length:
            distinct_count = _count_next_chars(search, buffers, first, stop, length)
        if length == 1 or (length and (search.include_all or distinct_count != 1 or buffers.distinct_chars[0] == 0)):
            _write_group(groups, count, buffers.occurrences[first, _INDEX], 0, length, pending[stack_size, _TOTAL])
            count += 1
        child_start = first
        for char in buffers.distinct_chars[:distinct_count]:
            size, histogram[char, _SIZE] = histogram[char, _SIZE], child_start
            if char and (length == 0 or histogram[char, _WEIGHT] >= search.min_count):
                _write_group(pending, stack_size, child_start, child_start + size, length + 1, histogram[char, _WEIGHT])
                stack_size += 1
            child_start += size
        if distinct_count > 1:
            _sort_by_next_char(buffers, first, stop)
        for char in buffers.distinct_chars[:distinct_count]:
            histogram[char, _SIZE] = histogram[char, _WEIGHT] = 0
    return count
