"""Finds the texts that share a passage with one of many items, such as the questions of a benchmark.

A passage is 13 consecutive words of an item, or a whole item of 8 to 12 words. Every passage contains an anchor: 8
words that start at a multiple of 6 in their item. A small Bloom filter of the anchors rejects almost every position of
a text. The others are looked up in a sorted array of the passages' hashes, and a match is then compared word by word.
"""

from typing import NamedTuple, Self

import numpy as np

from tfpipe.core.intrinsics import prefetch
from tfpipe.core.kernels import Array, IntArray, UInt64, UInt64Array, i64, inline_kernel, kernel, u64
from tfpipe.core.ragged import Ragged

PASSAGE_WORDS, MIN_ITEM_WORDS = 13, 8
NO_MATCH = -1
_ANCHOR_WORDS = MIN_ITEM_WORDS
_ANCHOR_STRIDE = PASSAGE_WORDS - _ANCHOR_WORDS + 1
_BLOOM_BITS_PER_ANCHOR = 32  # At least. With four bits set for each, under 0.1% of positions are false positives.
_PREFETCH_DISTANCE = 32
_MULTIPLIER = 0x9E3779B97F4A7C15  # Of the polynomial hash of consecutive words.
_ANCHOR_POWER, _PASSAGE_POWER = (pow(_MULTIPLIER, count, 2**64) for count in (_ANCHOR_WORDS, PASSAGE_WORDS))


class PassageIndex(NamedTuple):
    words: UInt64Array  # The word hashes of all items.
    row_splits: IntArray  # Where each item starts in `words`.
    bloom_filter: UInt64Array  # Its length is a power of two.
    entries: UInt64Array  # Sorted. Each has a passage's hash in its high bits, and its offset in `words` in the others.

    @classmethod
    def from_items(cls, items: Ragged) -> Self:
        """Indexes a result of `compute_word_hashes`. An item of fewer than MIN_ITEM_WORDS words never matches."""
        lengths = items.lengths[items.lengths >= MIN_ITEM_WORDS]
        anchor_count = int(((lengths - _ANCHOR_WORDS) // _ANCHOR_STRIDE + 1).sum())
        bloom_filter = np.zeros(1 << (anchor_count * _BLOOM_BITS_PER_ANCHOR // 64).bit_length(), np.uint64)
        entries = np.empty(np.maximum(lengths - PASSAGE_WORDS + 1, 1).sum(), np.uint64)
        index = cls(np.require(items.values, np.uint64, "W"), np.array(items.row_splits), bloom_filter, entries)
        _add_items(index, index.offset_mask)
        entries.sort()
        return index

    @property
    def offset_mask(self) -> UInt64:
        return u64((1 << len(self.words).bit_length()) - 1)

    def find_items(self, texts: Ragged) -> IntArray:
        """Returns, for each row of word hashes, the first item that has the row's first shared passage, or NO_MATCH."""
        offsets = np.full(len(texts), NO_MATCH)
        if (position_count := len(texts.values) - _ANCHOR_WORDS + 1) > 0:
            hashes, anchors = np.empty(position_count, np.uint64), np.empty(position_count, np.int64)
            anchor_count = _find_anchors(self.bloom_filter, texts.values, hashes, anchors)
            _match_anchors(self, self.offset_mask, texts.values, texts.row_splits, anchors[:anchor_count], offsets)
        return np.where(offsets == NO_MATCH, NO_MATCH, self.row_splits.searchsorted(offsets, "right") - 1)


@inline_kernel
def _hash_words(words: UInt64Array, start: int, count: int) -> UInt64:
    value = u64(0)
    for offset in range(start, start + count):
        value = value * u64(_MULTIPLIER) + words[u64(offset)]
    return value


@inline_kernel
def _locate_anchor(bloom_filter: UInt64Array, anchor_hash: UInt64) -> tuple[UInt64, UInt64]:
    """Returns the index of the anchor's element in the Bloom filter, and a mask of its four bits there."""
    bits = u64(0)
    for shift in range(40, 64, 6):
        bits |= u64(1) << (anchor_hash >> u64(shift) & u64(63))
    return anchor_hash >> u64(10) & u64(len(bloom_filter) - 1), bits


@kernel
def _add_items(index: PassageIndex, offset_mask: UInt64) -> None:
    """Fills the Bloom filter and the unsorted entries."""
    words, count = index.words, 0
    for item in range(len(index.row_splits) - 1):
        start, end = index.row_splits[item], index.row_splits[item + 1]
        if end - start < MIN_ITEM_WORDS:
            continue
        for offset in range(start, end - _ANCHOR_WORDS + 1, _ANCHOR_STRIDE):
            element, bits = _locate_anchor(index.bloom_filter, _hash_words(words, offset, _ANCHOR_WORDS))
            index.bloom_filter[element] |= bits
        value = _hash_words(words, start, min(end - start, PASSAGE_WORDS))
        for offset in range(start, max(start, end - PASSAGE_WORDS) + 1):
            if offset > start:
                value = _roll_hash(value, words[offset - 1], words[offset + PASSAGE_WORDS - 1], _PASSAGE_POWER)
            index.entries[count] = value & ~offset_mask | u64(offset)
            count += 1


@inline_kernel
def _roll_hash(value: UInt64, removed_word: UInt64, added_word: UInt64, power: UInt64) -> UInt64:
    return value * u64(_MULTIPLIER) + (added_word - removed_word * u64(power))


@inline_kernel
def _count_smaller(values: Array, bound: UInt64) -> int:
    """Returns how many of the sorted `values` are below `bound`."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if u64(values[middle]) < bound else (low, middle)
    return low


@inline_kernel
def _find_passage(index: PassageIndex, offset_mask: UInt64, words: UInt64Array, start: int, count: int) -> int:
    """Returns the offset in `index.words` of the first passage that equals words[start:start + count], or NO_MATCH."""
    key = _hash_words(words, start, count) & ~offset_mask
    entry = _count_smaller(index.entries, key)
    while entry < len(index.entries) and index.entries[entry] & ~offset_mask == key:
        offset = i64(index.entries[entry] & offset_mask)
        item_end = index.row_splits[_count_smaller(index.row_splits, u64(offset + 1))]
        is_equal = min(item_end - offset, PASSAGE_WORDS) == count
        for i in range(count):
            is_equal = is_equal and index.words[offset + i] == words[start + i]
        if is_equal:
            return offset
        entry += 1
    return NO_MATCH


@kernel
def _find_anchors(bloom_filter: UInt64Array, words: UInt64Array, hashes: UInt64Array, anchors: IntArray) -> int:
    """Writes to `anchors` each offset in `words` at which the Bloom filter has a match. Returns their count.

    `hashes` is a buffer with an element for each offset. Each is computed early, so that the cache misses overlap.
    """
    value, count = _hash_words(words, 0, _ANCHOR_WORDS), 0
    for offset in range(len(hashes) + _PREFETCH_DISTANCE):
        if offset < len(hashes):
            if offset:
                value = _roll_hash(value, words[u64(offset - 1)], words[u64(offset + _ANCHOR_WORDS - 1)], _ANCHOR_POWER)
            hashes[u64(offset)] = value
            prefetch(bloom_filter, i64(_locate_anchor(bloom_filter, value)[0]))
        if offset >= _PREFETCH_DISTANCE:
            element, bits = _locate_anchor(bloom_filter, hashes[u64(offset - _PREFETCH_DISTANCE)])
            if bloom_filter[element] & bits == bits:
                anchors[count] = offset - _PREFETCH_DISTANCE
                count += 1
    return count


@kernel
def _match_anchors(
    index: PassageIndex,
    offset_mask: UInt64,
    words: UInt64Array,
    row_splits: IntArray,
    anchors: IntArray,
    offsets: IntArray,
) -> None:
    """Replaces NO_MATCH in `offsets` with the result of `_find_passage` for the first passage that the row shares."""
    row = 0
    for anchor in anchors:
        while row_splits[row + 1] <= anchor:
            row += 1
        # The full-length passages that contain the anchor, then the shorter ones that start with it.
        for excess in range(1 - _ANCHOR_STRIDE, _ANCHOR_STRIDE):
            start, count = anchor + min(excess, 0), PASSAGE_WORDS - max(excess, 0)
            if offsets[row] == NO_MATCH and row_splits[row] <= start and start + count <= row_splits[row + 1]:
                offsets[row] = _find_passage(index, offset_mask, words, start, count)
