"""Converts Arrow columns to cells."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.numbers import cast_to_strings
from tfpipe.core.strings import TokenSpans
from tfpipe.readers.arrow_values import (
    decode_array,
    get_logical_type,
    get_row_splits,
    is_dynamic_type,
    is_list_type,
    to_python,
)
from tfpipe.readers.documents import (
    Cells,
    ColumnSpec,
    DocumentColumns,
    ReadRequest,
    create_empty_cells,
    create_row_error,
    format_names,
    merge_columns,
)
from tfpipe.readers.field_paths import WILDCARD, FieldPath, build_shape, format_not_text_message
from tfpipe.readers.records import RowCells, record_to_row, rows_to_documents

_TARGET_BATCH_BYTES, _MAX_BATCH_ROWS = 2 << 20, 1 << 14


def compute_batch_size(row_count: int, byte_count: int) -> int:
    """Returns the number of rows per batch for a table of `row_count` rows and `byte_count` bytes."""
    return min(_MAX_BATCH_ROWS, row_count * _TARGET_BATCH_BYTES // max(byte_count, 1) + 1)


def get_schema_shape(fields: Any) -> dict[str, Any]:
    """Returns the shape (see field_paths.py) of an Arrow schema or struct type."""
    return build_shape((field.name, _get_type_shape(field.type)) for field in fields)


def _get_type_shape(data_type: Any) -> Any:
    data_type = get_logical_type(data_type)
    if pa.types.is_struct(data_type):
        return get_schema_shape(data_type)
    if pa.types.is_null(data_type) or is_dynamic_type(data_type):
        return None
    return [_get_type_shape(data_type.value_type)] if is_list_type(data_type) else ""


def read_batch(
    table: Any, paths: Mapping[ColumnSpec, FieldPath | None], input_name: str, row_offset: int
) -> Iterator[DocumentColumns]:
    """Yields the cells of a Table or RecordBatch that starts at row index `row_offset` of its input.

    JSON columns and dynamic types are converted record by record, and all other columns as whole arrays.
    """
    record_columns = {
        column: path[0]
        for column, path in paths.items()
        if path and (column.as_json or _is_dynamic_path(table.schema, path))
    }
    array_paths = {column: path for column, path in paths.items() if column not in record_columns}
    documents = table_to_documents(table, array_paths, input_name, row_offset)
    if not record_columns:
        yield documents
        return
    request = ReadRequest(tuple(record_columns))
    rows = _read_rows(table.select(sorted(set(record_columns.values()))), request, input_name, row_offset)
    yield from merge_columns(rows_to_documents(rows, request), documents)


def _is_dynamic_path(schema: Any, path: FieldPath) -> bool:
    """Returns whether `path` leads to or through a dynamic type, or to a list of one."""
    data_type = get_logical_type(schema.field(path[0]).type)
    for step in (*path[1:], WILDCARD):
        if pa.types.is_struct(data_type) and isinstance(step, str):
            data_type = get_logical_type(data_type.field(step).type)
        elif is_list_type(data_type):
            data_type = get_logical_type(data_type.value_type)
    return is_dynamic_type(data_type)


def _read_rows(table: Any, request: ReadRequest, input_name: str, row_offset: int) -> list[RowCells]:
    """Converts `table` record by record. Raises an error that names the first invalid row."""
    try:
        names, columns = table.column_names, map(to_python, table.columns)
        return [record_to_row(dict(zip(names, values, strict=True)), request) for values in zip(*columns, strict=True)]
    except (Error, ValueError, RecursionError) as error:
        for index in range(len(table)) if len(table) > 1 else ():  # Raises for the first invalid row.
            _read_rows(table.slice(index, 1), request, input_name, row_offset + index)
        problem = f"a cell of {format_names(table.column_names)} cannot be decoded ({error})."
        raise create_row_error(
            input_name, row_offset + 1, str(error) if isinstance(error, Error) else problem
        ) from None


def table_to_documents(
    table: Any, paths: Mapping[ColumnSpec, FieldPath | None], input_name: str, row_offset: int = 0
) -> DocumentColumns:
    """Converts the columns at `paths` of a Table or RecordBatch to cells. Null and NaN become empty cells."""
    documents: DocumentColumns = {}
    for column, path in paths.items():
        if path is None:
            documents[column.flag] = create_empty_cells(len(table))
            continue
        values = extract_column(table, path)
        item_type = values.type.value_type if column.allows_lists and is_list_type(values.type) else values.type
        subject = f"the field {quote_text(str(column.field))} ({column.option})"
        if pa.types.is_nested(item_type):
            raise Error(f"{io.redact_path(input_name)}: {format_not_text_message(column, str(values.type))}")
        if isinstance(item_type, pa.BaseExtensionType) or pa.types.is_interval(item_type):
            raise Error(
                f"{io.redact_path(input_name)}: {subject} has the type {item_type}, which is not text. "
                "Convert it to strings."
            )
        try:
            documents[column.flag] = array_to_cells(values)
        except pa.ArrowInvalid as error:
            problem = f"{subject} holds a {item_type} value that is not text ({error})."
            raise create_row_error(input_name, row_offset + _find_invalid_row(values) + 1, problem) from None
    return documents


def _find_invalid_row(values: Any) -> int:
    """Returns the index of the first row that cannot be cast to text, such as binary data that is not UTF-8."""
    for index in range(len(values)):
        try:
            array_to_cells(values.slice(index, 1))
        except pa.ArrowInvalid:
            return index
    return 0


def extract_column(table: Any, path: FieldPath) -> Any:
    """Returns the values of `table` at `path` as one decoded Arrow array."""
    values = table[path[0]]
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return _follow_array_path(path[1:], values)


def _follow_array_path(path: FieldPath, values: Any) -> Any:
    values = decode_array(values)
    if not path or pa.types.is_null(values.type):
        return values
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return _follow_array_path(rest, pyarrow.compute.struct_field(values, [step]))
    splits = get_row_splits(values)
    if step is WILDCARD:
        return pa.LargeListArray.from_arrays(splits, _follow_array_path(rest, values.flatten()), mask=values.is_null())
    is_out_of_range = np.diff(splits) <= step
    indices = pa.array(splits[:-1] + min(step, splits[-1]), mask=is_out_of_range)
    # The rest of the path is resolved first, because `take` does not support all types that a struct may hold.
    return _follow_array_path(rest, values.flatten()).take(indices)


def array_to_cells(values: Any) -> Cells:
    """Casts an Arrow array to text cells, or a list array to list cells. Null and NaN become empty."""
    if is_list_type(values.type):
        return TokenSpans(cast_to_strings(values.flatten()), get_row_splits(values))
    return cast_to_strings(values)
