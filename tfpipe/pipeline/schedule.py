"""Computes the range of each epoch that a worker reads, from the batch size, the epoch count and the start step."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.errors import Error, check_integer
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.pipeline.execution import apply_options, pin_to_iterator_device

MAX_EPOCHS = 2**31
_SHORT_EPOCH_ROWS = 1 << 22  # A longer epoch amortizes its startup time, and may have large constants.


@dataclass(frozen=True, kw_only=True)
class BatchSchedule:
    """The sequence of global batches. Every worker iterates over all of them, and takes its slice of each."""

    row_count: int  # In each epoch.
    padding_row_count: int  # Empty rows at the end of an epoch, so that all replicas get full batches.
    steps_per_epoch: int
    batch_size: int  # The global batch size.
    start_step: int
    epochs: int | None
    has_full_batches: bool  # Whether every global batch has batch_size rows.
    worker_index: int
    worker_count: int
    replica_count: int  # Across all workers. Each replica consumes one dataset element in each step.
    is_distributed: bool
    counts_passes: bool  # Whether each pass over the dataset is the next epoch.

    @classmethod
    def create(
        cls,
        row_count: int,
        *,
        batch_size: int,
        epochs: int | None,
        start_step: int,
        drop_remainder: bool,
        context: Any,
        count_passes: bool,
    ) -> BatchSchedule:
        check_integer("batch_size", batch_size, 1)
        check_integer("start_step", start_step, 0)
        if epochs is not None:
            check_integer("epochs", epochs, 1)
        batch_size = int(batch_size)
        steps_per_epoch = row_count // batch_size if drop_remainder else -(-row_count // batch_size)
        if not steps_per_epoch:
            raise Error(f"There are only {row_count:,} rows, so drop_remainder=True leaves no batch of {batch_size:,}.")
        worker_count, worker_index = (context.num_input_pipelines, context.input_pipeline_id) if context else (1, 0)
        replica_count = max(worker_count, context.num_replicas_in_sync) if context else 1
        if batch_size % replica_count or replica_count % worker_count:
            raise Error(
                f"batch_size={batch_size} is global, and must divide among {replica_count} replicas on "
                f"{worker_count} workers."
            )
        row_count = min(row_count, steps_per_epoch * batch_size)
        return cls(
            row_count=row_count,
            padding_row_count=steps_per_epoch * batch_size - row_count if replica_count > 1 else 0,
            steps_per_epoch=steps_per_epoch,
            batch_size=batch_size,
            start_step=int(start_step),
            epochs=None if epochs is None else int(epochs),
            has_full_batches=drop_remainder or replica_count > 1,
            worker_index=worker_index,
            worker_count=worker_count,
            replica_count=replica_count,
            is_distributed=bool(context),
            counts_passes=count_passes and epochs == 1 and not start_step and not context,
        )

    @property
    def replica_batch_size(self) -> int:
        return self.batch_size // self.replica_count

    @property
    def elements_per_step(self) -> int:
        return self.replica_count // self.worker_count

    def select_local_rows(self, rows: Tensor) -> Tensor:
        """Returns this worker's slice of each global batch in `rows`, which holds only full batches."""
        if self.worker_count == 1:
            return rows
        slices = tf.reshape(rows, [-1, self.worker_count, self.batch_size // self.worker_count, *rows.shape[1:]])
        return tf.reshape(slices[:, self.worker_index], [-1, *rows.shape[1:]])

    def split_into_batches(self, chunks: Dataset, rows_per_document: int = 1) -> Dataset:
        """Splits `chunks` of this worker's rows into batches of `replica_batch_size` documents."""

        def split_chunk(chunk: Any) -> Dataset:
            return tf.data.Dataset.from_tensors(chunk).rebatch(
                self.replica_batch_size * rows_per_document, self.has_full_batches
            )

        if type(chunks.element_spec) is tuple:  # tf.data unpacks a tuple into arguments.
            return chunks.flat_map(lambda *chunk: split_chunk(chunk))
        return chunks.flat_map(split_chunk)

    def chain_epochs(self, read_epoch: Callable[[Tensor, Tensor], Dataset]) -> Dataset:
        """Concatenates `read_epoch(epoch, steps_skipped)` for each epoch from `start_step` on."""
        first_epoch, steps_skipped = divmod(self.start_step, self.steps_per_epoch)
        if self.counts_passes:
            epochs = _make_epoch_counter()
        else:
            epochs = tf.data.Dataset.range(first_epoch, self.epochs or MAX_EPOCHS)
        return epochs.flat_map(lambda epoch: read_epoch(epoch, tf.cast(epoch == first_epoch, tf.int64) * steps_skipped))

    def finalize_dataset(self, batches: Dataset) -> Dataset:
        """Sets the cardinality, the tf.data options and the function placement of `batches`."""
        cardinality = None
        if self.epochs is not None:
            cardinality = max(0, self.epochs * self.steps_per_epoch - self.start_step) * self.elements_per_step
        if self.row_count <= _SHORT_EPOCH_ROWS:
            batches = pin_to_iterator_device(batches)
        return apply_options(batches, cardinality, is_sharded=self.is_distributed)


def _make_epoch_counter() -> Dataset:
    """Returns a dataset of one epoch number that increases with each iteration, for `model.fit(epochs=N)`.

    In this process the count is exact and starts at 0. A tf.data service worker instead deserializes the graph with new
    resources for each pass, so no counter survives there. Its epoch is therefore derived from the clock, since a
    constant would repeat the same order and masks in every pass. A random op is no substitute: after
    `tf.random.set_seed`, it would also return the same value in every pass.
    """
    device_names = [device.name for device in tf.config.list_logical_devices()]
    if any("/job:" in name and "/job:localhost" not in name for name in device_names):
        raise Error(
            "In a cluster, each worker would count passes over this dataset independently. If they diverged, "
            "documents would be lost and repeated. Pass input_context (see distribute_datasets_from_function), "
            "or epochs=None with steps_per_epoch."
        )

    # The table is looked up by name rather than captured, so the dataset can be serialized. Unlike a Variable, it is
    # not mirrored by a distribution strategy.
    def get_table() -> Tensor:
        return tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, shared_name="tfpipe_passes")

    def store_epoch(epoch: Tensor) -> Any:
        return tf.raw_ops.LookupTableInsertV2(table_handle=get_table(), keys=key, values=epoch)

    def fetch_and_increment(_: Tensor) -> Tensor:
        clock_epoch = tf.cast(tf.timestamp() * 1e6, tf.int64) % 2**20
        epoch = tf.raw_ops.LookupTableFindV2(table_handle=get_table(), keys=key, default_value=clock_epoch)
        with tf.control_dependencies([store_epoch(epoch + 1)]):
            return tf.reshape(epoch, [])

    key = np.int64(secrets.randbits(63))
    with tf.init_scope(), tf.device("CPU"):
        store_epoch(np.int64(0))
    return tf.data.Dataset.range(1).map(fetch_and_increment)
