"""Builds the Arrow table of all of a source's columns, which a request with `all_columns` gets in SOURCE_TABLE."""

import contextlib
import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import TokenSpans
from tfpipe.readers.documents import Cells
from tfpipe.readers.json_cells import encode_json, is_null

CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError, RecursionError)
_MAX_DEPTH = 64
_CSV_TYPES = (pa.int64(), pa.float64(), pa.bool_())  # In order of preference.
_CSV_NULLS = pa.array(pyarrow.csv.ConvertOptions().null_values, pa.large_string())
_JSON_DELIMITERS = re.compile(r"[\s,\[]*")


def cells_to_array(cells: Cells) -> Any:
    """Returns an Arrow array of strings, or of lists of strings."""
    if isinstance(cells, TokenSpans):
        return pa.LargeListArray.from_arrays(cells.row_splits, cells_to_array(cells.tokens))
    packed = cells.compact()
    offsets = pa.py_buffer(compute_offsets(packed.sizes))
    return pa.LargeStringArray.from_buffers(len(packed), offsets, pa.py_buffer(packed.data))


def cells_to_table(columns: Mapping[str, Cells]) -> Any:
    return pa.table({name: cells_to_array(cells) for name, cells in columns.items()})


def values_to_array(values: list[Any]) -> Any:
    """Converts Python values to the Arrow type that they share. If there is none, each becomes a string."""
    value_types = set(map(type, values))
    # Arrow would convert true among floats to 1.0, and a string among bytes to bytes.
    is_mixed = value_types >= {bool, float} or value_types >= {str, bytes}
    if not is_mixed and (value_types.isdisjoint((list, dict)) or not _is_too_deep(values)):
        with contextlib.suppress(*CONVERSION_ERRORS):
            return pa.array(values, from_pandas=True)
    return pa.array(map(_format_value, values), pa.string())


def _is_too_deep(values: list[Any]) -> bool:
    """Returns whether lists and dicts are nested beyond _MAX_DEPTH. Thousands of levels overflow Arrow's stack."""
    for _ in range(_MAX_DEPTH):
        values = [x for value in values if type(value) in (list, dict) for x in _get_items(value)]
        if not values:
            return False
    return True


def _get_items(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container


def _format_value(value: Any) -> str | None:
    """Returns a string unchanged, and another value as JSON or, failing that, as `str` formats it."""
    if is_null(value):
        return None
    try:
        text = value if isinstance(value, str) else encode_json(value)
    except RecursionError:
        text = reprlib.repr(value)
    except CONVERSION_ERRORS:
        text = str(value)
    return text.encode(errors="replace").decode()


def records_to_table(records: Sequence[Any]) -> Any:
    """Returns a row for each record, and a column for each key that any record has."""
    records = list(map(_to_mapping, records))
    names = dict.fromkeys(name for record in records for name in record) or {"text": None}
    arrays = [values_to_array([record.get(name) for record in records]) for name in names]
    return pa.table(arrays, names=list(map(_format_value, map(str, names))))


def _to_mapping(record: Any) -> Mapping[Any, Any]:
    """Names the values of a record that is a string or a list, as --text_field does."""
    if isinstance(record, dict | Mapping):
        return record
    if isinstance(record, list):
        return {str(index): value for index, value in enumerate(record)}
    return {"text": record} if isinstance(record, str) else {}


def json_to_table(items: Iterable[str], head: bytes) -> Any:
    """Returns a row for each JSON text in `items`; a row of nulls for an invalid one.

    The records in `head`, the start of the file, take part in type inference, so that every block has their columns.
    Arrow's own parser is not used: its inference reads [null, 1] as [1, 0], and it crashes on deep nesting.
    """
    head_records = list(_parse_head(head))
    return records_to_table([*head_records, *map(_parse_item, items)]).slice(len(head_records))


def _parse_item(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return None


def _parse_head(head: bytes) -> Iterator[Any]:
    """Yields the complete objects at the start of a JSON array or of JSON Lines."""
    text, offset, decoder = head.decode(errors="replace"), 0, json.JSONDecoder()
    with contextlib.suppress(ValueError, RecursionError):
        while (delimiters := _JSON_DELIMITERS.match(text, offset)) and text.startswith("{", delimiters.end()):
            record, offset = decoder.raw_decode(text, delimiters.end())
            yield record


def infer_csv_types(tables: Iterable[Any]) -> dict[int, Any]:
    """Maps the index of each string column that holds only numbers or only booleans, in all `tables`, to that type."""
    candidates: dict[int, list[Any]] = {}
    for table in tables:
        for index, column in enumerate(table.columns):
            if candidates.get(index) != [] and len(values := _mask_csv_nulls(column).drop_null()):
                candidates[index] = [x for x in candidates.get(index, _CSV_TYPES) if _can_cast(values, x)]
    return {index: data_types[0] for index, data_types in candidates.items() if data_types}


def cast_csv_columns(table: Any, data_types: Mapping[int, Any]) -> Any:
    """Applies a result of `infer_csv_types` to `table`."""
    for index, data_type in data_types.items():
        table = table.set_column(index, table.column_names[index], _mask_csv_nulls(table[index]).cast(data_type))
    return table


def _mask_csv_nulls(column: Any) -> Any:
    """Strips each string, and replaces those such as "" and "NA" with null."""
    column = pyarrow.compute.utf8_trim_whitespace(column)
    return pyarrow.compute.if_else(pyarrow.compute.is_in(column, _CSV_NULLS), None, column)


def _can_cast(values: Any, data_type: Any) -> bool:
    try:
        values.slice(0, 1).cast(data_type)  # A failing cast is slow, because it formats a message for each value.
        values.cast(data_type)
    except pa.ArrowInvalid:
        return False
    return True


def take_record_batch(table: Any, indices: IntArray) -> Any:
    """Returns the rows of `table` at the ascending `indices` as one RecordBatch."""
    if len(indices) < len(table):
        try:
            table = table.take(indices)
        except pa.ArrowNotImplementedError:  # For view and run-end encoded types.
            runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
            table = pa.concat_tables(table.slice(run[0], len(run)) for run in runs)
    return pa.concat_batches(batches) if len(batches := table.to_batches()) > 1 else batches[0]
