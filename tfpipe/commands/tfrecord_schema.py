"""Infers the schema of TFRecord files that another program wrote."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message, message_factory

from tfpipe import io
from tfpipe.commands.tfrecord_scan import detect_compression, read_records

MAX_RECORDS_EXAMINED = 10_000
_MAX_BYTES_EXAMINED = 64 << 20
_MAX_VALUES_SHOWN = 12
_MAX_BYTES_SHOWN = 200
_DTYPES = {"bytes_list": "string", "float_list": "float32", "int64_list": "int64"}


@cache
def _get_record_class() -> Any:
    """Returns a SequenceExample message class, which also parses Examples. Declaring it avoids importing TensorFlow."""
    types = descriptor_pb2.FieldDescriptorProto
    layout: dict[str, list[tuple[str, Any, bool]]] = {  # Fields in order from 1: name, type, repeated.
        "Bytes": [("value", types.TYPE_BYTES, True)],
        "Floats": [("value", types.TYPE_FLOAT, True)],
        "Ints": [("value", types.TYPE_INT64, True)],
        "Feature": [("bytes_list", "Bytes", False), ("float_list", "Floats", False), ("int64_list", "Ints", False)],
        "Entry": [("key", types.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("entries", "Entry", True)],
        "Steps": [("steps", "Feature", True)],
        "ListEntry": [("key", types.TYPE_STRING, False), ("value", "Steps", False)],
        "Lists": [("entries", "ListEntry", True)],
        "Record": [("features", "Features", False), ("lists", "Lists", False)],
    }
    file = descriptor_pb2.FileDescriptorProto(name="tfpipe.proto", package="tfpipe", syntax="proto3")
    for name, fields in layout.items():
        message_type = file.message_type.add(name=name)
        for number, (field_name, field_type, is_repeated) in enumerate(fields, 1):
            if field_type in layout:
                type_arguments = {"type": types.TYPE_MESSAGE, "type_name": f".tfpipe.{field_type}"}
            else:
                type_arguments = {"type": field_type}
            label = types.LABEL_REPEATED if is_repeated else types.LABEL_OPTIONAL
            message_type.field.add(name=field_name, number=number, label=label, **type_arguments)
    return message_factory.GetMessages([file])["tfpipe.Record"]


@dataclass
class _FeatureStatistics:
    record_count: int = 0
    dtypes: set[str] = field(default_factory=set)
    lengths: set[int] = field(default_factory=set)

    def add(self, steps: Any) -> list[list[Any]]:
        """Counts one record's Features for this name, one for each step of a feature list, and returns their values."""
        self.record_count += 1
        rows = []
        for step in steps:
            typed_lists = [(_DTYPES[descriptor.name], values.value) for descriptor, values in step.ListFields()]
            self.dtypes.update(dtype for dtype, _ in typed_lists)
            rows.append(typed_lists[0][1] if typed_lists else [])
            self.lengths.add(len(rows[-1]))
        return rows

    def describe(self, example_count: int, is_sequence: bool) -> dict[str, Any]:
        """Returns the statistics and a `tf.io` spec, which has a fixed length only if all Examples have that length."""
        dtype = "/".join(sorted(self.dtypes))
        min_length, max_length = min(self.lengths, default=0), max(self.lengths, default=0)
        shape = "[]" if max_length == 1 else f"[{max_length}]"
        if len(self.dtypes) != 1:
            spec = None
        elif min_length == max_length > 0 and self.record_count == example_count:
            spec = f"tf.io.FixedLen{'Sequence' * is_sequence}Feature({shape}, tf.{dtype})"
        else:
            spec = f"tf.io.RaggedFeature(tf.{dtype})"
        return {
            "dtype": dtype or None,
            "min_length": min_length,
            "max_length": max_length,
            "records": self.record_count,
            "spec": spec,
        }


def _preview_value(value: Any) -> Any:
    """Returns `value` in a short form that JSON can represent."""
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    if not isinstance(value, bytes):
        return value
    text = value[:_MAX_BYTES_SHOWN].decode("utf-8", "backslashreplace")
    return f"{text}... ({len(value):,} bytes)" if len(value) > _MAX_BYTES_SHOWN else text


def _preview_values(values: Any) -> list[Any]:
    preview = [_preview_value(value) for value in values[:_MAX_VALUES_SHOWN]]
    if len(values) > _MAX_VALUES_SHOWN:
        preview.append(f"... ({len(values):,} values)")
    return preview


def describe_records(paths: list[str], sample_count: int) -> dict[str, Any]:
    """Counts all records, and infers the schema from about `MAX_RECORDS_EXAMINED`, taken evenly from the files.

    Returns:
        The description that `tfpipe inspect --json` prints, with previews of the first `sample_count` records.
    """
    statistics: dict[str, dict[str, _FeatureStatistics]] = {"features": {}, "feature_lists": {}}
    samples: list[Any] = []
    type_counts = Counter[str]()
    record_count = examined_bytes = 0
    file_formats = []
    for path in paths:
        file_type_counts = Counter[str]()
        quota = max(sample_count, -(-MAX_RECORDS_EXAMINED // len(paths)))
        for records, _ in read_records(path):
            record_count += len(records)
            if examined_bytes >= _MAX_BYTES_EXAMINED:
                continue
            for i in range(min(quota, len(records))):
                payload = records.get_bytes(i)
                needs_sample = len(samples) < sample_count
                record_type, sample = _examine_record(payload, statistics, needs_sample)
                file_type_counts[record_type] += 1
                if needs_sample:
                    samples.append(sample)
                quota -= 1
                examined_bytes += len(payload)
        type_counts += file_type_counts
        file_format = None
        if file_type_counts:
            file_format = f"{_get_main_record_type(file_type_counts)}, {detect_compression(path) or 'uncompressed'}"
        file_formats.append(file_format)
    example_count = type_counts.total() - type_counts["bytes"]
    schema = {
        group: {name: features[name].describe(example_count, group == "feature_lists") for name in sorted(features)}
        for group, features in statistics.items()
    }
    return {
        "files": [io.redact_path(path) for path in paths],
        "compression": detect_compression(paths[0]),
        "records": record_count,
        "examined": type_counts.total(),
        "not_examples": type_counts["bytes"],
        "kind": _get_main_record_type(type_counts),
        "file_kinds": file_formats,
        **schema,
        "samples": samples,
    }


def _get_main_record_type(type_counts: Counter[str]) -> str:
    return next((record_type for record_type in ("SequenceExample", "Example") if type_counts[record_type]), "bytes")


def _examine_record(
    payload: bytes, statistics: dict[str, dict[str, _FeatureStatistics]], needs_sample: bool
) -> tuple[str, Any]:
    """Adds a record to `statistics`. Returns its type, and a preview that is valid only if `needs_sample` is true."""
    try:
        record = _get_record_class().FromString(payload)
    except message.DecodeError:
        return "bytes", _preview_value(payload)
    if payload and not record.ListFields():
        return "bytes", _preview_value(payload)
    sample = {}
    for entry in record.features.entries:
        [values] = statistics["features"].setdefault(entry.key, _FeatureStatistics()).add([entry.value])
        sample[entry.key] = needs_sample and _preview_values(values)
    for entry in record.lists.entries:
        rows = statistics["feature_lists"].setdefault(entry.key, _FeatureStatistics()).add(entry.value.steps)
        sample[entry.key] = needs_sample and _preview_values([_preview_values(row) for row in rows])
    return "SequenceExample" if record.lists.entries else "Example", dict(sorted(sample.items()))
