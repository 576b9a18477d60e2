"""Sequence packing, which fills each row with consecutive documents.

Documents are concatenated into flat token vectors, which are reshaped into rows. Each token has a value in each
column, and a position in its document, which counts from 1 and is 0 for padding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.errors import Error
from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.mixture import SOURCE, DatasetMixture
from tfpipe.pipeline.order import (
    PARALLEL_OPTIONS,
    EpochOrderFactory,
    EpochRange,
    append_padding,
    copy_tensors,
    trim_to_range,
)
from tfpipe.pipeline.reader import parse_records
from tfpipe.pipeline.schedule import BatchSchedule
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.shards import RECORDS_COLUMN, TOKENS_COLUMN
from tfpipe.targets.base import RANDOM_KEY, WEIGHT_SCALE
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.lengths import read_document_lengths
from tfpipe.targets.padding import FlatRows, flatten_group
from tfpipe.targets.rows import INPUT_GROUP, make_ranges

PACKED_TOKEN_BYTES = 16  # An input, a target, a weight and a position.
_TOKEN_POSITION = "token_position"


def check_packing_options(converter: FeatureConverter, bucket: bool) -> None:
    target, has_keywords = converter.target, "key_words" in converter.selection.features
    reasons = {
        "needs num_steps, the sequence length of the packed rows": not converter.fixed_lengths,
        f"puts several documents in a row, so a row has no single target={target.name!r}": target.packing is None,
        "puts several documents in a row, so a row has no keywords. Pass keyword_format=None": has_keywords,
        "puts several documents in a row, so it has no numeric or categorical feature. See features=": (
            converter.input_fields
        ),
        "leaves no padding for bucket=True to save": bucket,
        "continues long documents in the next row, so there is nothing to truncate": (
            converter.truncate and target.packing == "continued"
        ),
    }
    for reason, applies in reasons.items():
        if applies:
            raise Error(f"pack=True {reason}.")


class ConcatenatingPacker:
    """A `RowSource` that continues documents in the next row, so only a dataset's last row has padding."""

    def __init__(
        self,
        datasets: Sequence[StoredDataset],
        split: str,
        indexes: Sequence[IntArray],
        make_order: EpochOrderFactory,
        converter: FeatureConverter,
    ) -> None:
        self._converter = converter.with_length_limits({})
        self._sequence_length = converter.layout.length_limits[INPUT_GROUP]
        indexes = [
            self._append_token_counts(index, dataset, split) for index, dataset in zip(indexes, datasets, strict=True)
        ]
        self._token_counts = np.array([index[:, -1].sum() for index in indexes])
        self.row_counts = -(-self._token_counts // self._sequence_length)
        self.row_bytes = PACKED_TOKEN_BYTES * self._sequence_length
        self.order = make_order(indexes, self.row_counts)

    def _append_token_counts(self, index: IntArray, dataset: StoredDataset, split: str) -> IntArray:
        """Returns `index` with a last column that holds each block's token count, including special tokens."""
        stored_texts = {field for field in dataset.get_fields(split) if field.is_text}
        if stored_texts == set(self._converter.text_fields) and self._converter.uses_stored_lengths:
            special_token_count = self._converter.special_token_counts[INPUT_GROUP]
            token_counts = index[:, TOKENS_COLUMN] + special_token_count * index[:, RECORDS_COLUMN]
        else:  # The index counts tokens that these rows omit.
            text_lengths = read_document_lengths(dataset, split, self._converter)
            lengths = self._converter.compute_lengths(text_lengths)[INPUT_GROUP]
            token_counts = np.add.reduceat(lengths, compute_offsets(index[:, RECORDS_COLUMN])[:-1])
        return np.column_stack([index, token_counts])

    def read(self, epoch_range: EpochRange) -> Dataset:
        order, sequence_length = self.order, self._sequence_length
        start, stop = epoch_range.start * sequence_length, epoch_range.stop * sequence_length
        epoch_seed = order.compute_epoch_seed(epoch_range)
        chunk_records = max(1, order.sizes.chunk_bytes // 4 // order.record_bytes)
        windows, offset = order.read_windows(
            epoch_range._replace(start=start, stop=stop),
            lambda blocks: blocks[..., -1],
            lambda records, _, window_index: order.shuffle_window(records, epoch_range, window_index),
        )
        chunks = windows.flat_map(lambda records: tf.data.Dataset.from_tensors(records).rebatch(chunk_records))
        tokens = chunks.map(
            lambda records: concatenate_documents(records, epoch_seed, self._converter).values, **order.parallel_options
        )
        padding_count = tf.maximum(
            stop - tf.maximum(start, tf.gather(self._token_counts, epoch_range.dataset_index)), 0
        )
        tokens = trim_to_range(tokens, offset, start, stop)
        tokens = append_padding(tokens, padding_count, _get_padding_values(self._converter))
        tokens = tokens.rebatch(max(1, order.sizes.chunk_slots // sequence_length) * sequence_length)
        return tokens.map(
            lambda vectors: reshape_to_rows(copy_tensors(vectors), sequence_length, epoch_range.dataset_index)
        )


def concatenate_documents(records: Tensor, epoch_seed: Tensor, converter: FeatureConverter) -> FlatRows:
    """Parses `records` and returns their concatenated tokens, with one unpadded row for each document."""
    rows = converter.make_rows(parse_records(records, converter.fields, epoch_seed))
    group = rows.groups[INPUT_GROUP]
    row_splits, values, pad_values = flatten_group(group)
    counters = {_TOKEN_POSITION: make_ranges(tf.ones_like(group.lengths), group.lengths).values}
    if RANDOM_KEY in rows.per_row:  # One key for each token, since a long document starts several rows.
        counters[RANDOM_KEY] = make_ranges(rows.per_row[RANDOM_KEY], group.lengths).values
    if WEIGHT_SCALE in rows.per_row:
        values[WEIGHT_SCALE] = tf.repeat(rows.per_row[WEIGHT_SCALE], group.lengths)
        pad_values[WEIGHT_SCALE] = tf.constant(0.0)
    return FlatRows(row_splits, values | counters, pad_values | dict.fromkeys(counters, tf.constant(0)))


def reshape_to_rows(tokens: dict[str, Tensor], sequence_length: int, dataset_index: Tensor) -> dict[str, Tensor]:
    rows = {name: tf.reshape(tensor, [-1, sequence_length]) for name, tensor in tokens.items()}
    if RANDOM_KEY in rows:
        rows[RANDOM_KEY] = rows[RANDOM_KEY][:, 0]
    return rows | {SOURCE: tf.fill(tf.shape(rows[_TOKEN_POSITION])[:1], tf.cast(dataset_index, tf.int32))}


def make_packed_batches(mixture: DatasetMixture, schedule: BatchSchedule, converter: FeatureConverter) -> Dataset:
    sequence_length = converter.layout.length_limits[INPUT_GROUP]
    chunk_rows = (
        max(1, mixture.order.sizes.chunk_slots // (schedule.batch_size * sequence_length)) * schedule.batch_size
    )

    def read_epoch(epoch: Tensor, steps_skipped: Tensor) -> Dataset:
        rows = mixture.read(epoch, steps_skipped * schedule.batch_size, schedule.row_count)
        if schedule.padding_row_count:
            rows = append_padding(rows, schedule.padding_row_count, _get_padding_values(converter) | {SOURCE: -1})
        return rows.rebatch(chunk_rows)

    def convert_chunk(tensors: dict[str, Tensor]) -> Any:
        tensors = {name: schedule.select_local_rows(tensor) for name, tensor in tensors.items()}
        return converter.make_element(tensors | _compute_segment_features(tensors[_TOKEN_POSITION], sequence_length))

    chunks = schedule.chain_epochs(read_epoch).map(convert_chunk, **PARALLEL_OPTIONS)
    return schedule.finalize_dataset(schedule.split_into_batches(chunks))


def _get_padding_values(converter: FeatureConverter) -> dict[str, int]:
    return dict.fromkeys(("input_data", "target"), converter.layout.template.pad_id)


def _compute_segment_features(token_positions: Tensor, sequence_length: int) -> dict[str, Tensor]:
    """Returns each token's segment id within its row, from 1, and its position within that segment, from 0.

    token_positions=[[4, 5, 1, 2, 0]] gives document_ids [[1, 1, 2, 2, 0]] and positions [[0, 1, 0, 1, 0]].
    """
    mask = tf.minimum(token_positions, 1)
    token_positions = tf.minimum(token_positions, tf.range(1, sequence_length + 1))
    document_ids = mask * tf.cumsum(tf.cast(token_positions == 1, tf.int32), axis=1)
    return {"document_ids": document_ids, "positions": token_positions - mask}
