"""Decodes Arrow's many array layouts to plain ones, or to Python values for fields that are read by record."""

import json
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets, split_list
from tfpipe.readers.json_cells import ArrowStruct


def is_list_type(data_type: Any) -> bool:
    return isinstance(
        data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_dynamic_type(data_type: Any) -> bool:
    """Returns whether the keys or the type of a value vary by row, so that the schema does not define them."""
    return isinstance(data_type, pa.MapType | pa.JsonType | pa.UnionType)


def get_logical_type(data_type: Any) -> Any:
    """Returns `data_type` without its dictionary encoding, run-end encoding or extension."""
    if isinstance(data_type, pa.DictionaryType | pa.RunEndEncodedType):
        return get_logical_type(data_type.value_type)
    return get_logical_type(data_type.storage_type) if _has_plain_storage(data_type) else data_type


def _has_plain_storage(data_type: Any) -> bool:
    """Returns whether `data_type` is an extension type whose storage is its value, unlike a period's ordinal."""
    is_extension = isinstance(data_type, pa.BaseExtensionType)
    return is_extension and not data_type.extension_name.startswith(("arrow.json", "arrow.uuid", "pandas."))


def decode_array(values: Any) -> Any:
    """Converts `values` to a layout that Arrow's compute functions support. Struct members are not converted."""
    data_type = values.type
    if pa.types.is_dictionary(data_type):
        return decode_array(values.dictionary).take(values.indices)
    if pa.types.is_run_end_encoded(data_type):
        return decode_array(pyarrow.compute.run_end_decode(values))
    if isinstance(data_type, pa.UuidType):
        texts = [data and str(uuid.UUID(bytes=data)) for data in values.storage.to_pylist()]
        return pa.array(texts, pa.large_string())
    if _has_plain_storage(data_type):
        return decode_array(values.storage)
    if pa.types.is_string_view(data_type):
        return values.cast(pa.large_string())
    if pa.types.is_binary_view(data_type):
        return values.cast(pa.large_binary())
    if is_list_type(data_type):
        items = decode_array(values.flatten())
        return pa.LargeListArray.from_arrays(get_row_splits(values), items, mask=values.is_null())
    return values


def get_row_splits(lists: Any) -> IntArray:
    """Returns the offsets of each list in `lists.flatten()`."""
    return compute_offsets(lists.value_lengths().fill_null(0).to_numpy().astype(np.int64))


def to_python(values: Any) -> list[Any]:
    """Converts `values` like `to_pylist`, but parses JSON and returns maps as dicts and structs as `ArrowStruct`."""
    if isinstance(values, pa.ChunkedArray):
        return [value for chunk in values.chunks for value in to_python(chunk)]
    values = decode_array(values)
    data_type = values.type
    if isinstance(data_type, pa.JsonType):
        return [None if text is None else json.loads(text) for text in values.storage.to_pylist()]
    if pa.types.is_map(data_type):
        entries = to_python(values.cast(pa.large_list(pa.struct([data_type.key_field, data_type.item_field]))))
        return [None if row is None else _to_dict(row) for row in entries]
    if pa.types.is_struct(data_type):
        members = zip(*map(to_python, values.flatten()), strict=True) if data_type.num_fields else [()] * len(values)
        names = data_type.names
        rows: list[Any] = [ArrowStruct(dict(zip(names, row, strict=True))) for row in members]
    elif is_list_type(data_type):
        rows = split_list(to_python(values.flatten()), get_row_splits(values))
    else:  # Python has no type for nanoseconds.
        return list((values.cast(pa.string()) if getattr(data_type, "unit", "") == "ns" else values).to_pylist())
    for index in np.flatnonzero(values.is_null()).tolist() if values.null_count else ():
        rows[index] = None
    return rows


def _to_dict(entries: list[ArrowStruct]) -> dict[str, Any]:
    """Converts the (key, item) entries of one Arrow map to a dict with str keys."""
    pairs = (entry.data.values() for entry in entries)
    return {key.decode() if isinstance(key, bytes) else str(key): item for key, item in pairs}
