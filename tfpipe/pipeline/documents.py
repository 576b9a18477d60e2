"""The `RowSource` for unpacked batches, in which each row is one serialized document."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfpipe.core.kernels import IntArray
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.mixture import SOURCE
from tfpipe.pipeline.order import EpochOrderFactory, EpochRange, trim_to_range
from tfpipe.storage.shards import RECORDS_COLUMN

RECORD, EPOCH_SEED, EPOCH = "record", "epoch_seed", "epoch"


class DocumentRowSource:
    def __init__(self, indexes: Sequence[IntArray], make_order: EpochOrderFactory, *, include_epoch: bool) -> None:
        self._include_epoch = include_epoch
        self.row_counts = np.array([index[:, RECORDS_COLUMN].sum() for index in indexes])
        self.order = make_order(indexes, self.row_counts)
        self.row_bytes = self.order.record_bytes

    def read(self, epoch_range: EpochRange) -> Dataset:
        def make_window(records: Tensor, _: Tensor, window_index: Tensor) -> dict[str, Tensor]:
            documents = {
                RECORD: self.order.shuffle_window(records, epoch_range, window_index),
                SOURCE: tf.fill([tf.size(records)], tf.cast(epoch_range.dataset_index, tf.int32)),
                EPOCH_SEED: tf.fill([tf.size(records)], self.order.compute_epoch_seed(epoch_range)),
            }
            if self._include_epoch:
                documents[EPOCH] = tf.fill([tf.size(records)], epoch_range.epoch * int(self.order.shuffle))
            return documents

        windows, offset = self.order.read_windows(epoch_range, lambda blocks: blocks[..., RECORDS_COLUMN], make_window)
        return trim_to_range(windows, offset, epoch_range.start, epoch_range.stop)
