"""The hash table that assigns an id to each distinct word."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.intrinsics import count_leading_zeros, load_uint64, prefetch
from tfpipe.core.kernels import (
    Array,
    ByteArray,
    IdArray,
    IntArray,
    UInt64,
    UInt64Array,
    append_bytes,
    i64,
    inline_kernel,
    kernel,
    mix_bits,
    u64,
)
from tfpipe.core.ragged import compute_offsets, ensure_capacity
from tfpipe.core.strings import Strings
from tfpipe.text.spans import TextArrays
from tfpipe.text.words.keys import HIGH, INLINE_BYTES, LOW, are_bytes_equal, compute_key, hash_key

# Keys are stored in insertion order, so frequent words share cache lines.
# A slot holds a word's number (its id + 1; 0 is empty) in its low bits, and a tag from its hash in the remaining bits.
_NO_KEY = (0, 1 << 62)  # The key of number 0, which equals no word's key.
_BATCH_SIZE = 256
# The sections of the scratch array. Their offsets are constants, so the compiler knows that they do not overlap.
_LOWS, _HIGHS, _SLOTS, _TAGS, _NUMBERS, _DIFFERENCES, _SCRATCH_SIZE = range(0, 7 * _BATCH_SIZE, _BATCH_SIZE)
MAX_WORDS = (1 << 31) - 1


class WordTableArrays(NamedTuple):
    slots: Array
    keys: UInt64Array
    data: ByteArray
    offsets: IntArray


def allocate_probe_scratch() -> UInt64Array:
    return np.empty(_SCRATCH_SIZE, np.uint64)


class WordTable:
    """Assigns ids from 0 in order of first appearance. `find` may run on many threads at once; `add` may not."""

    def __init__(self, capacity: int = 0) -> None:
        self._size = 0
        self._data = np.empty(16 * capacity, np.uint8)
        self._offsets, self._keys = np.zeros(1, np.int64), np.array([_NO_KEY], np.uint64)
        self._grow(capacity)

    @classmethod
    def from_token_list(cls, words: Strings) -> WordTable:
        """Builds a table in which words[i] has the id i. For duplicate words, `find` returns the last id."""
        table = cls()
        table._data, table._offsets, table._size = words.join(), compute_offsets(words.sizes), len(words)
        table._keys = np.empty((1 << len(words).bit_length(), 2), np.uint64)
        table._keys[0] = _NO_KEY
        _compute_keys(table._data, table._offsets, table._keys[1:])
        table._rebuild_slots()
        return table

    def __len__(self) -> int:
        return self._size

    @property
    def words(self) -> Strings:
        return Strings.from_offsets(self._data[: self._offsets[self._size]], self._offsets[: self._size + 1])

    def add(self, words: Strings) -> IdArray:
        """Returns the id of each word, and assigns the next ids to new words."""
        return self._look_up(words, insert=True)

    def find(self, words: Strings) -> IdArray:
        """Returns the id of each word, or -1 if it is absent."""
        return self._look_up(words, insert=False)

    def get_arrays(self) -> WordTableArrays:
        return WordTableArrays(self._slots, self._keys, self._data, self._offsets)

    def _look_up(self, words: Strings, *, insert: bool) -> IdArray:
        count, next_word = len(words.starts), 0
        ids, scratch = np.empty(count, np.int32), allocate_probe_scratch()
        while True:
            size = self._size if insert else -1
            next_word, size = probe_words(
                TextArrays.from_strings(words), next_word, scratch, ids, self.get_arrays(), size
            )
            if insert:
                self._size = size
            if next_word == count:
                return ids
            batch_bytes = words[next_word : next_word + _BATCH_SIZE].nbytes
            self._data = ensure_capacity(self._data, self._offsets[size] + batch_bytes)
            if size + 1 == min(len(self._keys), len(self._offsets)):
                self._grow(2 * size if size > 1 << 16 else 4 * size + _BATCH_SIZE)

    def _grow(self, capacity: int) -> None:
        """Reallocates the keys, offsets and slots to hold at least `capacity` words."""
        if self._size == MAX_WORDS:
            raise Error(f"There are more than {MAX_WORDS:,} distinct words, which is the limit.")
        key_count, used_count = 1 << min(capacity, MAX_WORDS).bit_length(), self._size + 1
        keys = np.empty((key_count, 2), np.uint64)
        keys[:used_count] = self._keys[:used_count]
        self._keys, self._offsets = keys, ensure_capacity(self._offsets, key_count)
        self._rebuild_slots()

    def _rebuild_slots(self) -> None:
        self._slots = np.zeros(2 * len(self._keys) + 1, np.uint32)  # A lookup also reads the following slot.
        if self._size:
            _fill_slots(self.get_arrays(), self._size)


def build_word_table(words: Iterable[str]) -> WordTable:
    words = Strings.from_texts(words)
    table = WordTable(len(words))
    table.add(words)
    return table


def deduplicate_words(words: Strings) -> tuple[Strings, IdArray]:
    """Returns the distinct words in order of first appearance, and each word's index among them."""
    table = WordTable(min(len(words), 1000))
    ids = table.add(words)
    return table.words, ids


def hash_words(words: Strings) -> UInt64Array:
    """Returns a 64-bit hash of each word that is independent of its slot in a WordTable."""
    hashes = np.empty(len(words), np.uint64)
    _hash_words(words.data, words.starts, words.ends, hashes)
    return hashes


@inline_kernel
def _get_home_slot(key_hash: UInt64, slots: Array, keys: UInt64Array) -> tuple[UInt64, UInt64]:
    """Returns the first slot to probe for `key_hash`, and the tag that a slot stores above the word's number."""
    # The top bits of a product are the well-mixed ones.
    shift = u64(count_leading_zeros(u64(len(slots))) + 1)
    return key_hash >> shift, key_hash >> (shift - u64(32)) & (u64(1 << 32) - u64(len(keys)))


@inline_kernel
def _find_slot(
    words: TextArrays, word: int, key: tuple[UInt64, UInt64], home: tuple[UInt64, UInt64], table: WordTableArrays
) -> UInt64:
    """Returns the slot that holds the word, or the empty slot for it, by linear probing from `home`."""
    (slots, keys, table_data, offsets), (low, high), (slot, tag) = table, key, home
    data, start, size = words.data, words.starts[word], words.ends[word] - words.starts[word]
    while slots[slot]:
        number = slots[slot] ^ tag
        if (
            number < u64(len(keys))
            and (keys[number, LOW] == low) & (keys[number, HIGH] == high)
            and (size <= INLINE_BYTES or are_bytes_equal(data, start, table_data, offsets[number - u64(1)], size))
        ):
            break
        slot = (slot + u64(1)) & u64(len(slots) - 2)
    return slot


@inline_kernel
def _find_words_fast(
    data: ByteArray,
    starts: IntArray,
    ends: IntArray,
    scratch: UInt64Array,
    ids: IdArray,
    slots: Array,
    keys: UInt64Array,
) -> None:
    """Sets `ids` for the words in their home slot or the next one, which is nearly all. The others get -1.

    The loops are short and branchless, so the arithmetic is vectorized and the cache misses overlap.
    """
    size = min(len(starts), _BATCH_SIZE)
    for i in range(size):
        scratch[_LOWS + i], scratch[_HIGHS + i] = compute_key(data, starts[i], ends[i] - starts[i])
    for i in range(size):
        key_hash = hash_key(scratch[_LOWS + i], scratch[_HIGHS + i])
        scratch[_SLOTS + i], scratch[_TAGS + i] = _get_home_slot(key_hash, slots, keys)
    for i in range(size):
        scratch[_NUMBERS + i] = load_uint64(slots, scratch[_SLOTS + i])
    for i in range(size):
        pair, tag = scratch[_NUMBERS + i], scratch[_TAGS + i]
        number = min(pair & u64(0xFFFFFFFF) ^ tag, pair >> u64(32) ^ tag)
        scratch[_NUMBERS + i] = number if number < u64(len(keys)) else u64(0)
    for i in range(size):
        key_index = 2 * i64(scratch[_NUMBERS + i])
        low, high = load_uint64(keys, key_index), load_uint64(keys, key_index + 1)
        scratch[_DIFFERENCES + i] = low ^ scratch[_LOWS + i] | high ^ scratch[_HIGHS + i]
    for i in range(size):
        ids[i] = -1 if scratch[_DIFFERENCES + i] else i64(scratch[_NUMBERS + i]) - 1


@inline_kernel
def _verify_long_words(
    data: ByteArray, starts: IntArray, ends: IntArray, scratch: UInt64Array, ids: IdArray, table: WordTableArrays
) -> None:
    """Compares the bytes of the matched words whose keys are hashes, and resets the id to -1 on a mismatch."""
    count = 0  # The long words' indices overwrite the _NUMBERS section, and their offsets the _DIFFERENCES section.
    for i in range(min(len(starts), _BATCH_SIZE)):
        scratch[u64(_NUMBERS + count)] = i
        count += (ids[i] >= 0) & (ends[i] - starts[i] > INLINE_BYTES)
    for j in range(count):
        scratch[_DIFFERENCES + j] = offset = table.offsets[u64(ids[scratch[_NUMBERS + j]])]
        prefetch(table.data, offset)
    for j in range(count):
        word = scratch[_NUMBERS + j]
        offset = i64(scratch[_DIFFERENCES + j])
        if not are_bytes_equal(data, starts[word], table.data, offset, ends[word] - starts[word]):
            ids[word] = -1


@kernel
def probe_words(
    words: TextArrays, first: int, scratch: UInt64Array, ids: IdArray, table: WordTableArrays, table_size: int
) -> tuple[int, int]:
    """Writes the ids of the words from index `first` to `ids`, inserting new words until the table must grow.

    If `table_size` is -1, nothing is inserted, and an absent word gets the id -1.

    Returns:
        The index of the first unprocessed word, and the new table size.
    """
    (data, starts, ends), (slots, keys, table_data, offsets) = words, table
    for base in range(first, len(starts), _BATCH_SIZE):
        _find_words_fast(data, starts[base:], ends[base:], scratch, ids[base:], slots, keys)
        _verify_long_words(data, starts[base:], ends[base:], scratch, ids[base:], table)
        miss_count = u64(0)
        for i in range(min(len(starts) - base, _BATCH_SIZE)):
            scratch[u64(_NUMBERS) + miss_count] = i
            miss_count += u64(ids[u64(base + i)] < 0)
        for j in range(miss_count):
            i = scratch[u64(_NUMBERS) + j]
            low, high = scratch[u64(_LOWS) + i], scratch[u64(_HIGHS) + i]
            word, tag = u64(base) + i, scratch[u64(_TAGS) + i]
            slot = _find_slot(words, word, (low, high), (scratch[u64(_SLOTS) + i], tag), table)
            if table_size >= 0 and not slots[slot]:
                size = ends[word] - starts[word]
                if table_size + 1 == min(len(keys), len(offsets)) or offsets[table_size] + size > len(table_data):
                    return i64(word), table_size
                offsets[table_size + 1] = append_bytes(table_data, offsets[table_size], data, starts[word], size)
                table_size += 1
                slots[slot], keys[table_size, LOW], keys[table_size, HIGH] = tag | u64(table_size), low, high
            ids[word] = (i64(slots[slot]) & len(keys) - 1) - 1
    return len(starts), table_size


@kernel
def _compute_keys(table_data: ByteArray, offsets: IntArray, keys: UInt64Array) -> None:
    for i in range(len(offsets) - 1):
        keys[i, LOW], keys[i, HIGH] = compute_key(table_data, offsets[i], offsets[i + 1] - offsets[i])


@kernel
def _fill_slots(table: WordTableArrays, count: int) -> None:
    """Inserts the first `count` words of `table` into its empty slots."""
    slots, keys, table_data, offsets = table
    words = TextArrays(table_data, offsets, offsets[1:])
    for i in range(count):
        prefetch_index = min(i + 16, count)
        prefetch(slots, _get_home_slot(hash_key(keys[prefetch_index, LOW], keys[prefetch_index, HIGH]), slots, keys)[0])
        key = keys[i + 1, LOW], keys[i + 1, HIGH]
        home = _get_home_slot(hash_key(*key), slots, keys)
        slots[_find_slot(words, i, key, home, table)] = home[1] | u64(i + 1)


@kernel
def _hash_words(data: ByteArray, starts: IntArray, ends: IntArray, hashes: UInt64Array) -> None:
    for i in range(len(starts)):
        low, high = compute_key(data, starts[i], ends[i] - starts[i])
        hashes[i] = mix_bits(mix_bits(low) + high)
