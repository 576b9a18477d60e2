"""Sets of shingles, and the LSH keys of their MinHash signatures, on which similar documents probably agree.

Signatures follow Dahlgaard, Knudsen and Thorup, "Fast Similarity Sketching" (2017): in each round, each shingle is
hashed to one slot, and rounds continue only while a slot is empty. Two sets agree on a slot with a probability equal to
their Jaccard similarity, as with one permutation for each slot, but a long text is hashed once instead of 128 times.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tfpipe.core.kernels import IntArray, UInt64Array, i64, inline_kernel, kernel, mix_bits, u64
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.splitting.whitespace import hash_without_whitespace
from tfpipe.transforms.shingles import hash_block_words

SHINGLE_WORDS = 5
_SLOT_BITS = 7
SIGNATURE_SIZE = 1 << _SLOT_BITS
_MIN_RECALL = 0.99  # The probability that two documents share a key if their similarity equals the threshold.
_VALUE_BITS = 44  # A slot holds this many bits of a hash, below the number of the round that filled it.
_EMPTY_SLOT = (1 << 63) - 1
_MULTIPLIER = 0x9E3779B97F4A7C15


def compute_shingles(texts: Strings) -> Ragged:
    """Returns the distinct shingles of each text, as int64 hashes that are not zero.

    A text of fewer than SHINGLE_WORDS words has one shingle. So has a text without words: that of its other characters.
    """
    words = hash_block_words(texts)
    if (is_wordless := words.lengths == 0).any():
        values = np.insert(
            words.values, words.row_splits[:-1][is_wordless], hash_without_whitespace(texts[is_wordless])
        )
        words = Ragged(values, compute_offsets(words.lengths + is_wordless))
    shingles, row_splits = np.empty(len(words.values), np.int64), np.empty(len(texts) + 1, np.int64)
    _hash_shingles(words.values, words.row_splits, allocate_set_table(words), shingles, row_splits)
    return Ragged(shingles[: row_splits[-1]], row_splits)


@cache
def choose_band_size(threshold: float) -> int:
    """Returns the most slots per band that reach _MIN_RECALL. Longer bands give fewer false candidates."""
    sizes = np.arange(1, SIGNATURE_SIZE + 1)
    recalls = 1 - (1 - threshold**sizes) ** (SIGNATURE_SIZE // sizes)
    return int(sizes[recalls >= _MIN_RECALL].max(initial=1))


def compute_band_keys(shingles: Sequence[Ragged], threshold: float) -> Ragged:
    """Returns the uint64 keys of each document, whose texts have the `shingles` in one row of each column.

    The texts fill the slots in turn, so that a long shared context does not decide the keys of a short question.
    """
    band_size, text_count = choose_band_size(threshold), len(shingles)
    band_count = SIGNATURE_SIZE // band_size
    keys, signature = np.zeros((len(shingles[0]), band_count), np.uint64), np.empty(SIGNATURE_SIZE, np.int64)
    for index, column in enumerate(shingles):
        slots = np.arange(index, band_count * band_size, text_count)
        _add_to_band_keys(column.values, column.row_splits, slots, slots // band_size, signature, keys)
    # A set that is too small to gain one shingle and stay similar can match only itself, so one key is enough.
    max_sizes = np.max([column.lengths for column in shingles], axis=0)
    is_small = max_sizes / (max_sizes + 1) < threshold
    keys[is_small, 0] = keys[is_small].sum(axis=1)
    key_counts = np.where(is_small, 1, band_count)
    return Ragged(keys[np.arange(band_count) < key_counts[:, None]], compute_offsets(key_counts))


def allocate_set_table(sets: Ragged) -> IntArray:
    """Returns the slots for a hash set of any one row of `sets`."""
    return np.empty(8 * sets.lengths.max(initial=1), np.int64)


@inline_kernel
def clear_set(table: IntArray, capacity: int) -> int:
    """Makes the start of `table` an empty hash set for `capacity` shingles, and returns its index mask."""
    size = 4
    while size < 4 * capacity:  # Collisions are mispredicted branches, so the table is sparse.
        size *= 2
    for slot in range(size):
        table[slot] = 0
    return size - 1


@inline_kernel
def find_slot(table: IntArray, mask: int, shingle: int) -> int:
    """Returns the slot that holds `shingle`, or else the empty one where it belongs."""
    slot = u64(shingle >> 1 & mask)
    while min(u64(table[slot]), u64(table[slot] ^ shingle)):  # One branch for both conditions.
        slot = slot + u64(1) & u64(mask)
    return slot


@kernel
def _hash_shingles(
    words: UInt64Array, word_splits: IntArray, table: IntArray, shingles: IntArray, row_splits: IntArray
) -> None:
    """Writes the distinct shingles of each row. A shingle's hash is a polynomial in its words, updated by rolling."""
    count = row_splits[0] = 0
    for row in range(len(row_splits) - 1):
        start, stop = word_splits[row], word_splits[row + 1]
        mask, size = clear_set(table, stop - start), min(SHINGLE_WORDS, stop - start)
        state, first_weight = u64(0), u64(1)
        for i in range(start, start + size - 1):
            state, first_weight = state * u64(_MULTIPLIER) + words[i], first_weight * u64(_MULTIPLIER)
        for i in range(start, stop - size + 1):
            state = state * u64(_MULTIPLIER) + words[u64(i + size - 1)]
            shingle, state = i64(mix_bits(state)) | 1, state - first_weight * words[u64(i)]
            slot = find_slot(table, mask, shingle)
            shingles[u64(count)], count = shingle, count + (table[slot] == 0)
            table[slot] = shingle
        row_splits[row + 1] = count


@inline_kernel
def _compute_signature(shingles: IntArray, signature: IntArray) -> None:
    for slot in range(SIGNATURE_SIZE):
        signature[slot] = _EMPTY_SLOT
    round_index, empty_count = 0, SIGNATURE_SIZE
    while empty_count:
        multiplier = mix_bits(u64(round_index + 1)) | u64(1)
        for shingle in shingles:
            bits = u64(shingle) * multiplier
            slot = bits >> u64(64 - _SLOT_BITS)
            value = round_index << _VALUE_BITS | i64(bits << u64(_SLOT_BITS) >> u64(64 - _VALUE_BITS))
            empty_count -= signature[slot] == _EMPTY_SLOT
            signature[slot] = min(signature[slot], value)
        round_index += 1


@kernel
def _add_to_band_keys(
    shingles: IntArray, row_splits: IntArray, slots: IntArray, bands: IntArray, signature: IntArray, keys: UInt64Array
) -> None:
    """Computes each row's signature, and adds a hash of its value at slots[i] to keys[row, bands[i]]."""
    for row in range(len(keys)):
        _compute_signature(shingles[row_splits[row] : row_splits[row + 1]], signature)
        for i in range(len(slots)):
            keys[row, u64(bands[i])] += mix_bits(u64(signature[u64(slots[i])] << _SLOT_BITS | slots[i]))
