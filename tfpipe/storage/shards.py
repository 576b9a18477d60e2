"""Writes a shard, and the index that lets a reader visit its blocks in any order."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.storage import checksums

# The columns of an index, which has one row for each block of consecutive records.
SHARD_COLUMN, OFFSET_COLUMN, RECORDS_COLUMN, TOKENS_COLUMN, BYTES_COLUMN = range(5)
_BLOCK_RECORDS, _BLOCK_BYTES = 256, 1 << 18
_MAX_BLOCKS = 1 << 20


class BlockLimits(NamedTuple):
    max_records: int
    max_bytes: int

    @classmethod
    def for_split(cls, record_count: int, byte_count: int) -> BlockLimits:
        """Returns small limits, which shuffle well, raised only to keep a huge split's index to a few million rows."""
        return cls(max(_BLOCK_RECORDS, record_count // _MAX_BLOCKS), max(_BLOCK_BYTES, byte_count // _MAX_BLOCKS))


def write_shard(
    path: str, shard_index: int, batches: Iterable[tuple[Strings, IntArray]], limits: BlockLimits
) -> tuple[checksums.FileEntry, IntArray]:
    """Writes `batches` of framed records and token counts. Returns the shard's manifest entry and index rows."""
    index_parts, record_count = [np.empty((0, 5), np.int64)], 0
    with checksums.open_writer(path) as writer:
        for records, token_counts in batches:
            offsets = writer.size + compute_offsets(records.sizes)[:-1]
            # The block id depends only on the record's index and offset, so the batch sizes do not affect it.
            block_ids = (record_count + np.arange(len(records))) // limits.max_records + offsets // limits.max_bytes
            rows = np.stack([block_ids, offsets, np.ones_like(block_ids), token_counts, records.sizes], axis=1)
            index_parts.append(merge_blocks(rows, block_ids))
            for chunk in records.split_into_blocks(1 << 20):
                writer.write(chunk.join())
            record_count += len(records)
    rows = np.concatenate(index_parts)
    index = merge_blocks(rows, rows[:, 0])
    index[:, SHARD_COLUMN] = shard_index
    return writer.entry, index


def coarsen_index(index: IntArray, block_bytes: int) -> IntArray:
    """Merges adjacent blocks of each shard into blocks of about `block_bytes` bytes."""
    return merge_blocks(index, compute_offsets(index[:, BYTES_COLUMN])[:-1] // block_bytes + index[:, SHARD_COLUMN])


def merge_blocks(rows: IntArray, keys: IntArray) -> IntArray:
    """Merges adjacent index `rows` that have equal `keys`, summing their record, token and byte counts."""
    if not len(rows):
        return rows
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return np.hstack([rows[run_starts, :RECORDS_COLUMN], np.add.reduceat(rows[:, RECORDS_COLUMN:], run_starts)])
