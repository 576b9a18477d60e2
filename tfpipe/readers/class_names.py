"""Reads the names of `ClassLabel` columns, which Hugging Face's datasets keeps in an Arrow schema's metadata."""

import json
from dataclasses import dataclass
from typing import Any

from tfpipe import io
from tfpipe.readers import formats
from tfpipe.readers.documents import ColumnSpec, ReadRequest
from tfpipe.readers.field_paths import get_value_at_path, resolve_field_path
from tfpipe.readers.source import open_source

ClassNames = dict[str, tuple[str, ...]]  # For each column's flag, its class names by id.


@dataclass(frozen=True)
class _ClassLabel:
    names: tuple[str, ...]


def read_file_class_names(path: str, request: ReadRequest) -> ClassNames:
    """Reads the class names from the footer of a Parquet file, which must not be a pipe. Other formats have none."""
    if formats.detect_by_name(path, request) != "parquet":
        return {}
    import pyarrow as pa  # Slow to import, and a plain-text build does not need it.
    import pyarrow.parquet

    with open_source(path, request.encoding, None, is_pipe=False, rereads=True) as source, source.open() as stream:
        try:
            schema = pyarrow.parquet.read_schema(stream)
        except pa.ArrowException, OSError:
            return {}  # The Parquet reader reports a corrupt file.
    return _find_class_names(schema, request, io.redact_path(path))


def get_table_class_names(table: Any, request: ReadRequest) -> ClassNames:
    """Returns the class names of a `datasets.Dataset` or of an Arrow table derived from one. Other tables have none."""
    import pyarrow as pa

    schema = table.features.arrow_schema if hasattr(type(table), "features") else getattr(table, "schema", None)
    return _find_class_names(schema, request, "The table") if isinstance(schema, pa.Schema) else {}


def _find_class_names(schema: Any, request: ReadRequest, input_name: str) -> ClassNames:
    """Returns the class names of each requested `ClassLabel` column of `schema`, by flag."""
    if b"huggingface" not in (schema.metadata or {}):
        return {}
    try:
        shape = _convert_feature(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except ValueError, LookupError, TypeError, RecursionError:
        return {}  # Not metadata that datasets wrote.
    columns = (column for column in request.columns if column.field)
    return {
        column.flag: names for column in columns if (names := _find_column_names(column, shape, schema, input_name))
    }


def _find_column_names(column: ColumnSpec, shape: Any, schema: Any, input_name: str) -> tuple[str, ...]:
    """Returns the class names of `column`; empty unless it is a `ClassLabel` column that holds integers."""
    import pyarrow as pa

    from tfpipe.readers.columns import extract_column, get_schema_shape

    column = column._replace(optional=True)
    path = resolve_field_path(column, get_schema_shape(schema), input_name)
    feature = get_value_at_path(path, shape) if path else None
    while isinstance(feature, list):
        feature = feature[0]
    if path is None or not isinstance(feature, _ClassLabel):
        return ()
    # Arrow keeps a schema's metadata when a column is replaced, so the column may no longer hold ids.
    column_type = extract_column(schema.empty_table(), path).type
    return feature.names if pa.types.is_integer(getattr(column_type, "value_type", column_type)) else ()


def _convert_feature(feature: Any) -> Any:
    """Converts a feature's JSON to nested dicts and one-item lists, whose leaves are a _ClassLabel or None."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            return _ClassLabel(tuple(map(str, names)))
        case {"_type": str(type_name), "feature": item}:
            shape = _convert_feature(item)
            if type_name == "Sequence" and isinstance(shape, dict):  # Before datasets 4, this was a dict of lists.
                return {name: [member] for name, member in shape.items()}
            return [shape]
        case {"_type": str()}:
            return None
        case dict():
            return {name: _convert_feature(member) for name, member in feature.items()}
        case [item]:
            return [_convert_feature(item)]
    return None
