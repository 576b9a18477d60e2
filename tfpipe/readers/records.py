"""Converts Python records to cells one by one. Slower than Arrow, but types may vary and errors name their row."""

import contextlib
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings, TokenSpans, check_text
from tfpipe.readers.documents import TEXT_FLAG, Cells, ColumnSpec, DocumentColumns, ReadRequest
from tfpipe.readers.field_paths import (
    MissingTextFieldError,
    format_not_text_message,
    get_value_at_path,
    is_sequence,
    resolve_field_path,
)
from tfpipe.readers.invalid_rows import InvalidRows
from tfpipe.readers.json_cells import STRINGIFIED_TYPES, encode_json, is_null

RowCells = list[str | list[str]]  # A cell for each column of a request.
_SCALAR_TYPES = (numbers.Number, *STRINGIFIED_TYPES)


def allow_omitted_keys(request: ReadRequest, has_field: Callable[[str, bool], bool]) -> ReadRequest:
    """Marks as optional each field that other records have, if it `may_be_omitted` or holds lists there.

    Many writers omit the key of a null or of an empty list. `has_field` takes a field and whether it must hold a list.
    """

    def may_be_omitted(column: ColumnSpec) -> bool:
        is_annotation = column.allows_lists and column.flag != TEXT_FLAG
        return (
            (column.may_be_omitted or is_annotation)
            and column.field is not None
            and has_field(column.field, is_annotation)
        )

    columns = (column._replace(optional=column.optional or may_be_omitted(column)) for column in request.columns)
    return replace(request, columns=tuple(columns))


def record_to_row(record: Any, request: ReadRequest) -> RowCells:
    """Returns the requested cells of `record`. The caller prefixes any error message with the record's location."""
    row: RowCells = []
    for column in request.columns:
        if type(record) is dict and column.field in record:  # Fast path for a top-level key.
            value = record[column.field]
        else:
            path = resolve_field_path(column, record, "this record")
            value = None if path is None else get_value_at_path(path, record)
        if column.as_json:
            row.append(_to_json(value, column))
        elif column.allows_lists and is_sequence(value):
            row.append([_to_text(item, column) for item in value])
        else:
            row.append(_to_text(value, column))
    return row


def reject_record(error: Exception, index: int, request: ReadRequest, invalid_rows: InvalidRows) -> RowCells:
    """Reports the record at `index` to `invalid_rows`, and returns the empty row that replaces it."""
    if isinstance(error, MissingTextFieldError):
        raise invalid_rows.create_error(index, str(error)) from None
    invalid_rows.add(index, str(error))
    return [""] * len(request.columns)


def _to_json(value: Any, column: ColumnSpec) -> str:
    try:
        text = encode_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"the field {quote_text(str(column.field))} ({column.option}) is not JSON data: {error}.") from None
    check_text(text)
    return text


def _to_text(value: Any, column: ColumnSpec) -> str:
    """Formats a scalar `value` as a cell; empty for a null. Raises an Error that names `column` for other types."""
    if isinstance(value, str):
        check_text(value)
        return value
    if is_null(value):
        return ""
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):  # Matches Arrow's formatting.
        return str(value).removesuffix(".0")
    if not isinstance(value, _SCALAR_TYPES):
        raise Error(format_not_text_message(column, quote_text(str(value))))
    return str(value)


def rows_to_documents(rows: Iterable[RowCells], request: ReadRequest) -> Iterator[DocumentColumns]:
    """Transposes `rows` into columns, starting a new batch wherever a column changes between strings and lists."""
    for _, group in groupby(rows, lambda row: [isinstance(cell, list) for cell in row]):
        columns = zip(request.columns, zip(*group, strict=True), strict=True)
        yield {column.flag: _values_to_cells(values) for column, values in columns}


def _values_to_cells(values: tuple[Any, ...]) -> Cells:
    return lists_to_spans(values) if isinstance(values[0], list) else Strings.from_texts(values)


def lists_to_spans(lists: Iterable[list[str]]) -> TokenSpans:
    lists = list(lists)
    lengths = np.array([len(items) for items in lists], np.int64)
    return TokenSpans(Strings.from_texts([item for items in lists for item in items]), compute_offsets(lengths))
