"""Reads in-memory tables: pandas, Polars, Arrow, Hugging Face datasets, dicts of columns, lists of dicts and arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.options import is_array
from tfpipe.core.strings import Strings
from tfpipe.readers.arrow_values import is_list_type, to_python
from tfpipe.readers.columns import array_to_cells, compute_batch_size, get_schema_shape, read_batch
from tfpipe.readers.derived_fields import FILENAME_FIELDS, expand_templates, to_stored_request
from tfpipe.readers.documents import (
    SOURCE_TABLE,
    ColumnSpec,
    DocumentColumns,
    ReadRequest,
    attach_source_table,
    count_documents,
    create_row_error,
    format_names,
)
from tfpipe.readers.field_paths import (
    get_value_at_path,
    is_sequence,
    list_field_prefixes,
    match_field_names,
    resolve_field_path,
    resolve_field_paths,
)
from tfpipe.readers.invalid_rows import InvalidRows, get_problems
from tfpipe.readers.records import RowCells, allow_omitted_keys, record_to_row, reject_record, rows_to_documents
from tfpipe.readers.source_tables import CONVERSION_ERRORS, cells_to_array, records_to_table, values_to_array

_RECORD_BATCH_SIZE = 4096


class MemoryTable(NamedTuple):
    name: str
    rows: Any  # An Arrow table or, if a column has mixed types, a list of dicts.
    default_field: str | None = None  # The field to read without --text_field.
    source_table: Any = None  # For a request with `all_columns`.


def prepare_memory_table(value: Any, request: ReadRequest) -> MemoryTable:
    """Converts the requested columns of `value` to a `MemoryTable`. The other columns may hold any type."""
    name = f"The {type(value).__name__}"
    for column in expand_templates(request):
        if column.field in FILENAME_FIELDS:
            raise Error(f"{column.option}={column.field} needs files, but this is a table in memory.")
    file_options = {"format": request.format, "columns": request.column_names, "quotes": request.quotes != "auto"}
    for option, is_set in file_options.items():
        if is_set:
            raise Error(f"--{option} is for files, but this is a table in memory.")
    stored_request = to_stored_request(request)
    if request.all_columns and isinstance(value, pa.RecordBatchReader):  # It can be read only once.
        value = value.read_all()
    table = (_prepare_array if is_array(value) else _prepare_table)(value, stored_request, name)
    return table._replace(source_table=_convert_all_columns(value)) if request.all_columns else table


def _convert_all_columns(value: Any) -> Any:
    """Returns an Arrow table of all columns of `value`, which `_prepare_table` or `_prepare_array` has accepted."""
    if is_array(value):
        return _convert_all_columns(_name_array(value))
    if isinstance(value, list | tuple):
        return records_to_table(value)
    if isinstance(value, Mapping) or hasattr(value, "iloc"):
        columns = list(value.items())
    elif hasattr(value, "get_columns"):
        columns = [(series.name, series) for series in value.get_columns()]
    else:
        return value.with_format("arrow")[:] if hasattr(value, "with_format") else pa.table(value)
    return pa.table([_convert_column(values) for _, values in columns], names=[str(key) for key, _ in columns])


def _convert_column(values: Any) -> Any:
    try:
        return _to_arrow_array(values)
    except CONVERSION_ERRORS:
        return values_to_array(list(values))


def _name_array(values: Any) -> dict[str, Any]:
    """Returns `values` under the name `text` and, for a Series, also under the Series name."""
    series_name = getattr(values, "name", None) or getattr(values, "column_name", "text")
    return dict.fromkeys(["text", str(series_name)], values)


def _prepare_array(values: Any, request: ReadRequest, name: str) -> MemoryTable:
    """Wraps `values` as a one-column table."""
    if getattr(values, "ndim", 1) != 1:
        raise Error(f"{name} has the shape {values.shape}. Pass one column of texts, or a table with named columns.")
    paths = [str(value) for value in islice(values, 10)]
    if paths and all(map(os.path.isfile, paths)):
        raise Error(
            f"{name} is read as texts, but it holds paths such as {quote_text(paths[0])}. "
            "To read those files, pass a list: list(paths). "
            'To use the paths as texts, pass {"text": paths} and text_field="text".'
        )
    return _prepare_table(_name_array(values), _apply_default_field(request, "text"), name)._replace(
        default_field="text"
    )


def _apply_default_field(request: ReadRequest, field: str | None) -> ReadRequest:
    """Returns `request` with `field` set on each column that has none."""
    return replace(
        request,
        columns=tuple(
            column._replace(field=field if column.field is None else column.field) for column in request.columns
        ),
    )


def _prepare_table(value: Any, stored_request: ReadRequest, name: str) -> MemoryTable:
    """Converts a table with named columns, or a list of records, to a `MemoryTable`. `name` is for messages."""
    if isinstance(value, list | tuple):
        return MemoryTable(name, _convert_records(value, stored_request))
    if isinstance(value, Mapping):
        _check_columns(value)
        names = list(value)
    elif hasattr(value, "iloc") or hasattr(value, "get_column"):  # pandas, Polars
        names = list(value.columns)
    elif hasattr(value, "with_format"):  # Hugging Face
        if not hasattr(value, "__len__"):
            raise Error(f"{name} can be read only once. Pass a Dataset, or the files that it streams.")
        if value.format["type"] == "custom":
            raise Error(f"{name} has a transform, which a build would ignore. Apply it with map instead.")
        names = value.column_names
        value = value.select_columns(_select_column_names(names, stored_request) or names[:1]).with_format("arrow")[:]
    elif isinstance(value, pa.Table) or hasattr(value, "__arrow_c_stream__"):
        return MemoryTable(name, pa.table(value))
    else:
        raise Error(f"{name} is not materialized. Pass an in-memory table, such as the result of collect().")
    if len(set(names)) < len(names):
        resolve_field_paths(stored_request, get_schema_shape(pa.field(str(key), pa.string()) for key in names), name)
    # If every field is optional and absent, one column is still needed for the row count.
    selected_names = _select_column_names(names, stored_request) or names[:1]
    # Raises an error that lists all columns if a required one is absent.
    resolve_field_paths(stored_request, dict.fromkeys(map(str, names)), name)
    columns = {str(key): value[key] for key in selected_names}
    table = _to_arrow_table(columns, names, stored_request)
    return MemoryTable(name, _to_records(columns, name) if table is None else table)


def _check_columns(columns: Mapping[Any, Any]) -> None:
    """Raises unless `columns` maps each name to a sequence, and all have the same length."""
    for key, values in columns.items():
        if hasattr(values, "with_format"):
            raise Error(f"The dict holds the splits {format_names(list(columns))}. Pass one, such as dataset[{key!r}].")
        if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
            raise Error(f"Expected a list for each column, but {quote_text(str(key))} is {quote_text(str(values))}.")
    lengths = {str(key): len(values) for key, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise Error(f"The columns of the dict differ in length: {lengths}.")


def _select_column_names(names: Sequence[Any], request: ReadRequest) -> list[Any]:
    """Returns the `names` of the columns that may contain a requested field."""
    fields = [field for column in request.columns for field in column.candidate_fields]
    name_strings = list(map(str, names))
    matches = {
        name
        for field in fields
        for prefix, _ in list_field_prefixes(field)
        for name in match_field_names(prefix, name_strings)
    }
    return [name for name in names if str(name) in matches]


def _convert_records(records: Sequence[Any], request: ReadRequest) -> Any:
    """Returns `records` as an Arrow table if their keys and types are uniform, or else unchanged."""
    names = list(records[0])
    try:
        columns = {str(key): [record[key] for record in records] for key in _select_column_names(names, request)}
        table = _to_arrow_table(columns, names, request)
        # A field that the first record lacks may be present in a later one.
        if (
            table is not None
            and len(table)
            and all(resolve_field_paths(request, get_schema_shape(table.schema), "").values())
        ):
            return table
    except KeyError, TypeError, Error:
        pass  # Reading record by record reports the error with its row number.
    return records


def _to_arrow_table(columns: dict[str, Any], names: Sequence[Any], request: ReadRequest) -> Any:
    """Converts `columns` to an Arrow table. Returns None if a column has mixed types.

    The other `names` become null columns, so that error messages can list them.
    """
    json_request = ReadRequest(tuple(column for column in request.columns if column.as_json))
    if not all(_is_arrow_backed(columns[name]) for name in _select_column_names(list(columns), json_request)):
        return None  # Arrow would unify the keys, their order and the types of Python objects across rows.
    try:
        arrays = {name: _to_arrow_array(values) for name, values in columns.items()}
    except pa.ArrowException, ValueError, TypeError, OverflowError:
        return None
    nulls = pa.nulls(max(map(len, arrays.values()), default=0))
    return pa.table({str(name): arrays.get(str(name), nulls) for name in names})


def _is_arrow_backed(values: Any) -> bool:
    if hasattr(values, "to_arrow"):  # Polars
        return str(values.dtype) not in ("Object", "Int128", "UInt128")  # Arrow has no such types.
    return isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(getattr(values, "dtype", None), "pyarrow_dtype")


def _to_arrow_array(values: Any) -> Any:
    """Converts one column to an Arrow array. Raises TypeError if the conversion would change its values."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow") and _is_arrow_backed(values):  # Polars would export objects as addresses.
        return values.to_arrow()
    array = pa.array(values, from_pandas=True)
    if _is_arrow_backed(values):
        return array
    if isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
        raise TypeError("Arrow stores only the underlying numbers of a period or an interval.")
    if is_list_type(array.type) and any(isinstance(value, str) for value in values):
        raise TypeError("In a list column, Arrow converts a string to a list of characters.")
    return array


def _to_records(columns: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """Transposes `columns` into one dict for each row. `name` is the table's name for error messages."""
    try:
        lists = [
            to_python(_to_arrow_array(values)) if _is_arrow_backed(values) else values for values in columns.values()
        ]
    except (pa.ArrowException, ValueError, TypeError, RecursionError) as error:
        raise Error(f"{name}: a cell of {format_names(list(columns))} cannot be decoded ({error}).") from None
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def read_rows(table: MemoryTable, request: ReadRequest, start: int, stop: int) -> Iterator[DocumentColumns]:
    """Yields the cells of rows `start` to `stop`. `request` must come from `to_stored_request`."""
    batches = _read_requested_columns(table, request, start, stop)
    return attach_source_table(batches, table.source_table.slice(start)) if request.all_columns else batches


def _read_requested_columns(
    table: MemoryTable, request: ReadRequest, start: int, stop: int
) -> Iterator[DocumentColumns]:
    request = _apply_default_field(request, table.default_field)
    if not isinstance(table.rows, pa.Table):
        for batch_start in range(start, stop, _RECORD_BATCH_SIZE):
            indices = range(batch_start, min(batch_start + _RECORD_BATCH_SIZE, stop))
            sample = [*table.rows[:_RECORD_BATCH_SIZE], *table.rows[batch_start : indices.stop]]
            lenient_request = allow_omitted_keys(request, partial(_has_field, sample))
            invalid_rows = InvalidRows(request, lambda index, problem: create_row_error(table.name, index + 1, problem))
            rows = (_read_record(table, row, lenient_request, invalid_rows) for row in indices)
            yield from invalid_rows.attach_problems(rows_to_documents(rows, lenient_request), indices)
        return
    paths = resolve_field_paths(request, get_schema_shape(table.rows.schema), table.name)
    selected = table.rows.select(sorted({path[0] for path in paths.values() if path}) or [0]).slice(start, stop - start)
    batch_size = compute_batch_size(len(selected), _estimate_bytes(selected))
    for batch_start in range(0, stop - start, batch_size):
        try:
            batch = selected.slice(batch_start, batch_size)
            batch.validate(full=True)  # Kernels rely on UTF-8.
            batches = list(read_batch(batch, paths, table.name, start + batch_start))
        except pa.ArrowException as error:
            problem = f"in this row or a later row of its batch, a cell is not text ({error})."
            raise create_row_error(table.name, start + batch_start + 1, problem) from None
        yield from batches


def _estimate_bytes(table: Any) -> int:
    try:
        return int(table.nbytes)
    except pa.ArrowTypeError:  # pyarrow 22 cannot measure a slice of a view type.
        return int(table.get_total_buffer_size())


def _has_field(records: list[Any], field: str, is_list: bool) -> bool:
    """Returns whether any of `records` has `field`; with `is_list`, as a list."""
    column = ColumnSpec("", field, optional=True)
    paths = ((resolve_field_path(column, record, "A record"), record) for record in records)
    return any(path and (not is_list or is_sequence(get_value_at_path(path, record))) for path, record in paths)


def _read_record(table: MemoryTable, index: int, request: ReadRequest, invalid_rows: InvalidRows) -> RowCells:
    """Returns the cells of record `index`. An invalid record is reported, and replaced by an empty row."""
    try:
        return record_to_row(table.rows[index], request)
    except Error as error:
        return reject_record(error, index, request, invalid_rows)


def compute_size_and_hash(table: MemoryTable, request: ReadRequest) -> tuple[int, str]:
    """Returns the byte size and a hash of the requested cells, independent of the table's memory layout."""
    stored_request = to_stored_request(request)
    # Three digests for each column: of the texts, of their sizes and of the list lengths.
    digests = {column.flag: [xxhash.xxh3_128() for _ in range(3)] for column in stored_request.columns}
    size, row_offset, problems = 0, 0, []
    for documents in read_rows(table, stored_request, 0, len(table.rows)):
        problems += [f"{row_offset + index} {problem}\n".encode() for index, problem in get_problems(documents).items()]
        row_offset += count_documents(documents)
        for flag in digests:
            cells = documents[flag]
            texts = cells if isinstance(cells, Strings) else cells.tokens
            lengths = np.full(len(cells), -1) if isinstance(cells, Strings) else np.diff(cells.row_splits)
            for digest, array in zip(digests[flag], (texts.as_contiguous(), texts.sizes, lengths), strict=True):
                digest.update(np.ascontiguousarray(array).data)
            size += texts.nbytes + len(lengths)
    parts = [digest.digest() for column_digests in digests.values() for digest in column_digests]
    if request.all_columns:
        parts.append(_hash_table(table.source_table))
    return size, xxhash.xxh3_128_hexdigest(b"".join(parts + problems))


def _hash_table(table: Any) -> bytes:
    """Returns a hash of an Arrow table. Equal tables with different memory layouts may get different hashes."""
    digest = xxhash.xxh3_128()
    for start in range(0, len(table), _RECORD_BATCH_SIZE):
        sink = pa.BufferOutputStream()
        _write_stream(sink, table.slice(start, _RECORD_BATCH_SIZE).combine_chunks())
        digest.update(sink.getvalue())
    return digest.digest()


def _write_stream(stream: Any, table: Any) -> None:
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write(table)


def save_batches(batches: Iterator[DocumentColumns], path: str) -> None:
    """Writes `batches` for a worker in another process, each as its own Arrow stream because types may differ."""
    with io.open_output(path, private=True) as stream:
        for documents in batches:
            arrays = {flag: cells_to_array(cells) for flag, cells in documents.items() if flag != SOURCE_TABLE}
            _write_stream(stream, pa.record_batch(arrays))
            if SOURCE_TABLE in documents:
                _write_stream(stream, documents[SOURCE_TABLE])


def load_batches(path: str, request: ReadRequest) -> Iterator[DocumentColumns]:
    """Reads the batches that `save_batches` wrote to `path`."""
    stream = pa.BufferReader(io.read_bytes(path))
    while stream.tell() < stream.size():
        for batch in list(pa.ipc.open_stream(stream)):
            batch.validate(full=True)
            documents = {flag: array_to_cells(batch[flag]) for flag in batch.schema.names}
            yield documents | ({SOURCE_TABLE: pa.ipc.open_stream(stream).read_all()} if request.all_columns else {})
