"""Reads blocks of a split's shards as serialized records, and parses records into tensors."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import IntArray
from tfpipe.core.tensors import Dataset, Tensor
from tfpipe.storage import file_names
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.manifest import read_manifest
from tfpipe.storage.schema import SchemaField
from tfpipe.storage.shard_cache import download_shards
from tfpipe.storage.shards import BYTES_COLUMN, OFFSET_COLUMN, RECORDS_COLUMN, SHARD_COLUMN, coarsen_index
from tfpipe.targets.base import DocumentChunk
from tfpipe.targets.checks import with_assertion
from tfpipe.targets.feature_converter import FeatureConverter

_REMOTE_BLOCK_BYTES = 32 << 20  # TensorFlow fetches 64 MB whenever it opens a file on GCS.


class ShardBlockReader:
    """Reads the same split of one or more datasets. `dataset_index` is a position in `datasets`."""

    def __init__(self, datasets: Sequence[StoredDataset], split: str) -> None:
        self.indexes: list[IntArray] = []
        paths: list[str] = []
        manifests = []
        for dataset in datasets:
            if not dataset.get_split(split).document_count:
                raise Error(f"The split {split} of {dataset.name} has no documents.")
            manifest, shards = _read_manifest_bytes(dataset), dataset.get_shard_names(split)
            if directory := _get_tensorflow_path(dataset):
                dataset.check_files(shards)
            else:
                directory = download_shards(dataset, manifest, shards)
            manifests.append((io.join_path(directory, file_names.MANIFEST), manifest, _format_rebuilt_message(dataset)))
            index = dataset.read_index(split)
            index = coarsen_index(index, _REMOTE_BLOCK_BYTES) if io.is_url(directory) else index.copy()
            index[:, SHARD_COLUMN] += len(paths)
            self.indexes.append(index)
            paths += [io.join_path(directory, name) for name in shards]
        self._paths, self._manifests = tf.constant(paths), tf.constant(manifests)

    def read(self, blocks: Tensor, dataset_index: Tensor = 0) -> Tensor:
        """Returns the records of `blocks`, which are rows of a dataset's block index, as one vector."""
        record_count = tf.reduce_sum(blocks[:, RECORDS_COLUMN])
        # Checked before the read, since rebuilt shards usually appear corrupt at these offsets, and again after it.
        blocks = self._check_same_build(blocks, dataset_index)
        # get_single_element hides this inner dataset from tf.data's autotuner, which would time every record.
        batch = tf.data.Dataset.from_tensor_slices(blocks).flat_map(self._read_block).batch(record_count)
        records = self._check_same_build(batch.get_single_element(), dataset_index)
        message = "A shard was truncated while it was being read. Run `tfpipe verify` on the dataset."
        return with_assertion(records, tf.size(records, tf.int64) == record_count, message)

    def _read_block(self, block: Tensor) -> Dataset:
        records = read_records_at(
            tf.gather(self._paths, block[SHARD_COLUMN]), block[OFFSET_COLUMN], block[BYTES_COLUMN]
        )
        return records.take(block[RECORDS_COLUMN])

    def _check_same_build(self, value: Tensor, dataset_index: Tensor) -> Tensor:
        """Returns `value`, with an assertion that the manifest is unchanged after `value` is computed.

        This detects a rebuild, since a build removes the manifest before it replaces any shard, and writes it last.
        """
        with tf.control_dependencies([value]):
            path, expected, message = tf.unstack(tf.gather(self._manifests, dataset_index))
        return with_assertion(value, tf.io.read_file(path) == expected, message)


def _read_manifest_bytes(dataset: StoredDataset) -> bytes:
    """Returns the content of the manifest file. Raises an Error if `dataset` was rebuilt after it was opened."""
    content = io.read_bytes(io.join_path(dataset.path, file_names.MANIFEST))
    if read_manifest(dataset.path) != dataset.manifest:
        raise Error(f"{dataset.name} was rebuilt after it was loaded. Load it again.")
    return content


def _format_rebuilt_message(dataset: StoredDataset) -> str:
    return (
        f"{dataset.name} was rebuilt while it was being read. The new ids would not match the vocabulary that the "
        "run started with. Restart the run, and build into another directory while a run is training."
    )


def read_records_at(path: Tensor, offset: Tensor, byte_count: Tensor) -> Dataset:
    """Returns a file's records from `offset`, buffered for about `byte_count` bytes. TFRecordDataset cannot seek."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=tf.minimum(byte_count, 1 << 18), byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def parse_records(records: Tensor, fields: Iterable[SchemaField], epoch_seed: Tensor = None) -> DocumentChunk:
    """Parses `fields` from `records`, and casts ids to int32. An empty record is a padding row."""
    fields = list(fields)
    parsed = tf.io.parse_example(records, {field.name: _get_feature_spec(field) for field in fields})
    for field in fields:
        if field.dtype == "int64" and (field.vocabulary_name or not field.is_scalar):
            parsed[field.name] = tf.cast(parsed[field.name], tf.int32)
    return DocumentChunk(parsed, records != "", records, epoch_seed)


def parse_row_lengths(records: Tensor, converter: FeatureConverter) -> dict[str, Tensor]:
    """Returns the length of each record's row before truncation, by sequence group."""
    if converter.uses_stored_lengths:  # Without the cast to int32.
        fields = tf.io.parse_example(records, {text.name: _get_feature_spec(text) for text in converter.text_fields})
    else:
        fields = parse_records(records, converter.length_fields).fields
    return converter.compute_lengths(converter.measure_texts(fields))


def _get_feature_spec(field: SchemaField) -> Any:
    dtype = tf.as_dtype(field.dtype)
    if not field.is_scalar:
        return tf.io.RaggedFeature(dtype, validate=False)
    return tf.io.FixedLenFeature([], dtype, default_value=1 if field.scales_weights else 0)


def _get_tensorflow_path(dataset: StoredDataset) -> str | None:
    """Returns the path of `dataset` in a form that TensorFlow accepts, or None if it lacks that filesystem."""
    if not io.is_url(dataset.path):
        return dataset.path
    scheme, _, rest = dataset.path.partition("://")
    scheme = {"gcs": "gs"}.get(scheme, scheme)
    return f"{scheme}://{rest}" if scheme in tf.io.gfile.get_registered_schemes() else None
