"""An LSH index of the kept documents, which finds each new document's most similar one by exact Jaccard similarity.

It takes blocks in order, and keeps only one in memory. Each bucket says which block needs it next, so the index can
forward the bucket's entries to that block through a temporary file (time-forward processing).
"""

import io
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from tfpipe.core.kernels import Array, BoolArray, IdArray, IntArray, inline_kernel, kernel, u64
from tfpipe.core.ragged import Ragged, compute_offsets, split_by_size
from tfpipe.fields.base import view_as_strings
from tfpipe.text.words.table import WordTable
from tfpipe.transforms.jaccard import HEADER_SIZE, ROW, SOURCE, compute_similarity, compute_similarity_bound, fill_set
from tfpipe.transforms.minhash import allocate_set_table

# A bucket holds only its first kept documents, which bounds the work for each document. Shared boilerplate can fill
# some buckets; near-duplicates then meet in the others, which depend on their own words.
MAX_BUCKET_SIZE = 16
_MAX_LOADED_VALUES = 1 << 21  # Of the records of earlier blocks that are in memory at once.

# The columns of an entry, which puts the record at an extent (an offset and a size) of the file into a bucket.
_KEY, _OFFSET, _SIZE, _ENTRY_SIZE = range(4)


class Candidates(NamedTuple):
    """The documents of one block that share a bucket with another document."""

    records: Ragged  # See `jaccard.py`.
    buckets: Ragged  # For each record, indices into the following arrays.
    keys: IntArray
    next_blocks: IntArray  # The next block that has a document in each bucket, or 0 if none has.
    is_writable: BoolArray  # False for a bucket in which this block only searches.

    def to_arrays(self) -> list[Array]:
        return [self.records.values, self.records.row_splits, self.buckets.values, self.buckets.row_splits, *self[2:]]

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> Candidates:
        return cls(Ragged(*arrays[:2]), Ragged(*arrays[2:4]), *arrays[4:])


class Matches(NamedTuple):
    """For each candidate, its similarity to the best kept document, or 0 if it has none, and that document's header."""

    similarities: Array
    headers: IntArray


class _Rows(NamedTuple):
    """The arrays of a `Ragged`, as a tuple that a kernel can receive."""

    values: Array
    row_splits: IntArray


class _Buckets(NamedTuple):
    """Bucket i holds the record indices members[starts[i]:ends[i]], and can grow up to starts[i + 1]."""

    members: IntArray
    starts: IntArray
    ends: IntArray


class KeptIndex:
    def __init__(self, file: BinaryIO, block_count: int) -> None:
        self._file = file
        # The entries for a block are a linked list of segments in the file. This is the extent of each list's head.
        self._heads = np.zeros((block_count, 2), np.int64)

    def add_block(self, block_index: int, candidates: Candidates, threshold: float) -> Matches:
        """Matches each candidate with the kept documents before it, and keeps it if none reaches `threshold`.

        The best match is a held-out document if possible, then the most similar, and then the first.
        """
        records, bucket_count = candidates.records, len(candidates.keys)
        matches = Matches(np.zeros(len(records)), np.zeros((len(records), HEADER_SIZE), np.int64))
        entries = self._receive_entries(block_index)
        entry_buckets = find_keys(candidates.keys, entries[:, _KEY])
        self._match_earlier_blocks(candidates, entries, entry_buckets, threshold, matches)

        free_counts = MAX_BUCKET_SIZE - np.bincount(entry_buckets, minlength=bucket_count)
        capacities = np.minimum(free_counts, np.bincount(candidates.buckets.values, minlength=bucket_count))
        starts = compute_offsets(capacities * candidates.is_writable)
        buckets = _Buckets(np.full(starts[-1], -1), starts, starts[:-1].copy())
        _match_records(candidates, records, buckets, threshold, matches)

        member_buckets = np.repeat(np.arange(bucket_count), np.diff(starts))
        is_needed = (buckets.members >= 0) & (candidates.next_blocks[member_buckets] > 0)
        member_buckets, extents = member_buckets[is_needed], self._write_records(records, buckets.members[is_needed])
        entries = np.concatenate([entries, np.column_stack([candidates.keys[member_buckets], extents])])
        self._send_entries(entries, candidates.next_blocks[np.concatenate([entry_buckets, member_buckets])])
        return matches

    def _match_earlier_blocks(
        self, candidates: Candidates, entries: IntArray, entry_buckets: IdArray, threshold: float, matches: Matches
    ) -> None:
        """Updates `matches` with the records of `entries`, of which it loads about _MAX_LOADED_VALUES at a time."""
        order = np.argsort(entry_buckets)
        entries, entry_buckets = entries[order], entry_buckets[order]
        _, first_entries, members = np.unique(entries[:, _OFFSET], return_index=True, return_inverse=True)
        extents = entries[first_entries, _OFFSET:]
        for batch in split_by_size(extents[:, 1], _MAX_LOADED_VALUES):
            records = Ragged(self._read_values(extents[batch]), compute_offsets(extents[batch, 1]))
            is_loaded = (members >= batch.start) & (members < batch.stop)
            starts = compute_offsets(np.bincount(entry_buckets[is_loaded], minlength=len(candidates.keys)))
            full_buckets = _Buckets(members[is_loaded] - batch.start, starts, starts[1:])
            _match_records(candidates, records, full_buckets, threshold, matches)

    def _write_records(self, records: Ragged, indices: IntArray) -> IntArray:
        """Writes each of the records at `indices` once, and returns an extent for each index."""
        distinct_indices, inverse = np.unique(indices, return_inverse=True)
        records = records.take(distinct_indices)
        return np.column_stack([self._write_values(records.values) + records.row_splits[:-1], records.lengths])[inverse]

    def _send_entries(self, entries: IntArray, next_blocks: IntArray) -> None:
        order = np.argsort(next_blocks)
        block_indices, starts = np.unique(next_blocks[order], return_index=True)
        for block_index, group in zip(block_indices, np.split(entries[order], starts)[1:], strict=True):
            if block_index:
                segment = np.concatenate([self._heads[block_index], group.ravel()])
                self._heads[block_index] = self._write_values(segment), len(segment)

    def _receive_entries(self, block_index: int) -> IntArray:
        parts, extent = [np.empty(0, np.int64)], self._heads[block_index]
        while extent.any():
            segment = self._read_values(extent[None])
            extent = segment[:2]
            parts.append(segment[2:])
        return np.concatenate(parts).reshape(-1, _ENTRY_SIZE)

    def _write_values(self, values: IntArray) -> int:
        """Appends `values` to the file, and returns their offset. Extents count values, not bytes."""
        offset = self._file.seek(0, io.SEEK_END) // 8
        self._file.write(values.data)
        return offset

    def _read_values(self, extents: IntArray) -> IntArray:
        data = bytearray()
        for offset, size in (8 * extents).tolist():
            self._file.seek(offset)
            data += self._file.read(size)
        return np.frombuffer(data, np.int64)


def find_keys(distinct_keys: IntArray, queries: IntArray) -> IdArray:
    """Returns the index of each query in `distinct_keys`, or -1."""
    table = WordTable.from_token_list(view_as_strings(distinct_keys))
    return table.find(view_as_strings(np.ascontiguousarray(queries)))


def _match_records(candidates: Candidates, kept: Ragged, buckets: _Buckets, threshold: float, matches: Matches) -> None:
    """Updates `matches` with the `kept` records in `buckets`, and adds each unmatched candidate to its buckets."""
    columns = (_Rows(column.values, column.row_splits) for column in (candidates.records, candidates.buckets, kept))
    records, record_buckets, kept_records = columns
    table, last_queries = allocate_set_table(candidates.records), np.full(len(kept), -1)
    _search_and_insert(records, record_buckets, kept_records, buckets, threshold, table, last_queries, matches)


@inline_kernel
def _is_better_match(matches: Matches, index: int, similarity: float, other: IntArray) -> bool:
    """Compares the record `other` with the match at `index`, in a total order."""
    source, row = matches.headers[index, SOURCE], matches.headers[index, ROW]
    if (other[SOURCE] > 0) != (source > 0):
        return other[SOURCE] > 0
    if similarity != matches.similarities[index]:
        return similarity > matches.similarities[index]
    return other[SOURCE] < source or (other[SOURCE] == source and other[ROW] < row)


@inline_kernel
def _update_match(
    matches: Matches, index: int, record: IntArray, other: IntArray, threshold: float, table: IntArray, mask: int
) -> int:
    """Makes `other` the match at `index` if it is better. Returns `mask`, which is 0 until `table` is filled."""
    bound = compute_similarity_bound(record, other)
    if bound >= threshold and _is_better_match(matches, index, bound, other):
        if mask == 0:
            mask = fill_set(table, record)
        similarity = compute_similarity(record, table, mask, other)
        if similarity >= threshold and _is_better_match(matches, index, similarity, other):
            matches.similarities[index] = similarity
            for i in range(HEADER_SIZE):
                matches.headers[index, i] = other[i]
    return mask


@kernel
def _search_and_insert(
    records: _Rows,
    record_buckets: _Rows,
    kept: _Rows,
    buckets: _Buckets,
    threshold: float,
    table: IntArray,
    last_queries: IntArray,
    matches: Matches,
) -> None:
    """Implements `_match_records`. `last_queries` has the last record that each kept one was compared with."""
    members, starts, ends = buckets
    for index in range(len(matches.similarities)):
        record, mask = records.values[records.row_splits[index] : records.row_splits[index + 1]], 0
        bucket_ids = record_buckets.values[record_buckets.row_splits[index] : record_buckets.row_splits[index + 1]]
        for bucket in bucket_ids:
            for member in members[starts[bucket] : ends[bucket]]:
                if last_queries[u64(member)] != index:
                    last_queries[u64(member)] = index
                    other = kept.values[kept.row_splits[member] : kept.row_splits[member + 1]]
                    mask = _update_match(matches, index, record, other, threshold, table, mask)
        if matches.similarities[index] == 0:
            for bucket in bucket_ids:
                if ends[bucket] < starts[bucket + 1]:
                    members[ends[bucket]] = index
                    ends[bucket] += 1
