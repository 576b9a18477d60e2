"""The exact Jaccard similarity of two documents, and a fast upper bound on it.

A document's record is an int64 array: a header, and then for each text the number of its shingles, the size of its
bitmap, that bitmap and the shingles. Each shingle toggles one bit of the bitmap, so two texts differ in at least as
many shingles as their bitmaps differ in bits.
"""

from collections.abc import Sequence

import numpy as np

from tfpipe.core.intrinsics import count_set_bits
from tfpipe.core.kernels import IntArray, inline_kernel, kernel, u64
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.transforms.minhash import clear_set, find_slot

SOURCE, ROW, LABEL_HASH, DIGEST, HEADER_SIZE = range(5)
_BITS_PER_SHINGLE = 4  # At least. The bound is then within about 0.01 of a similarity of 0.8.


def create_records(headers: IntArray, shingles: Sequence[Ragged]) -> Ragged:
    """Returns a record for each row of `headers`. `shingles` has a column for each text."""
    bitmap_sizes = [1 << np.frexp(_BITS_PER_SHINGLE * x.lengths // 64)[1].astype(np.int64) for x in shingles]
    sizes = HEADER_SIZE + np.sum([2 + x.lengths for x in shingles], axis=0) + np.sum(bitmap_sizes, axis=0)
    row_splits = compute_offsets(sizes)
    values, offsets = np.zeros(row_splits[-1], np.int64), row_splits[:-1] + HEADER_SIZE
    values[row_splits[:-1, None] + np.arange(HEADER_SIZE)] = headers
    for column, column_bitmap_sizes in zip(shingles, bitmap_sizes, strict=True):
        _append_texts(column.values, column.row_splits, column_bitmap_sizes, values, offsets)
    return Ragged(values, row_splits)


@kernel
def _append_texts(
    shingles: IntArray, row_splits: IntArray, bitmap_sizes: IntArray, records: IntArray, offsets: IntArray
) -> None:
    """Writes each row's text at records[offsets[row]:], which must be zero, and advances that offset."""
    for row in range(len(offsets)):
        start, size, bitmap_size = row_splits[row], row_splits[row + 1] - row_splits[row], bitmap_sizes[row]
        records[offsets[row]], records[offsets[row] + 1], bitmap_start = size, bitmap_size, offsets[row] + 2
        for i in range(size):
            shingle = records[u64(bitmap_start + bitmap_size + i)] = shingles[u64(start + i)]
            records[u64(bitmap_start + (shingle >> 7 & bitmap_size - 1))] ^= 1 << (shingle >> 1 & 63)
        offsets[row] = bitmap_start + bitmap_size + size


@inline_kernel
def _get_shingle_range(record: IntArray, offset: int) -> tuple[int, int]:
    """Returns the offsets of the shingles of the text at `offset`. The next text follows them."""
    start = offset + 2 + record[offset + 1]
    return start, start + record[offset]


@inline_kernel
def _count_differing_bits(short: IntArray, long: IntArray) -> int:
    """Compares two bitmaps whose sizes are powers of two. It folds `long` to the size of `short`."""
    count = 0
    for i in range(len(short)):
        bits, index = short[i] ^ long[i], i + len(short)
        while index < len(long):
            bits, index = bits ^ long[u64(index)], index + len(short)
        count += count_set_bits(u64(bits))
    return count


@inline_kernel
def compute_similarity_bound(record: IntArray, other: IntArray) -> float:
    """Returns an upper bound on `compute_similarity`."""
    bound, offset, other_offset = 1.0, HEADER_SIZE, HEADER_SIZE
    while offset < len(record) and other_offset < len(other):
        start, stop = _get_shingle_range(record, offset)
        other_start, other_stop = _get_shingle_range(other, other_offset)
        short, long = record[offset + 2 : start], other[other_offset + 2 : other_start]
        if len(short) > len(long):
            short, long = long, short
        total, difference = record[offset] + other[other_offset], abs(record[offset] - other[other_offset])
        difference = max(difference, _count_differing_bits(short, long))
        bound, offset, other_offset = min(bound, (total - difference) / (total + difference)), stop, other_stop
    return bound


@inline_kernel
def fill_set(table: IntArray, record: IntArray) -> int:
    """Puts the shingles of `record` into `table`, each plus twice the index of its text. Returns the index mask."""
    mask, offset, salt = clear_set(table, len(record)), HEADER_SIZE, 0
    while offset < len(record):
        start, stop = _get_shingle_range(record, offset)
        for shingle in record[start:stop]:
            table[find_slot(table, mask, shingle + salt)] = shingle + salt
        offset, salt = stop, salt + 2
    return mask


@inline_kernel
def compute_similarity(record: IntArray, table: IntArray, mask: int, other: IntArray) -> float:
    """Returns the lowest Jaccard similarity among the texts that both records have, after `fill_set(table, record)`."""
    similarity, offset, other_offset, salt = 1.0, HEADER_SIZE, HEADER_SIZE, 0
    while offset < len(record) and other_offset < len(other):
        other_start, other_stop = _get_shingle_range(other, other_offset)
        shared_count = 0
        for shingle in other[other_start:other_stop]:
            shared_count += table[find_slot(table, mask, shingle + salt)] != 0
        similarity = min(similarity, shared_count / (record[offset] + other[other_offset] - shared_count))
        offset, other_offset, salt = _get_shingle_range(record, offset)[1], other_stop, salt + 2
    return similarity
