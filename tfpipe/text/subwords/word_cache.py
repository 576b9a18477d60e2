"""Caches the piece ids of words, so that each distinct word is segmented about once.

Memory latency dominates, so a word's key and ids share one CPU cache line, which is prefetched. A word that is new, or
has too many ids for its entry, yields a placeholder that a later pass expands.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import count_leading_zeros, load_uint64, move_items, prefetch
from tfpipe.core.kernels import (
    ByteArray,
    IdArray,
    IntArray,
    UInt64,
    UInt64Array,
    append_bytes,
    i64,
    inline_kernel,
    kernel,
    u64,
)
from tfpipe.core.ragged import Ragged, ensure_capacity
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.spans import TextArrays
from tfpipe.text.words.keys import are_bytes_equal, compute_key, hash_key

# An entry is eight int32s: four for the key; three for the ids, or for the placeholder ~word_index; and one for the
# word's offset in `data` << _COUNT_BITS | the number of those ids. A cache line holds two entries. If both are
# occupied, a new word evicts the second.
_IDS, _COUNT, _ENTRY_SIZE, _LINE_SIZE = 4, 7, 8, 16
_HIGH, _MAX_INLINE_IDS, _COUNT_BITS = 2, 3, 2
_MAX_LINES = 1 << 19
_MAX_IDS = 1 << 22  # The cache's capacity. Each word, and each 16 bytes of text, also counts as one id.
_COPIED_IDS = 16  # The minimum size of a copy, since a branch on the size would often be mispredicted.
_BATCH_SIZE = 128
_LOWS, _HIGHS, _LINES, _SCRATCH_SIZE = range(0, 4 * _BATCH_SIZE, _BATCH_SIZE)


class _CacheArrays(NamedTuple):
    """The hash table, and the bytes and ids of the cached words, by word index in insertion order."""

    table: IdArray
    data: ByteArray
    data_splits: IntArray
    ids: IdArray
    id_splits: IntArray


class _PartialEncoding(NamedTuple):
    """The ids of a block, with the placeholder ~word_index for each word whose ids were not in its entry."""

    ids: IdArray
    word_splits: IdArray
    placeholders: IdArray  # The index in `ids` of each placeholder.
    new_entries: IdArray  # The index in the hash table of each new word's entry.


class WordCache(threading.local):
    """A thread-local cache from words to piece ids. It is cleared when it is full."""

    def __init__(self) -> None:
        self._arrays: _CacheArrays | None = None
        self._word_count = 0

    def encode(self, words: TokenSpans, encode_words: Callable[[Strings], Ragged]) -> Ragged:
        """Returns one row of ids for each row of `words`. Only uncached words are passed to `encode_words`."""
        word_count = len(words.tokens)
        cache = self._ensure_capacity(word_count, words.tokens.nbytes)
        first = self._word_count
        self._arrays = None  # If this call is interrupted, the table has words without ids and must not be used again.
        sizes = (_MAX_INLINE_IDS * word_count + _COPIED_IDS, word_count + 1, word_count + 1, word_count)
        encoding = _PartialEncoding(*(np.empty(size, np.int32) for size in sizes))
        scratch = np.empty(_SCRATCH_SIZE, np.uint64)
        stop, placeholder_count = _look_up_words(TextArrays.from_strings(words.tokens), cache, first, scratch, encoding)

        new_ids = encode_words(Strings.from_offsets(cache.data, cache.data_splits[first : stop + 1]))
        cached_id_count = int(cache.id_splits[first])
        cache = cache._replace(ids=ensure_capacity(cache.ids, cached_id_count + len(new_ids.values) + _COPIED_IDS))
        cache.ids[cached_id_count : cached_id_count + len(new_ids.values)] = new_ids.values
        cache.id_splits[first : stop + 1] = cached_id_count + new_ids.row_splits
        size = int(encoding.word_splits[word_count]) + _inline_new_ids(cache, first, stop, encoding, placeholder_count)
        if cache.id_splits[stop] + stop + cache.data_splits[stop] // 16 <= _MAX_IDS:
            self._arrays, self._word_count = cache, stop

        out = Ragged(np.empty(size + _COPIED_IDS, np.int32), np.empty(len(words.row_splits), np.int64))
        _expand_placeholders(cache, encoding, placeholder_count, words.row_splits, out.values, out.row_splits)
        return Ragged(out.values[:size], out.row_splits)

    def _ensure_capacity(self, word_count: int, byte_count: int) -> _CacheArrays:
        """Returns the arrays, grown to fit `word_count` more words with `byte_count` bytes in total."""
        if self._arrays is None:
            line_count, zero = min(2 << (word_count // 4).bit_length(), _MAX_LINES // 4), np.zeros(1, np.int64)
            self._word_count = 0
            self._arrays = _CacheArrays(
                _allocate_table(line_count), np.empty(0, np.uint8), zero, np.empty(0, np.int32), zero.copy()
            )
        table, data, data_splits, ids, id_splits = self._arrays
        if len(table) // _LINE_SIZE < min(self._word_count, _MAX_LINES):
            old_table, table = table, _allocate_table(min(4 * len(table) // _LINE_SIZE, _MAX_LINES))
            _rehash_entries(old_table, table)
        data = ensure_capacity(data, data_splits[self._word_count] + byte_count + 16)
        split_count = self._word_count + word_count + 1
        data_splits, id_splits = ensure_capacity(data_splits, split_count), ensure_capacity(id_splits, split_count)
        return _CacheArrays(table, data, data_splits, ids, id_splits)


def _allocate_table(line_count: int) -> IdArray:
    """Allocates a table aligned to CPU cache lines. An all-zero entry is that of the empty word, which has no ids."""
    table = np.zeros((line_count + 1) * _LINE_SIZE, np.int32)
    return table[-table.ctypes.data % 64 // table.itemsize :][: line_count * _LINE_SIZE]


@inline_kernel
def _get_line_index(table: IdArray, low: UInt64, high: UInt64) -> UInt64:
    """Returns the index in `table` of the line for the key (`low`, `high`)."""
    return (hash_key(low, high) >> u64(count_leading_zeros(u64(len(table) // _LINE_SIZE)) + 1)) * u64(_LINE_SIZE)


@inline_kernel
def _compare_key(table: IdArray, entry: int, low: UInt64, high: UInt64) -> UInt64:
    """Returns 0 if the entry has the key (`low`, `high`), and otherwise a nonzero value."""
    return load_uint64(table, entry) ^ low | load_uint64(table, entry + _HIGH) ^ high


@inline_kernel
def _select_entry(table: IdArray, line: int) -> int:
    """Returns the index of the line's first entry if that is empty, and otherwise of its second."""
    return line + _ENTRY_SIZE * (table[u64(line + _HIGH + 1)] != 0)


@inline_kernel
def _insert_word(
    words: TextArrays, word: int, cache: _CacheArrays, word_index: int, entry: int, low: UInt64, high: UInt64
) -> None:
    """Appends a word's bytes to the cache, and writes its key and placeholder to `entry`."""
    table, offset, start = cache.table, cache.data_splits[word_index], words.starts[word]
    cache.data_splits[word_index + 1] = append_bytes(cache.data, offset, words.data, start, words.ends[word] - start)
    table[entry], table[entry + 1] = low, low >> u64(32)
    table[entry + _HIGH], table[entry + _HIGH + 1] = high, high >> u64(32)
    table[entry + _IDS], table[entry + _COUNT] = ~word_index, offset << _COUNT_BITS | 1


@kernel
def _look_up_words(
    words: TextArrays, cache: _CacheArrays, first: int, scratch: UInt64Array, encoding: _PartialEncoding
) -> tuple[int, int]:
    """Writes the cached ids or the placeholder of each word to `encoding`, and inserts new words from index `first`.

    Returns:
        The next unused word index, and the number of placeholders.
    """
    table, word_index = cache.table, first
    count = placeholder_count = encoding.word_splits[0] = 0
    for base in range(0, len(words.starts), _BATCH_SIZE):
        starts, ends = words.starts[base : base + _BATCH_SIZE], words.ends[base : base + _BATCH_SIZE]
        for i in range(len(starts)):
            low, high = compute_key(words.data, starts[i], ends[i] - starts[i])
            scratch[_LOWS + i], scratch[_HIGHS + i], scratch[_LINES + i] = low, high, _get_line_index(table, low, high)
            prefetch(table, i64(scratch[_LINES + i]))
        for i in range(len(starts)):
            low, high, line = scratch[_LOWS + i], scratch[_HIGHS + i], i64(scratch[_LINES + i])
            entry = line + _ENTRY_SIZE * (_compare_key(table, line, low, high) != 0)
            if _compare_key(table, entry, low, high) | high >> u64(63):  # A miss, or a long word's hashed key.
                size = ends[i] - starts[i]
                offset = table[entry + _COUNT] >> _COUNT_BITS & (1 << 32 - _COUNT_BITS) - 1
                key_difference = _compare_key(table, entry, low, high)
                if key_difference or not are_bytes_equal(words.data, starts[i], cache.data, offset, size):
                    entry = encoding.new_entries[word_index - first] = _select_entry(table, line)
                    _insert_word(words, base + i, cache, word_index, entry, low, high)
                    word_index += 1
            move_items(encoding.ids, count, table, entry + _IDS, _ENTRY_SIZE - _IDS)
            encoding.placeholders[u64(placeholder_count)] = count
            placeholder_count += table[u64(entry + _IDS)] < 0
            count += table[u64(entry + _COUNT)] & _MAX_INLINE_IDS
            encoding.word_splits[u64(base + i + 1)] = count
    return word_index, placeholder_count


@kernel
def _inline_new_ids(
    cache: _CacheArrays, first: int, stop: int, encoding: _PartialEncoding, placeholder_count: int
) -> int:
    """Copies the ids of new words into their entries if they fit. Returns how many ids expansion will add."""
    table, splits, growth = cache.table, cache.id_splits, 0
    for word_index in range(first, stop):
        prefetch(table, encoding.new_entries[min(word_index + 16, stop - 1) - first])
        entry, size = encoding.new_entries[word_index - first], splits[word_index + 1] - splits[word_index]
        if size <= _MAX_INLINE_IDS and table[entry + _IDS] == ~word_index:
            move_items(table, entry + _IDS, cache.ids, splits[word_index], _MAX_INLINE_IDS)
            table[entry + _IDS] *= size > 0
            table[entry + _COUNT] += size - 1
    for i in range(placeholder_count):
        word_index = ~encoding.ids[encoding.placeholders[i]]
        growth += splits[word_index + 1] - splits[word_index] - 1
        prefetch(cache.ids, splits[word_index])
    return growth


@inline_kernel
def _append_ids(out: IdArray, out_index: int, ids: IdArray, start: int, stop: int) -> int:
    """Copies ids[start:stop] to out[out_index:] and returns the end index. Both need _COPIED_IDS items of padding."""
    move_items(out, out_index, ids, start, _COPIED_IDS)
    if stop - start > _COPIED_IDS:
        move_items(out, out_index, ids, start, stop - start)
    return out_index + stop - start


@kernel
def _expand_placeholders(
    cache: _CacheArrays,
    encoding: _PartialEncoding,
    placeholder_count: int,
    word_splits: IntArray,
    out: IdArray,
    row_splits: IntArray,
) -> None:
    """Copies `encoding.ids` to `out` with each placeholder replaced by its word's ids, and fills `row_splits`."""
    i = copied_count = count = row_splits[0] = 0
    for row in range(1, len(word_splits)):
        end = encoding.word_splits[word_splits[row]]
        while i < placeholder_count and encoding.placeholders[i] < end:
            count = _append_ids(out, count, encoding.ids, copied_count, encoding.placeholders[i])
            word_index = ~encoding.ids[encoding.placeholders[i]]
            count = _append_ids(out, count, cache.ids, cache.id_splits[word_index], cache.id_splits[word_index + 1])
            i, copied_count = i + 1, encoding.placeholders[i] + 1
        row_splits[row] = count + end - copied_count
    _append_ids(out, count, encoding.ids, copied_count, encoding.word_splits[len(encoding.word_splits) - 1])


@kernel
def _rehash_entries(old_table: IdArray, table: IdArray) -> None:
    """Copies the occupied entries of `old_table` to the larger `table`."""
    for entry in range(0, len(old_table), _ENTRY_SIZE):
        low, high = load_uint64(old_table, entry), load_uint64(old_table, entry + _HIGH)
        if high:
            move_items(
                table, _select_entry(table, i64(_get_line_index(table, low, high))), old_table, entry, _ENTRY_SIZE
            )
