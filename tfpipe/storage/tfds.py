"""The two metadata files that tfds.builder_from_directory needs to open a dataset."""

from typing import Any

from tfpipe.storage.file_names import TFDS_FEATURES, TFDS_INFO
from tfpipe.storage.manifest import SplitMetadata
from tfpipe.storage.schema import SchemaField

_PACKAGE = "tensorflow_datasets.core.features"


def _describe_feature(field: SchemaField, splits: dict[str, SplitMetadata]) -> dict[str, Any]:
    scalar = {"pythonClassName": f"{_PACKAGE}.tensor_feature.Tensor", "tensor": {"dtype": field.dtype, "shape": {}}}
    is_optional = any(field.name in split.missing_fields for split in splits.values())
    if field.is_scalar and not is_optional:  # TFDS allows only a sequence to be absent.
        return scalar
    return {"pythonClassName": f"{_PACKAGE}.sequence_feature.Sequence", "sequence": {"feature": scalar, "length": -1}}


def make_tfds_files(schema: tuple[SchemaField, ...], splits: dict[str, SplitMetadata]) -> dict[str, Any]:
    """Returns the JSON value of each TFDS metadata file, by file name."""
    features = {field.name: _describe_feature(field, splits) for field in sorted(schema, key=lambda field: field.name)}
    split_infos = [
        {
            "name": name,
            "numBytes": split.byte_count,
            "shardLengths": split.shard_document_counts,
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in splits.items()
        if split.document_count
    ]
    return {
        TFDS_FEATURES: {
            "pythonClassName": f"{_PACKAGE}.features_dict.FeaturesDict",
            "featuresDict": {"features": features},
        },
        TFDS_INFO: {"name": "tfpipe", "version": "1.0.0", "fileFormat": "tfrecord", "splits": split_infos},
    }
