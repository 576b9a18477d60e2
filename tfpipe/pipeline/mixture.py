"""Interleaves the rows of one or more datasets into one sequence.

Row j of a dataset with the fraction f has the sort key (j + 0.5) / f, and rows are emitted in key order. The number of
rows that a dataset has contributed at any position is thus one multiplication, and never drifts from its fraction.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfpipe.core.kernels import IntArray
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.order import (
    PARALLEL_OPTIONS,
    EpochOrder,
    EpochRange,
    copy_tensors,
    get_leading_dimension,
    trim_to_range,
)

SOURCE = "source"
_MAX_PARALLEL_INPUTS = 4  # A parallel interleave starts threads for each input, so more datasets are read in groups.


class RowSource(Protocol):
    """Reads the rows of each dataset, which are either serialized documents or packed sequences."""

    order: EpochOrder
    row_counts: IntArray  # The number of rows in an epoch of each dataset.
    row_bytes: int

    def read(self, epoch_range: EpochRange) -> Dataset:
        """Returns the rows of `epoch_range` in chunks of any size. Each is a dict of tensors that includes SOURCE."""


class DatasetMixture:
    """The rows of all datasets, by epoch.

    Without `weights`, an epoch consists of one epoch of each dataset. With `weights` it has the same length, and each
    dataset repeats independently of the others.
    """

    def __init__(self, row_source: RowSource, weights: Sequence[float] | None) -> None:
        self.order, self.row_count = row_source.order, int(row_source.row_counts.sum())
        self._row_source = row_source
        self._is_weighted = weights is not None
        self._dataset_count = len(row_source.row_counts)
        self._fractions = np.array(compute_fractions(row_source.row_counts, weights))
        # A round is the rows merged at once. It exceeds the datasets' total rounding error, so it is never empty.
        max_rows = self.order.sizes.round_bytes // row_source.row_bytes
        self._rows_per_round = self._dataset_count + min(self.row_count, max_rows)

    def read(self, epoch: Tensor, start: Tensor, stop: int) -> Dataset:
        """Returns rows `start` to `stop` of `epoch`. `stop` is less than `row_count` if the remainder is dropped."""
        end = tf.constant(stop, tf.int64)
        if self._dataset_count == 1 and not self._is_weighted:
            return self._row_source.read(EpochRange(tf.constant(0, tf.int64), epoch, start, end))
        if self._is_weighted:
            return self._read_interleaved(epoch * stop + start, epoch * stop + end, 0 * epoch)
        if self.order.shuffle:
            return self._read_interleaved(start, end, epoch)
        return self._read_sequentially(epoch, start, end)

    def _read_sequentially(self, epoch: Tensor, start: Tensor, stop: Tensor) -> Dataset:
        """Returns rows `start` to `stop` of the concatenated datasets."""

        def read_dataset(dataset_index: Tensor, offset: Tensor, row_count: Tensor) -> Dataset:
            low, high = (tf.clip_by_value(position - offset, 0, row_count) for position in (start, stop))
            return self._row_source.read(EpochRange(dataset_index, epoch, low, high))

        row_counts = self._row_source.row_counts
        ranges = (np.arange(len(row_counts)), row_counts.cumsum() - row_counts, row_counts)
        return tf.data.Dataset.from_tensor_slices(ranges).flat_map(read_dataset)

    def _read_interleaved(self, start: Tensor, stop: Tensor, first_epoch: Tensor) -> Dataset:
        """Returns rows `start` to `stop` of the interleaved datasets, which each begin at `first_epoch`."""
        first_round = tf.maximum(start - self._dataset_count, 0) // self._rows_per_round
        rounds = tf.range(first_round, (stop + self._dataset_count) // self._rows_per_round + 2)
        row_offsets = self._count_rows_before(rounds[:, None])  # [rounds, datasets]
        row_counts = row_offsets[1:] - row_offsets[:-1]

        def read_dataset(dataset_index: Tensor) -> Dataset:
            low, high = row_offsets[0, dataset_index], row_offsets[-1, dataset_index]
            return _split_into_rounds(
                self._read_across_epochs(dataset_index, first_epoch, low, high), row_counts[:, dataset_index]
            )

        def read_group(start_index: Tensor, stop_index: Tensor) -> Dataset:
            rows = tf.data.Dataset.range(start_index, stop_index).interleave(read_dataset, stop_index - start_index)
            return _split_into_rounds(_drop_empty(rows), tf.reduce_sum(row_counts[:, start_index:stop_index], 1))

        def sort_round(rows: dict[str, Tensor], low: Tensor, high: Tensor) -> dict[str, Tensor]:
            row_indices = tf.ragged.range(low, high)
            fractions = tf.gather(self._fractions, row_indices.value_rowids())
            sort_keys = (tf.cast(row_indices.values, tf.float64) + 0.5) / fractions
            indices = tf.argsort(sort_keys, stable=True)
            return {name: tf.gather(tensor, indices) for name, tensor in rows.items()}

        if self._dataset_count <= _MAX_PARALLEL_INPUTS:
            inputs = tf.data.Dataset.range(self._dataset_count)
            parts = inputs.interleave(read_dataset, self._dataset_count, **PARALLEL_OPTIONS)
        else:
            group_bounds = np.arange(_MAX_PARALLEL_INPUTS + 1) * self._dataset_count // _MAX_PARALLEL_INPUTS
            inputs = tf.data.Dataset.from_tensor_slices((group_bounds[:-1], group_bounds[1:]))
            parts = inputs.interleave(read_group, _MAX_PARALLEL_INPUTS, **PARALLEL_OPTIONS)
        by_round = _drop_empty(parts).rebatch(tf.reduce_sum(row_counts, 1))
        bounds = (tf.data.Dataset.from_tensor_slices(part) for part in (row_offsets[:-1], row_offsets[1:]))
        merged = tf.data.Dataset.zip(by_round, *bounds).map(sort_round).prefetch(1)
        return trim_to_range(merged, tf.reduce_sum(row_offsets[0]), start, stop)

    def _count_rows_before(self, rounds: Tensor) -> Tensor:
        """Returns the number of rows that each dataset has contributed before each of `rounds`."""
        counts = tf.cast(tf.cast(rounds * self._rows_per_round, tf.float64) * self._fractions + 0.5, tf.int64)
        return counts if self._is_weighted else tf.minimum(counts, self._row_source.row_counts)

    def _read_across_epochs(self, dataset_index: Tensor, first_epoch: Tensor, start: Tensor, stop: Tensor) -> Dataset:
        """Returns rows `start` to `stop` of a dataset's concatenated epochs, counted from `first_epoch`."""
        row_count = tf.gather(self._row_source.row_counts, dataset_index)

        def read_epoch(epoch_offset: Tensor) -> Dataset:
            low, high = (
                tf.clip_by_value(position - epoch_offset * row_count, 0, row_count) for position in (start, stop)
            )
            return self._row_source.read(EpochRange(dataset_index, first_epoch + epoch_offset, low, high))

        return tf.data.Dataset.range(start // row_count, -(-stop // row_count)).flat_map(read_epoch)


def _split_into_rounds(rows: Dataset, row_counts: Tensor) -> Dataset:
    """Returns one element of `rows` for each round, with that round's entry of `row_counts` as its size."""
    return rows.rebatch(row_counts).take(get_leading_dimension(row_counts)).map(copy_tensors)


def _drop_empty(elements: Dataset) -> Dataset:
    return elements.filter(lambda rows: get_leading_dimension(rows) > 0)


def compute_fractions(row_counts: IntArray, weights: Sequence[float] | None) -> list[float]:
    """Returns each dataset's fraction of the mixture: its normalized weight, or else its fraction of the rows."""
    return list(row_counts / row_counts.sum() if weights is None else weights)
