"""Sorts words in vocabulary order: by descending count, then by UTF-8 bytes, which is code point order.

It is an MSD radix sort on 64-bit keys. A word's first key encodes its count. Words with equal keys get new keys, of
their next seven bytes and their remaining size, until they differ or end.
"""

import numpy as np

from tfpipe.core.intrinsics import count_leading_zeros, prefetch, swap_bytes
from tfpipe.core.kernels import (
    BoolArray,
    ByteArray,
    IntArray,
    UInt64,
    UInt64Array,
    i64,
    inline_kernel,
    kernel,
    load_prefix,
    u64,
)
from tfpipe.core.ragged import split_by_size
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered

_KEY, _WORD = range(2)  # The columns of an item.
_START, _STOP, _DEPTH = range(3)  # The columns of an unsorted range. _DEPTH is the bytes consumed by its keys.
_KEY_BYTES = 7
_MAX_INSERTION_SORT_SIZE = 24
_MAX_PREFETCH_SIZE = 1024
_DIGIT_BITS = 11
_WORDS_PER_TASK = 1 << 16
_SMALL_COUNT = 255
_MAX_PYTHON_SORT_SIZE = 500  # Small inputs are sorted in Python, which avoids compiling the kernels.


def sort_words(words: Strings, indices: IntArray, counts: IntArray) -> IntArray:
    """Returns `indices`, which index `words` and `counts`, in vocabulary order. Counts must be from 0 to 2**56."""
    if len(indices) <= _MAX_PYTHON_SORT_SIZE:
        return np.array(sorted(indices.tolist(), key=lambda i: (-int(counts[i]), words.get_bytes(i))), np.int64)
    items, scratch = np.empty((2, len(indices), 2), np.uint64)
    _init_items(indices, counts.astype(np.int64, copy=False), items)

    def sort_ranges(ranges: IntArray, max_deferred_size: int = 0) -> IntArray:
        """Sorts `ranges`, but defers and returns the subranges of at most `max_deferred_size` words."""
        stack, deferred = np.empty((2, int((ranges[:, _STOP] - ranges[:, _START]).sum()) // 2 + 1, 3), np.int64)
        stack[: len(ranges)] = ranges
        histogram = np.empty(1 << _DIGIT_BITS, np.int64)
        deferred_count = _sort_ranges(
            words.data,
            words.starts,
            words.ends,
            items,
            scratch,
            histogram,
            stack,
            len(ranges),
            deferred,
            max_deferred_size,
        )
        return deferred[:deferred_count]

    # Ranges that fit in a core's cache are finished in parallel.
    ranges = sort_ranges(np.array([[0, len(indices), 0]]), _WORDS_PER_TASK)
    tasks = split_by_size(ranges[:, _STOP] - ranges[:, _START], _WORDS_PER_TASK)
    list(map_ordered(lambda task: sort_ranges(ranges[task]), tasks))
    return items[:, _WORD].astype(np.int64)


@kernel
def _init_items(indices: IntArray, counts: IntArray, items: UInt64Array) -> None:
    """Fills `items` with each word's index, and a key that sorts by descending count."""
    for i in range(len(indices)):
        count = counts[indices[i]]
        # Nearly all counts are small. Repeating them in the top byte lets the first radix digit separate them.
        items[i, _KEY], items[i, _WORD] = ~(u64(min(count, 255)) << u64(56) | u64(count)), indices[i]


@inline_kernel
def _load_keys(data: ByteArray, starts: IntArray, ends: IntArray, items: UInt64Array, depth: int) -> None:
    """Sets each item's key to the next _KEY_BYTES bytes of its word from `depth`, and the capped remaining size."""
    for i in range(len(items)):
        start = starts[items[i, _WORD]] + depth
        size = ends[items[i, _WORD]] - start
        items[i, _KEY] = swap_bytes(load_prefix(data, start, min(size, _KEY_BYTES))) | u64(min(size, _KEY_BYTES + 1))


@inline_kernel
def _insertion_sort(items: UInt64Array) -> None:
    for i in range(1, len(items)):
        key, word, index = items[i, _KEY], items[i, _WORD], u64(i)
        while index and items[index - u64(1), _KEY] > key:
            items[index, _KEY], items[index, _WORD] = items[index - u64(1), _KEY], items[index - u64(1), _WORD]
            index -= u64(1)
        items[index, _KEY], items[index, _WORD] = key, word


@inline_kernel
def _sort_by_digit(items: UInt64Array, scratch: UInt64Array, histogram: IntArray, differing_bits: UInt64) -> UInt64:
    """Counting-sorts `items` by the radix digit at the top of `differing_bits`. Returns the number of lower bits."""
    bits = min(_DIGIT_BITS, 64 - count_leading_zeros(u64(len(items))))
    shift, mask = u64(max(0, 64 - count_leading_zeros(differing_bits) - bits)), u64((1 << bits) - 1)
    for digit in range(1 << bits):
        histogram[digit] = 0
    for i in range(len(items)):
        scratch[i, _KEY], scratch[i, _WORD] = items[i, _KEY], items[i, _WORD]
        histogram[items[i, _KEY] >> shift & mask] += 1
    total = 0
    for digit in range(1 << bits):
        histogram[digit], total = total, total + histogram[digit]
    for i in range(len(items)):
        index = u64(histogram[scratch[i, _KEY] >> shift & mask])
        histogram[scratch[i, _KEY] >> shift & mask] = index + u64(1)
        items[index, _KEY], items[index, _WORD] = scratch[i, _KEY], scratch[i, _WORD]
    return shift


@kernel
def _sort_ranges(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    items: UInt64Array,
    scratch: UInt64Array,
    histogram: IntArray,
    stack: IntArray,
    top: int,
    deferred: IntArray,
    max_deferred_size: int,
) -> int:
    """Sorts the ranges of `items` in stack[:top].

    A subrange of at most `max_deferred_size` items is written to `deferred` instead. Returns the number of those.
    """
    deferred_count = 0
    while top:
        top -= 1
        start, stop, depth = stack[top, _START], stack[top, _STOP], stack[top, _DEPTH]
        range_items, differing_bits, shift = items[start:stop], u64(0), u64(0)
        if len(range_items) <= max_deferred_size:
            deferred[deferred_count, _START], deferred[deferred_count, _STOP] = start, stop
            deferred[deferred_count, _DEPTH] = depth
            deferred_count += len(range_items) > 1
            continue
        for i in range(len(range_items)):
            differing_bits |= range_items[i, _KEY] ^ range_items[0, _KEY]
        if not differing_bits:
            if not depth or range_items[0, _KEY] & u64(0xFF) > _KEY_BYTES:  # Otherwise these words are all equal.
                _load_keys(data, starts, ends, range_items, depth)
                stack[top, _DEPTH], top = depth + _KEY_BYTES, top + 1
            continue
        # Ties will need the next bytes of their words, in ranges too short to overlap the cache misses.
        if _MAX_INSERTION_SORT_SIZE < len(range_items) <= _MAX_PREFETCH_SIZE:
            for i in range(len(range_items)):
                prefetch(data, starts[range_items[i, _WORD]] + depth)
        if len(range_items) <= _MAX_INSERTION_SORT_SIZE:
            _insertion_sort(range_items)
        else:
            shift = _sort_by_digit(range_items, scratch[start:stop], histogram, differing_bits)
        for index in range(u64(start + 1), u64(stop)):  # Branchless: a range of one is written but not pushed.
            is_boundary = (items[index, _KEY] ^ items[index - u64(1), _KEY]) >> shift != 0
            stack[u64(top), _START], stack[u64(top), _STOP], stack[u64(top), _DEPTH] = start, index, depth
            top += is_boundary & (i64(index) - start > 1)
            start = i64(index) if is_boundary else start
        stack[top, _START], stack[top, _STOP], stack[top, _DEPTH] = start, stop, depth
        top += stop - start > 1
    return deferred_count


def rank_words(words: Strings, counts: IntArray, min_count: int = 1, limit: int | None = None) -> IntArray:
    """Returns, in vocabulary order, the indices of the top `limit` words that have a count of at least `min_count`."""
    return sort_words(words, np.flatnonzero(select_top_words(words, counts, min_count, limit)), counts)


def select_top_words(words: Strings, counts: IntArray, min_count: int = 1, limit: int | None = None) -> BoolArray:
    """Returns a mask of the words that `rank_words` selects. It sorts only those that tie at `limit`."""
    if limit is None or limit >= len(counts):
        return counts >= min_count
    if limit <= 0:
        return np.zeros(len(counts), np.bool_)
    threshold = max(min_count, find_nth_largest(counts, limit))
    keep_mask = counts > threshold
    ties = sort_words(words, np.flatnonzero(counts == threshold), counts)
    keep_mask[ties[: limit - np.count_nonzero(keep_mask)]] = True
    return keep_mask


def find_nth_largest(counts: IntArray, n: int) -> int:
    """Returns the `n`th largest of the non-negative `counts`, where n=1 gives the maximum."""
    # Most counts are small and equal, so a histogram of them is much faster than np.partition.
    cumulative = np.cumsum(np.bincount(np.minimum(counts, _SMALL_COUNT), minlength=_SMALL_COUNT + 1)[::-1])
    if cumulative[0] < n:
        return _SMALL_COUNT - int(np.searchsorted(cumulative, n))
    return int(np.partition(counts[counts >= _SMALL_COUNT], -n)[-n])
