"""Length bucketing, which batches documents of similar length together.

An epoch is split into pools of whole batches. Each pool is sorted by length, and then its batches are shuffled. The
number of batches is unchanged, and a resumed run only has to read from the start of its pool.
"""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import tensorflow as tf

from tfpipe.core.kernels import IdArray, IntArray
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.documents import RECORD
from tfpipe.pipeline.mixture import DatasetMixture
from tfpipe.pipeline.reader import parse_row_lengths
from tfpipe.pipeline.schedule import BatchSchedule
from tfpipe.targets.feature_converter import FeatureConverter

_MAX_PADDING_FRACTION = 0.06  # The padding that bucket lengths may add, as a fraction of the real tokens.


class LengthBucketer:
    def __init__(
        self,
        mixture: DatasetMixture,
        converter: FeatureConverter,
        schedule: BatchSchedule,
        token_counts: Mapping[str, IntArray],
        document_counts: IntArray,
    ) -> None:
        """`document_counts[i]` documents have `token_counts[field][i]` tokens in each text field."""
        self._mixture, self._converter, self._schedule = mixture, converter, schedule
        order = mixture.order
        pool_documents = min(order.sizes.pool_documents, order.sizes.window_bytes // order.record_bytes)
        self._pool_batches = max(2, pool_documents // schedule.batch_size)
        self._bucket_lengths = {
            group_name: choose_bucket_lengths(
                np.clip(lengths, 1, converter.layout.length_limits.get(group_name)), document_counts
            )
            for group_name, lengths in converter.compute_lengths(token_counts).items()
        }

    def round_up_length(self, group_name: str, lengths: Tensor) -> Tensor:
        """Returns the smallest bucket length that holds each of `lengths`, or else the largest."""
        bucket_lengths = self._bucket_lengths[group_name]
        return tf.gather(bucket_lengths, tf.searchsorted(bucket_lengths[:-1], lengths))

    def read(self, epoch: Tensor, steps_skipped: Tensor) -> Dataset:
        """Returns the pools of `epoch` in bucketed order, without its first `steps_skipped` batches."""
        batch_size, first_pool = self._schedule.batch_size, steps_skipped // self._pool_batches
        pool_size = self._pool_batches * batch_size

        def reorder_pool(pool_index: Tensor, documents: dict[str, Tensor]) -> dict[str, Tensor]:
            rows_skipped = tf.maximum(steps_skipped - pool_index * self._pool_batches, 0) * batch_size
            indices = self._compute_pool_order(documents[RECORD], epoch, pool_index)[rows_skipped:]
            return {name: tf.gather(vector, indices) for name, vector in documents.items()}

        documents = self._mixture.read(epoch, first_pool * pool_size, self._schedule.row_count)
        return documents.rebatch(pool_size).enumerate(first_pool).map(reorder_pool).prefetch(1)

    def _compute_pool_order(self, records: Tensor, epoch: Tensor, pool_index: Tensor) -> Tensor:
        """Returns the indices that sort `records` by length, with the full batches shuffled if the order is."""
        order, batch_size, record_count = self._mixture.order, self._schedule.batch_size, tf.size(records, tf.int64)
        chunks = tf.data.Dataset.from_tensors(records).rebatch(max(1, order.sizes.chunk_bytes // order.record_bytes))
        by_length = tf.argsort(
            chunks.map(self._parse_max_lengths).rebatch(record_count).get_single_element(), stable=True
        )
        if not order.shuffle:
            return by_length
        # The partial batch must be last. It gets the longest documents, where fewer rows save the most padding.
        full_batch_count = record_count // batch_size
        batches = tf.reshape(by_length[: full_batch_count * batch_size], [-1, batch_size])
        batches = tf.gather(batches, order.make_permutation(full_batch_count, epoch, 2**31 + pool_index))
        return tf.concat([tf.reshape(batches, [-1]), by_length[full_batch_count * batch_size :]], 0)

    def _parse_max_lengths(self, records: Tensor) -> Tensor:
        """Returns the length of each record's longest sequence group."""
        return reduce(tf.maximum, parse_row_lengths(records, self._converter).values())


def choose_bucket_lengths(lengths: IntArray, counts: IntArray) -> IdArray:
    """Returns few bucket lengths within `_MAX_PADDING_FRACTION`, since XLA compiles once for each.

    `counts[i]` documents have the length `lengths[i]`. The candidates are 2% apart, and are merged greedily.
    """
    candidates = np.ceil(1.02 ** np.arange(np.log(lengths.max()) / np.log(1.02) + 2))
    bucket_lengths = np.unique(np.minimum(candidates, lengths.max())).astype(np.int32)
    bucket_sizes = np.bincount(np.searchsorted(bucket_lengths, lengths), counts, len(bucket_lengths))
    padding_budget = (1 + _MAX_PADDING_FRACTION) * (lengths * counts).sum() - (bucket_lengths * bucket_sizes).sum()
    while len(bucket_lengths) > 1:
        costs = bucket_sizes[:-1] * np.diff(bucket_lengths)  # Padding added by merging a bucket into the next.
        cheapest = int(costs.argmin())
        if (padding_budget := padding_budget - costs[cheapest]) < 0:
            break
        bucket_sizes[cheapest + 1] += bucket_sizes[cheapest]
        bucket_lengths, bucket_sizes = np.delete(bucket_lengths, cheapest), np.delete(bucket_sizes, cheapest)
    return bucket_lengths
