"""Maps a range of positions in a dataset's epoch to its documents.

An epoch is a sequence of shuffle windows. The blocks of a window and the order of its records depend only on the seed
and the epoch, and the block index gives the size of each window. A position can therefore be located arithmetically,
so resuming, sharding among workers and mixing datasets all reduce to reading from a position.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.reader import ShardBlockReader
from tfpipe.pipeline.sizes import Sizes
from tfpipe.storage.shards import BYTES_COLUMN, RECORDS_COLUMN

PARALLEL_OPTIONS = {"num_parallel_calls": 2, "deterministic": True}


class EpochRange(NamedTuple):
    """Positions `start` to `stop` of one dataset's epoch. All are int64 tensors, so all datasets share one graph."""

    dataset_index: Tensor
    epoch: Tensor
    start: Tensor
    stop: Tensor


class EpochOrder:
    def __init__(
        self,
        reader: ShardBlockReader,
        indexes: Sequence[IntArray],
        fractions: Sequence[float],
        sizes: Sizes,
        *,
        shuffle: bool,
        seed: int,
    ) -> None:
        """Computes the window shape of each dataset, dividing `sizes.window_bytes` among them by `fractions`.

        `indexes` are the block indexes of `reader`, possibly with merged blocks and additional columns.
        """
        self.sizes, self.shuffle, self._reader, self._seed = sizes, shuffle, reader, seed % 2**63
        # A mixture reads its datasets in parallel instead.
        self.parallel_options = PARALLEL_OPTIONS if len(indexes) == 1 else {}
        record_bytes = [index[:, BYTES_COLUMN].sum() // index[:, RECORDS_COLUMN].sum() for index in indexes]
        self.record_bytes = int(np.dot(record_bytes, fractions)) + 1
        shapes = [
            self._compute_window_shape(index, fraction) for index, fraction in zip(indexes, fractions, strict=True)
        ]
        bounds = compute_offsets(np.array([len(index) for index in indexes]))
        self._dataset_layouts = tf.constant(np.column_stack([bounds[:-1], np.diff(bounds), shapes]))
        self._index = tf.constant(np.pad(np.concatenate(indexes), ((0, 1), (0, 0))))  # The last block is empty.

    def _compute_window_shape(self, index: IntArray, fraction: float) -> tuple[int, int]:
        """Returns a dataset's number of windows, and the number of blocks in each."""
        mean_block_bytes = index[:, BYTES_COLUMN].mean()
        max_blocks = int(np.clip(fraction * self.sizes.window_bytes // mean_block_bytes, 2, self.sizes.window_blocks))
        window_count = -(-len(index) // max_blocks)
        return window_count, -(-len(index) // window_count)

    def make_permutation(self, size: Tensor, epoch: Tensor, stream: Tensor, dataset_index: Tensor = 0) -> Tensor:
        """Returns a permutation of `range(size)` that depends on the seed, `dataset_index`, `epoch` and `stream`."""
        seed = tf.stack([self._compute_dataset_seed(dataset_index), epoch * 2**32 + stream])
        return tf.random.experimental.stateless_shuffle(tf.range(size), seed, alg="philox")

    def compute_epoch_seed(self, epoch_range: EpochRange) -> Tensor:
        """Returns the seed for random targets such as masking. Without shuffling, it is the same in all epochs."""
        epoch = epoch_range.epoch * int(self.shuffle)
        seed = tf.stack([self._compute_dataset_seed(epoch_range.dataset_index), -1 - epoch])
        return tf.random.stateless_uniform([], seed, 0, 2**62, tf.int64, alg="philox")

    def shuffle_window(self, records: Tensor, epoch_range: EpochRange, window_index: Tensor) -> Tensor:
        if not self.shuffle:
            return records
        size = tf.size(records, tf.int64)
        permutation = self.make_permutation(size, epoch_range.epoch, window_index, epoch_range.dataset_index)
        return tf.gather(records, permutation)

    def read_windows(
        self, epoch_range: EpochRange, count_positions: Callable[[Tensor], Tensor], make_window: Callable[..., Any]
    ) -> tuple[Dataset, Tensor]:
        """Returns the windows that overlap `epoch_range`, and the position at which the first one starts.

        `count_positions(blocks)` returns the number of positions in each block. Each element of the result is
        `make_window(records, blocks, window_index)`.
        """
        blocks = self._assign_blocks_to_windows(epoch_range)
        sizes = tf.reduce_sum(count_positions(blocks), axis=1)
        ends = tf.cumsum(sizes)
        window_indices = tf.where(tf.maximum(ends - sizes, epoch_range.start) < tf.minimum(ends, epoch_range.stop))[
            :, 0
        ]

        def read_window(window_index: Tensor, window_blocks: Tensor) -> Any:
            window_blocks = tf.gather(window_blocks, tf.where(window_blocks[:, RECORDS_COLUMN] > 0)[:, 0])
            return make_window(self._reader.read(window_blocks, epoch_range.dataset_index), window_blocks, window_index)

        windows = tf.data.Dataset.from_tensor_slices((window_indices, tf.gather(blocks, window_indices)))
        windows = windows.map(read_window, **self.parallel_options)
        return windows, tf.reduce_sum(tf.where(ends > epoch_range.start, 0 * sizes, sizes))

    def _assign_blocks_to_windows(self, epoch_range: EpochRange) -> Tensor:
        """Returns the index rows of each window's blocks, with shape [windows, blocks per window, columns]."""
        first_block, block_count, window_count, window_size = tf.unstack(
            tf.gather(self._dataset_layouts, epoch_range.dataset_index)
        )
        if self.shuffle:
            # Stratified sampling: a window has one block from each range of the split, so sorted data is mixed too.
            seed = tf.stack([-1 - self._compute_dataset_seed(epoch_range.dataset_index), epoch_range.epoch])
            keys = tf.random.stateless_uniform(
                tf.stack([window_size, window_count]), seed, dtype=tf.float64, alg="philox"
            )
            block_indices = (
                tf.cast(tf.argsort(keys, stable=True), tf.int64) + window_count * tf.range(window_size)[:, None]
            )
            block_indices = tf.transpose(block_indices)
        else:
            block_indices = tf.reshape(tf.range(window_count * window_size), [window_count, window_size])
        empty_block = self._index.shape[0] - 1
        return tf.gather(self._index, tf.where(block_indices < block_count, first_block + block_indices, empty_block))

    def _compute_dataset_seed(self, dataset_index: Tensor) -> Tensor:
        return tf.bitwise.bitwise_xor(np.int64(self._seed), tf.cast(dataset_index, tf.int64) * 2**40)


# Takes the block index and the row count of each dataset.
EpochOrderFactory = Callable[[Sequence[IntArray], IntArray], EpochOrder]


def get_leading_dimension(element: Any) -> Tensor:
    """Returns the first dimension of a tensor, or of a structure of tensors."""
    return tf.shape(tf.nest.flatten(element)[0], tf.int64)[0]


def copy_tensors(element: Any) -> Any:
    """Returns a deep copy. `rebatch` logs an error whenever it concatenates a slice that shares a tensor's buffer."""
    return tf.nest.map_structure(lambda tensor: tf.raw_ops.DeepCopy(x=tensor), element)


def trim_to_range(elements: Dataset, offset: Tensor, start: Tensor, stop: Tensor) -> Dataset:
    """Returns positions `start` to `stop` of `elements`, which are dicts of tensors that begin at `offset`."""

    def trim_element(position: Tensor, element: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        first, end = tf.maximum(start - position, 0), tf.maximum(stop - position, 0)
        trimmed = {name: tensor[first:end] for name, tensor in element.items()}
        size = get_leading_dimension(element)
        is_trimmed = get_leading_dimension(trimmed) < size
        return position + size, tf.cond(is_trimmed, lambda: copy_tensors(trimmed), lambda: element)

    return elements.scan(offset, trim_element)


def append_padding(elements: Dataset, count: Tensor, values: dict[str, int] | None = None) -> Dataset:
    """Appends `count` positions. Each tensor is filled with its entry in `values`, or else with 0 or ""."""
    padding = {}
    for name, spec in elements.element_spec.items():
        padding[name] = tf.zeros([count, *spec.shape[1:]], spec.dtype)
        if values and name in values:
            padding[name] += values[name]
    return elements.concatenate(tf.data.Dataset.from_tensors(padding))
