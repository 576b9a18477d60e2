"""`stream_fn`, which reads one long token sequence as parallel streams for stateful models."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
import xxhash
from numpy.typing import ArrayLike

from tfpipe import io
from tfpipe.core.errors import Error, check_integer
from tfpipe.core.kernels import IdArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.dataset_spec import DatasetSpec, register_dataset_spec
from tfpipe.pipeline.execution import apply_options, pin_to_iterator_device
from tfpipe.pipeline.order import copy_tensors
from tfpipe.pipeline.reader import ShardBlockReader, parse_records
from tfpipe.pipeline.schedule import MAX_EPOCHS
from tfpipe.pipeline.sizes import DEFAULT_SIZES, Sizes
from tfpipe.storage import schema
from tfpipe.storage.dataset import StoredDataset, join_splits
from tfpipe.storage.decoding import decode_field
from tfpipe.storage.shards import RECORDS_COLUMN, TOKENS_COLUMN, coarsen_index
from tfpipe.targets.base import RowLayout
from tfpipe.targets.edits import strip_special_tokens
from tfpipe.targets.padding import flatten_group
from tfpipe.targets.planning import make_layout
from tfpipe.targets.rows import SequenceGroup, TokenSequence, to_ragged_tensor
from tfpipe.targets.special_tokens import check_special_tokens


@tf.autograph.experimental.do_not_convert
def stream_fn(
    source: io.PathLike | StoredDataset | ArrayLike,
    split: str | Sequence[str] = "train",
    *,
    batch_size: int,
    num_steps: int,
    epochs: int | None = 1,
    start_step: int = 0,
    sizes: Sizes = DEFAULT_SIZES,
) -> tf.data.Dataset:
    """Reads one long token sequence as parallel streams, for stateful language models.

    The sequence is split into `batch_size` contiguous ranges of equal length, so row i of a batch continues row i of
    the previous batch. A remainder that does not fill a batch is dropped.

    Args:
        source: The path of a dataset, the result of `load`, or a 1-D array of ids. A dataset is read in stored order,
            with END after each document.
        split: The name of the split to read, if `source` is a dataset.
        batch_size: The number of parallel streams.
        num_steps: The sequence length of a batch.
        epochs: The number of epochs, or None to repeat indefinitely.
        start_step: The number of batches to skip, in order to resume a run.
        sizes: The buffer sizes for reading. They affect only speed and memory use.

    Returns:
        A dataset of `(x, y)` tuples, both int32 with shape `[batch_size, num_steps]`. Each id in `y` is the one that
        follows the corresponding id in `x`.

    Raises:
        Error: An integer argument is out of range; `source` is neither a valid dataset nor a 1-D array of ids; the
            split is missing, or has several texts or a sample weight per document; or there are fewer than
            `batch_size * num_steps + 1` ids.
        StorageError: The filesystem fails while the dataset is opened.
    """
    check_integer("batch_size", batch_size, 1)
    check_integer("num_steps", num_steps, 1)
    if epochs is not None:
        check_integer("epochs", epochs, 1)
    check_integer("start_step", start_step, 0)
    split = join_splits(split)
    if isinstance(source, str | os.PathLike | StoredDataset):
        stream = _open_token_stream(StoredDataset.open(source), split, sizes)
    else:
        stream = _ArrayTokenStream.from_array(source)
    steps_per_epoch = (stream.token_count - 1) // (batch_size * num_steps)
    if steps_per_epoch < 1:
        raise Error(
            f"The text has {stream.token_count:,} ids, and one batch of {batch_size} x {num_steps} needs "
            f"{batch_size * num_steps + 1:,}. Lower batch_size or num_steps."
        )
    chunk_columns = max(1, sizes.chunk_slots // (batch_size * num_steps)) * num_steps
    read_columns = stream.make_column_reader(batch_size, steps_per_epoch * num_steps, chunk_columns)
    config = {
        "folders": [stream.fingerprint],
        "split": split,
        "batch_size": int(batch_size),
        "num_steps": int(num_steps),
    }

    def split_into_steps(*pair: Tensor) -> tuple[Tensor, ...]:
        return tuple(tf.transpose(tf.reshape(ids, [batch_size, -1, num_steps]), [1, 0, 2]) for ids in pair)

    @tf.autograph.experimental.do_not_convert
    def make_dataset(*, start_step: int, epochs: int | None) -> Dataset:
        first_epoch, steps_skipped = divmod(start_step, steps_per_epoch)

        def read_epoch(epoch: Tensor) -> Dataset:
            return read_columns(tf.cast(epoch == first_epoch, tf.int64) * (steps_skipped * num_steps))

        chunks = tf.data.Dataset.range(first_epoch, epochs or MAX_EPOCHS).flat_map(read_epoch)
        batches = chunks.map(split_into_steps).prefetch(1).unbatch()
        if not stream.may_be_cached:  # Each block that is read starts an iterator.
            batches = pin_to_iterator_device(batches)
        cardinality = epochs and max(0, epochs * steps_per_epoch - start_step)
        return register_dataset_spec(apply_options(batches, cardinality), DatasetSpec(config, start_step, make_dataset))

    return make_dataset(start_step=int(start_step), epochs=epochs)


def _open_token_stream(dataset: StoredDataset, split: str, sizes: Sizes) -> _ArrayTokenStream | _StoredTokenStream:
    """Returns the token stream of `split`, in memory if it has at most `sizes.stream_held_ids` ids."""
    if sum(field.is_text for field in dataset.get_fields(split)) > 1:
        raise Error(f"stream_fn reads one text field, but the documents of {dataset.name} have several. Use input_fn.")
    if any(field.scales_weights for field in dataset.get_fields(split)):
        raise Error(
            f"{dataset.name} stores a sample weight for each document, which stream_fn cannot apply: its batches have "
            "no weights. Use input_fn with pack=True, or build the dataset without weights."
        )
    check_special_tokens(dataset, "stream_fn", ["end"])
    layout = make_layout([dataset], truncate=False)
    metadata = dataset.get_split(split)
    if not 0 < metadata.document_count + metadata.token_count <= sizes.stream_held_ids:
        return _StoredTokenStream(dataset, split, layout, sizes)

    def decode_with_end(records: Strings) -> IdArray:  # Several times faster than TensorFlow's reader and parser.
        texts = _decode_without_end(records, layout)
        return np.insert(texts.values.astype(np.int32), texts.row_splits[1:], layout.template.end_id)

    ids = np.concatenate(list(dataset.map_records(split, decode_with_end)))
    return _ArrayTokenStream(ids, dataset.manifest.fingerprint)


def _strip_end(texts: Any, layout: RowLayout) -> Any:
    """Removes a trailing END from each of `texts`, since the stream appends one."""
    end_id = layout.template.end_id
    return strip_special_tokens(texts, None, end_id, layout.whitespace_ids) if end_id in layout.allowed_ids else texts


def _decode_without_end(records: Strings, layout: RowLayout) -> Ragged:
    texts = decode_field(records, schema.TOKENS)[0]
    if layout.template.end_id not in layout.allowed_ids:
        return texts
    with tf.init_scope():
        stripped = _strip_end(to_ragged_tensor(texts), layout)
        return Ragged(stripped.values.numpy(), stripped.row_splits.numpy())


class _ArrayTokenStream:
    may_be_cached = True

    def __init__(self, ids: IdArray, fingerprint: str) -> None:
        self._ids, self.token_count, self.fingerprint = ids, len(ids), fingerprint

    @classmethod
    def from_array(cls, source: Any) -> Self:
        ids = np.asarray(source)
        if ids.ndim != 1 or (len(ids) and (ids.dtype.kind not in "iu" or not 0 <= ids.min() <= ids.max() < 2**31)):
            raise Error(f"source must be a dataset or a 1-D array of ids; got {ids.dtype} of shape {list(ids.shape)}.")
        ids = ids.astype(np.int32)
        return cls(ids, xxhash.xxh3_128_hexdigest(ids.data))

    def make_column_reader(self, row_count: int, row_length: int, chunk_columns: int) -> Callable[[Tensor], Dataset]:
        """Returns a function from a start column to a dataset of `(x, y)` chunks with `chunk_columns` columns.

        Row i starts at index `i * row_length` of the stream.
        """
        ids = tf.constant(np.lib.stride_tricks.sliding_window_view(self._ids, row_length + 1)[::row_length][:row_count])

        def read_chunk(column: Tensor) -> tuple[Tensor, Tensor]:
            stop = tf.minimum(column + chunk_columns, row_length)
            return ids[:, column:stop], ids[:, column + 1 : stop + 1]

        return lambda start: tf.data.Dataset.range(start, row_length, chunk_columns).map(read_chunk)


class _StoredTokenStream:
    """A token stream in which each row reads its blocks from the shards.

    A block that is longer than a row, such as one very long document, is cached once and shared by all rows.
    """

    def __init__(self, dataset: StoredDataset, split: str, layout: RowLayout, sizes: Sizes) -> None:
        self._reader = ShardBlockReader([dataset], split)
        self._layout, self._sizes = layout, sizes
        self._end_id = layout.template.end_id
        self._blocks = coarsen_index(self._reader.indexes[0], sizes.stream_block_bytes)
        self._block_sizes = self._blocks[:, RECORDS_COLUMN] + self._blocks[:, TOKENS_COLUMN]
        if self._end_id in layout.allowed_ids and len(self._blocks):  # The index counts the ENDs that are stripped.
            lengths = dataset.map_records(split, lambda records: _decode_without_end(records, layout).lengths + 1)
            document_offsets = compute_offsets(np.concatenate(list(lengths)))
            self._block_sizes = np.diff(document_offsets[compute_offsets(self._blocks[:, RECORDS_COLUMN])])
        self.token_count, self.fingerprint = int(self._block_sizes.sum()), dataset.manifest.fingerprint
        self.may_be_cached = self._block_sizes.max() > 4 * sizes.stream_block_bytes

    def make_column_reader(self, row_count: int, row_length: int, chunk_columns: int) -> Callable[[Tensor], Dataset]:
        is_cached = self._block_sizes > max(row_length, self._sizes.stream_block_bytes)
        with tf.init_scope():
            cached_ids = tf.concat([tf.zeros([0], tf.int32), *map(self._read_large_block, self._blocks[is_cached])], 0)
        cache_offsets = tf.constant(np.where(is_cached, compute_offsets(is_cached * (self._block_sizes + 1))[:-1], -1))
        blocks, block_starts = tf.constant(self._blocks), compute_offsets(self._block_sizes)
        # A segment is the unit that a row reads at once: an uncached block, or a slice of a cached one.
        segment_length = self._sizes.stream_block_bytes
        split_points = [
            np.arange(block_starts[i], block_starts[i + 1], segment_length) for i in np.flatnonzero(is_cached)
        ]
        starts = np.unique(np.concatenate([block_starts, *split_points]))
        segment_blocks = tf.constant(np.searchsorted(block_starts, starts, "right") - 1)
        segment_starts, block_offsets = tf.constant(starts), tf.constant(block_starts)

        def read_row(first: Tensor, stop: Tensor) -> Dataset:
            """Returns positions `first` to `stop` as `(x, y)` chunks. Position i has x = id i - 1 and y = id i."""

            def read_segment(segment: Tensor) -> tuple[Tensor, Tensor]:
                block = segment_blocks[segment]
                low = tf.maximum(segment_starts[segment], first) - block_offsets[block]
                high = tf.minimum(segment_starts[segment + 1], stop) - block_offsets[block]
                cache_offset = cache_offsets[block]
                ids = tf.cond(
                    cache_offset < 0,
                    lambda: self._read_block(blocks[block])[low : high + 1],
                    lambda: cached_ids[cache_offset + low : cache_offset + high + 1],
                )
                return copy_tensors((ids[:-1], ids[1:]))

            low, high = tf.unstack(tf.searchsorted(segment_starts, [first, stop - 1], "right", tf.int64))
            return tf.data.Dataset.range(low - 1, high).map(read_segment).rebatch(chunk_columns)

        def read_columns(start: Tensor) -> Dataset:
            return (
                tf.data.Dataset.range(1, 1 + row_count * row_length, row_length)
                .interleave(lambda first: read_row(first + start, first + row_length), row_count, **parallel_options)
                .batch(row_count)
            )

        parallel_options = {"num_parallel_calls": min(2, row_count), "deterministic": True}
        return read_columns

    def _read_block(self, block: Tensor) -> Tensor:
        """Returns a block's ids after the preceding END: [[7, 8], [9]] gives [END, 7, 8, END, 9, END]."""
        sequence = TokenSequence(self._parse_block(block), prefix=(self._end_id,))
        ids = flatten_group(SequenceGroup(sequence.lengths, {"ids": sequence})).values["ids"]
        return tf.concat([ids, [self._end_id]], 0)

    def _read_large_block(self, block: IntArray) -> Tensor:
        """Returns the same ids as `_read_block` with fewer copies. It requires eager execution."""
        texts = self._parse_block(tf.constant(block))
        return np.insert(np.asarray(memoryview(texts.values)), texts.row_splits.numpy(), self._end_id)

    def _parse_block(self, block: Tensor) -> Any:
        return _strip_end(parse_records(self._reader.read(block[None]), [schema.TOKENS])[schema.TOKENS], self._layout)
