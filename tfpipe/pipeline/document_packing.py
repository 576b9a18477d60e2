"""First-fit packing, which never splits a document across rows.

The number of rows depends on which documents are packed together. Documents are therefore assigned to rows once,
within groups of consecutive blocks, and each epoch shuffles those rows. All epochs then have the same length, and a
row can be located arithmetically.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpipe.core.kernels import IdArray, IntArray, kernel
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.order import EpochOrderFactory, EpochRange, trim_to_range
from tfpipe.pipeline.packing import PACKED_TOKEN_BYTES, concatenate_documents, reshape_to_rows
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.shards import BYTES_COLUMN, RECORDS_COLUMN, SHARD_COLUMN, merge_blocks
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.lengths import read_document_lengths
from tfpipe.targets.rows import INPUT_GROUP, make_ranges

_FIRST_DOCUMENT, _ROW_COUNT = BYTES_COLUMN + 1, BYTES_COLUMN + 2  # Columns added to the index.
_ROWS_PER_MERGED_BLOCK = 64  # Amortizes the half-empty last row of each merged block.


class FirstFitPacker:
    """A `RowSource` whose rows hold whole documents."""

    def __init__(
        self,
        datasets: Sequence[StoredDataset],
        split: str,
        indexes: Sequence[IntArray],
        make_order: EpochOrderFactory,
        converter: FeatureConverter,
    ) -> None:
        self._converter, self._sequence_length = converter, converter.layout.length_limits[INPUT_GROUP]
        merged_indexes, row_assignments, document_count = [], [], 0
        for dataset, index in zip(datasets, indexes, strict=True):
            lengths = converter.compute_lengths(read_document_lengths(dataset, split, converter))[INPUT_GROUP]
            lengths = np.minimum(lengths, self._sequence_length)
            token_offsets = compute_offsets(lengths)[compute_offsets(index[:, RECORDS_COLUMN])[:-1]]
            merged_blocks = merge_blocks(
                index, token_offsets // (_ROWS_PER_MERGED_BLOCK * self._sequence_length) + index[:, SHARD_COLUMN]
            )
            block_splits = compute_offsets(merged_blocks[:, RECORDS_COLUMN])
            row_in_block, block_row_counts = assign_rows(lengths, block_splits, self._sequence_length)
            merged_indexes.append(
                np.column_stack([merged_blocks, document_count + block_splits[:-1], block_row_counts])
            )
            row_assignments.append(row_in_block)
            document_count += len(lengths)
        self._row_in_block = tf.constant(np.concatenate(row_assignments))
        self.row_counts = np.array([index[:, _ROW_COUNT].sum() for index in merged_indexes])
        self.order = make_order(merged_indexes, self.row_counts)
        stored_bytes = sum(int(index[:, BYTES_COLUMN].sum()) for index in merged_indexes)
        self.row_bytes = max(PACKED_TOKEN_BYTES * self._sequence_length, stored_bytes // int(self.row_counts.sum()))

    def read(self, epoch_range: EpochRange) -> Dataset:
        order, sequence_length = self.order, self._sequence_length
        epoch_seed = order.compute_epoch_seed(epoch_range)
        chunk_rows = max(1, PACKED_TOKEN_BYTES * order.sizes.chunk_slots // self.row_bytes)

        def split_into_chunks(records: Tensor, row_splits: Tensor) -> Dataset:
            def slice_chunk(first_row: Tensor) -> tuple[Tensor, Tensor]:
                chunk_splits = row_splits[first_row : first_row + chunk_rows + 1]
                return records[chunk_splits[0] : chunk_splits[-1]], chunk_splits - chunk_splits[0]

            return tf.data.Dataset.range(0, tf.size(row_splits, tf.int64) - 1, chunk_rows).map(slice_chunk)

        def pack_rows(records: Tensor, row_splits: Tensor) -> dict[str, Tensor]:
            documents = concatenate_documents(records, epoch_seed, self._converter)
            rows = documents._replace(row_splits=tf.gather(documents.row_splits, row_splits))
            padded = rows.to_padded(tf.stack([tf.size(row_splits) - 1, sequence_length]))
            return reshape_to_rows(padded, sequence_length, epoch_range.dataset_index)

        windows, offset = order.read_windows(
            epoch_range,
            lambda blocks: blocks[..., _ROW_COUNT],
            lambda *window: self._group_records_by_row(epoch_range, *window),
        )
        chunks = windows.flat_map(split_into_chunks).map(pack_rows, **order.parallel_options)
        return trim_to_range(chunks, offset, epoch_range.start, epoch_range.stop)

    def _group_records_by_row(
        self, epoch_range: EpochRange, records: Tensor, blocks: Tensor, window_index: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns a window's records, sorted by their shuffled row, and the row splits into them."""
        row_count, record_counts = tf.reduce_sum(blocks[:, _ROW_COUNT]), blocks[:, RECORDS_COLUMN]
        document_indices = make_ranges(blocks[:, _FIRST_DOCUMENT], record_counts).values
        row_offsets = tf.cast(tf.cumsum(blocks[:, _ROW_COUNT], exclusive=True), tf.int32)
        rows = tf.gather(self._row_in_block, document_indices) + tf.repeat(row_offsets, record_counts)
        rows = tf.gather(
            self.order.shuffle_window(tf.range(tf.cast(row_count, tf.int32)), epoch_range, window_index), rows
        )
        records_per_row = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, row_count)
        return tf.gather(records, tf.argsort(rows, stable=True)), tf.concat([[0], tf.cumsum(records_per_row)], 0)


def assign_rows(lengths: IntArray, block_splits: IntArray, sequence_length: int) -> tuple[IdArray, IntArray]:
    """Packs each block by first-fit decreasing: the longest remaining document goes into the first row it fits.

    For one block with lengths=[3, 6, 2, 4] and sequence_length=8, the result is [1, 0, 0, 1] and [2].

    Returns:
        The row of each document within its block, and the number of rows in each block.
    """
    block_sizes = np.diff(block_splits)
    longest_first = np.argsort(
        np.repeat(np.arange(len(block_sizes)) * (sequence_length + 1), block_sizes) - lengths, kind="stable"
    )
    rows, row_counts = np.empty(len(lengths), np.int32), np.zeros(len(block_sizes), np.int64)
    _pack_first_fit(
        lengths[longest_first], block_splits, sequence_length, np.empty(block_sizes.max(), np.int64), rows, row_counts
    )
    row_in_block = np.empty_like(rows)
    row_in_block[longest_first] = rows
    return row_in_block, row_counts


@kernel
def _pack_first_fit(
    lengths: IntArray,
    block_splits: IntArray,
    sequence_length: int,
    free_capacity: IntArray,
    rows: IdArray,
    row_counts: IntArray,
) -> None:
    """Writes each document's row to `rows`, and each block's number of rows to `row_counts`.

    `lengths` is in descending order within each block. `free_capacity` is scratch space with an entry for each row.
    """
    for block in range(len(row_counts)):
        row = 0
        for document in range(block_splits[block], block_splits[block + 1]):
            if document and lengths[document] != lengths[document - 1]:
                row = 0  # For an equal length, the rows that were skipped are still too full.
            while row < row_counts[block] and free_capacity[row] < lengths[document]:
                row += 1
            if row == row_counts[block]:
                free_capacity[row] = sequence_length
                row_counts[block] += 1
            free_capacity[row] -= lengths[document]
            rows[document] = row
