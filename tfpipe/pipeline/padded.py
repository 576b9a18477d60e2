"""Padded batches, in which each row holds at most one document.

tf.data has a high overhead for each element. Records are therefore parsed and converted in chunks of many batches, and
the last step only slices each chunk.
"""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.buckets import LengthBucketer
from tfpipe.pipeline.documents import EPOCH, EPOCH_SEED, RECORD
from tfpipe.pipeline.mixture import SOURCE, DatasetMixture
from tfpipe.pipeline.order import PARALLEL_OPTIONS, append_padding
from tfpipe.pipeline.reader import parse_records, parse_row_lengths
from tfpipe.pipeline.schedule import BatchSchedule
from tfpipe.storage.schema import TEXT_VOCABULARY
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.padding import FlatRows, flatten_group, pad_group
from tfpipe.targets.rows import INPUT_GROUP, UnpaddedRows, clip_lengths

_PADDED_TOKEN_BYTES = 12  # An input, a target and a weight.


class PaddedBatcher:
    def __init__(
        self,
        mixture: DatasetMixture,
        schedule: BatchSchedule,
        converter: FeatureConverter,
        bucketer: LengthBucketer | None,
    ) -> None:
        self._mixture, self._order = mixture, mixture.order
        self._schedule, self._converter = schedule, converter
        self._bucketer = bucketer
        self._sequence_lengths = {} if bucketer else converter.fixed_lengths
        self._has_ragged_keywords = converter.keyword_format == "ragged" and "key_words" in converter.selection.features
        self._rows_per_document = converter.rows_per_document

    def make_dataset(self) -> Dataset:
        order, schedule, sizes = self._order, self._schedule, self._order.sizes
        row_bytes = self._estimate_row_bytes()
        max_rows = min(sizes.chunk_rows, sizes.chunk_bytes // order.record_bytes, sizes.chunk_output_bytes // row_bytes)
        local_batch_size = schedule.batch_size // schedule.worker_count
        chunk_rows = max(1, max_rows // local_batch_size) * schedule.batch_size

        def read_epoch(epoch: Tensor, steps_skipped: Tensor) -> Dataset:
            if self._bucketer:
                documents = self._bucketer.read(epoch, steps_skipped)
            else:
                documents = self._mixture.read(epoch, steps_skipped * schedule.batch_size, schedule.row_count)
            if schedule.padding_row_count:
                documents = append_padding(documents, schedule.padding_row_count, {SOURCE: -1})
            return documents.rebatch(chunk_rows)

        # To bound memory, batches of very long documents are converted sequentially, and few are prefetched.
        batch_bytes = local_batch_size * max(row_bytes, _PADDED_TOKEN_BYTES * order.record_bytes)
        parallel_options = PARALLEL_OPTIONS if batch_bytes < 4 * sizes.chunk_output_bytes else {}
        chunks = schedule.chain_epochs(read_epoch)
        prefetch_size = int(np.clip(2 * sizes.chunk_output_bytes // batch_bytes, 1, 64))
        row_counts = set(self._rows_per_document.values())
        if self._sequence_lengths and len(row_counts) == 1 and not self._has_ragged_keywords:
            make_element = self._converter.make_element
            if self._converter.target.compares_rows:
                batches = schedule.split_into_batches(
                    chunks.map(self._pad_chunk, **parallel_options).prefetch(1), *row_counts
                )
                return schedule.finalize_dataset(batches.map(make_element).prefetch(prefetch_size))
            elements = chunks.map(lambda documents: make_element(self._pad_chunk(documents)), **parallel_options)
            return schedule.finalize_dataset(schedule.split_into_batches(elements.prefetch(1), *row_counts))
        batches = chunks.map(self._flatten_chunk, **parallel_options).flat_map(self._pad_batches)
        return schedule.finalize_dataset(batches.prefetch(prefetch_size))

    def _estimate_row_bytes(self) -> int:
        """Returns the approximate size of an output row. Keywords and labels may need a float for each class."""
        vocabularies = {field.vocabulary_name for field in self._converter.fields} - {TEXT_VOCABULARY}
        if self._has_ragged_keywords:
            vocabularies.remove("keywords")
        float_count = sum(self._converter.get_vocabulary_size(name) for name in vocabularies if name)
        token_count = sum(length * self._rows_per_document[name] for name, length in self._sequence_lengths.items())
        return _PADDED_TOKEN_BYTES * (token_count or 2 * self._order.record_bytes) + 4 * float_count

    def _parse_local_rows(self, documents: dict[str, Tensor]) -> UnpaddedRows:
        local = {name: self._schedule.select_local_rows(vector) for name, vector in documents.items()}
        chunk = parse_records(local[RECORD], self._converter.fields, local[EPOCH_SEED])
        chunk = dataclasses.replace(chunk, dataset_index=local[SOURCE], epoch=local.get(EPOCH))
        return self._converter.make_rows(chunk)

    def _pad_chunk(self, documents: dict[str, Tensor]) -> dict[str, Tensor]:
        """Pads a chunk as one large batch, which requires that all batches have the same sequence length."""
        rows = self._parse_local_rows(documents)
        tensors = dict(rows.per_row)
        for name, group in rows.groups.items():
            sequence_length = self._sequence_lengths[name]
            tensors |= _set_shapes(pad_group(group, sequence_length), [None, sequence_length])
        return tensors

    def _flatten_chunk(
        self, documents: dict[str, Tensor]
    ) -> tuple[dict[str, FlatRows], dict[str, Any], dict[str, Tensor]]:
        """Returns a chunk's flattened groups, its per-row tensors, and each group's sequence length in each batch."""
        rows, schedule, converter = self._parse_local_rows(documents), self._schedule, self._converter
        records = documents[RECORD]
        if self._sequence_lengths:
            lengths = {name: tf.zeros_like(records, tf.int32) for name in rows.groups}
        elif schedule.replica_count == 1 and converter.has_one_length_per_document:
            lengths = {name: group.lengths for name, group in rows.groups.items()}
        else:  # A replica's batch has the sequence length of the global batch, which depends on other replicas' rows.
            lengths = parse_row_lengths(records, converter)
        sequence_lengths = {}
        for name, group_lengths in lengths.items():
            longest = tf.math.segment_max(group_lengths, tf.range(tf.size(records)) // schedule.batch_size)
            longest = tf.maximum(
                clip_lengths(longest, converter.layout.length_limits.get(name)), self._sequence_lengths.get(name, 1)
            )
            longest = self._bucketer.round_up_length(name, longest) if self._bucketer else longest
            sequence_lengths[name] = tf.repeat(longest, schedule.elements_per_step)
        return {name: flatten_group(group) for name, group in rows.groups.items()}, rows.per_row, sequence_lengths

    def _pad_batches(
        self, groups: dict[str, FlatRows], per_row: dict[str, Any], sequence_lengths: dict[str, Tensor]
    ) -> Dataset:
        """Splits a flattened chunk into the batches of each replica, and pads each to its sequence lengths."""
        batch_sizes = {name: self._schedule.replica_batch_size * self._rows_per_document[name] for name in groups}
        static_sizes = batch_sizes if self._schedule.has_full_batches else {}
        groups_by_size = {batch_sizes[name]: group for name, group in groups.items()}  # These share their row ranges.
        row_ranges = {size: _compute_row_ranges(group, size) for size, group in groups_by_size.items()}
        value_ranges = {}
        for name, group in groups.items():
            starts, stops, _ = row_ranges[batch_sizes[name]]
            shapes = tf.concat([stops - starts, sequence_lengths[name][:, None]], 1)
            value_ranges[name] = (tf.gather(group.row_splits, starts), tf.gather(group.row_splits, stops), shapes)

        # Every op in here runs once for each batch, so as much as possible is computed above for the whole chunk.
        def make_batch(row_range: dict[int, Any], value_range: dict[str, Any]) -> Any:
            start, stop, _ = row_range[batch_sizes[INPUT_GROUP]]
            row_count = static_sizes.get(INPUT_GROUP)
            tensors = {name: _slice_rows(tensor, start, stop, row_count) for name, tensor in per_row.items()}
            for name, (value_start, value_stop, shape) in value_range.items():
                start, _, splits_stop = row_range[batch_sizes[name]]
                row_splits, values, pad_values = groups[name]
                values = {key: tf.strided_slice(vector, value_start, value_stop) for key, vector in values.items()}
                rows = FlatRows(tf.strided_slice(row_splits, start, splits_stop) - value_start, values, pad_values)
                static_shape = [static_sizes.get(name), self._sequence_lengths.get(name)]
                tensors |= _set_shapes(rows.to_padded(shape), static_shape)
            return self._converter.make_element(tensors)

        return tf.data.Dataset.from_tensor_slices((row_ranges, value_ranges)).map(make_batch)


def _compute_row_ranges(group: FlatRows, batch_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each batch's start row, stop row, and stop index in `group.row_splits`, with shape [batches, 1]."""
    row_count = tf.size(group.row_splits) - 1
    starts = tf.range(0, row_count, batch_size)[:, None]
    stops = tf.minimum(starts + batch_size, row_count)
    return starts, stops, stops + 1


def _slice_rows(tensor: Any, start: Tensor, stop: Tensor, static_row_count: int | None) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        rows = tensor[start[0] : stop[0]]
        rows.row_splits.set_shape([static_row_count and static_row_count + 1])
    else:
        rows = tf.strided_slice(tensor, start, stop)
        rows.set_shape([static_row_count, *tensor.shape[1:]])
    return rows


def _set_shapes(tensors: dict[str, Tensor], shape: list[int | None]) -> dict[str, Tensor]:
    for tensor in tensors.values():
        tensor.set_shape(shape)
    return tensors
