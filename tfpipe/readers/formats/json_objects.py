"""Parses a block of JSON Lines or JSON array items, with Arrow where possible and otherwise one by one."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import ByteArray
from tfpipe.core.strings import Strings
from tfpipe.readers.arrow_values import is_list_type
from tfpipe.readers.columns import extract_column, table_to_documents
from tfpipe.readers.documents import (
    RECORD_COLUMN,
    ColumnSpec,
    DocumentColumns,
    ReadRequest,
    attach_source_table,
    merge_columns,
)
from tfpipe.readers.field_paths import WILDCARD, FieldPath, get_value_at_path, resolve_field_paths
from tfpipe.readers.formats.json_members import MAX_DEPTH, MemberIndex
from tfpipe.readers.invalid_rows import InvalidRows
from tfpipe.readers.records import RowCells, allow_omitted_keys, record_to_row, reject_record, rows_to_documents
from tfpipe.readers.source_tables import json_to_table

TOO_DEEP_MESSAGE = f"this is nested more than {MAX_DEPTH} deep, which is the limit."
_PLAIN_NAME = re.compile(r"\w+", re.ASCII)  # JSON writers never escape these characters.
_LEADING_INDEX = re.compile(r"(\d+|\*)(\.|$)")  # A field with this prefix indexes a record that is a list.


class JsonBlock(NamedTuple):
    items: Strings  # `items.data` holds only the items and whitespace.
    invalid_rows: InvalidRows  # Keyed by an item's index in the block.
    format_hint: str  # Describes the expected format in error messages.
    is_line_delimited: bool  # Otherwise a syntax error in one item may have moved the boundaries of others.


class _NumberLiteral(str):
    """The source text of a JSON number: 1.50 stays 1.50."""


def _parse_constant(text: str) -> _NumberLiteral | None:
    """Converts JSON's non-standard constants: NaN to None, and Infinity or -Infinity to its source text."""
    return None if text == "NaN" else _NumberLiteral(text)


_decode_json = json.JSONDecoder(
    parse_int=_NumberLiteral, parse_float=_NumberLiteral, parse_constant=_parse_constant
).decode


def read_objects(block: JsonBlock, request: ReadRequest, head: bytes) -> Iterator[DocumentColumns]:
    """Returns the requested columns of `block` in batches. `head` is the `InputSource.head` of its file."""

    def iterate_item_indices() -> Iterator[int]:
        yield from (index for index, text in enumerate(block.items) if text.strip())

    batches = block.invalid_rows.attach_problems(_read_columns(block, request, head), iterate_item_indices())
    if request.all_columns:
        return attach_source_table(batches, json_to_table((text for text in block.items if text.strip()), head))
    return batches


def _read_columns(block: JsonBlock, request: ReadRequest, head: bytes) -> Iterator[DocumentColumns]:
    """Yields the columns of `request`, reading the `as_json` columns and the text columns separately."""
    json_request = replace(request, columns=tuple(column for column in request.columns if column.as_json))
    text_request = replace(request, columns=tuple(column for column in request.columns if not column.as_json))
    if request.columns == (RECORD_COLUMN,):
        yield {RECORD_COLUMN.flag: Strings.from_texts(text for text in block.items if text.strip())}
    elif not json_request.columns:
        yield from _read_text_columns(block, text_request, head)
    elif not text_request.columns:
        yield _read_json_columns(block, json_request)
    else:
        yield from merge_columns(_read_text_columns(block, text_request, head), _read_json_columns(block, json_request))


def _read_json_columns(block: JsonBlock, request: ReadRequest) -> DocumentColumns:
    """Reads `as_json` columns. A top-level member is a span of the block; other items need Python's parser."""
    members = MemberIndex(block.items)
    spans, parser_masks = zip(*map(members.find_values, request.columns), strict=True)
    texts = {i: block.items[i] for i in np.flatnonzero(np.any(parser_masks, axis=0)).tolist()}
    rows = {i: _parse_item(block, i, text, request, json.loads) for i, text in texts.items() if text.strip()}
    # For each document, its index in the spans followed by the parsed cells.
    order = np.arange(len(block.items))
    order[list(rows)] = len(order) + np.arange(len(rows))
    order = np.delete(order, [i for i in texts if i not in rows])
    if rows:
        parsed = map(Strings.from_texts, zip(*rows.values(), strict=True))
        spans = tuple(Strings.concatenate(pair) for pair in zip(spans, parsed, strict=True))
    return {column.flag: cells[order] for column, cells in zip(request.columns, spans, strict=True)}


def _read_text_columns(block: JsonBlock, request: ReadRequest, head: bytes) -> Iterator[DocumentColumns]:
    """Yields the columns without `as_json`, parsed with Arrow if possible and otherwise item by item."""
    request = allow_omitted_keys(
        request, lambda field, is_list: any(_has_member(data, field, is_list) for data in (head, block.items.data))
    )
    item_indices = np.flatnonzero(block.items.sizes > 0)
    if not len(item_indices):
        return
    if documents := _read_with_arrow(block, item_indices, request):
        yield documents
    else:  # Arrow needs one type for each field, and does not report which item is invalid.
        rows = (_parse_item(block, i, text, request) for i, text in enumerate(block.items) if text.strip())
        yield from rows_to_documents(rows, request)


def _has_member(data: Any, field: str, is_list: bool) -> bool:
    """Returns whether the JSON text `data` has the key that `field` names, in any case; with `is_list`, for a list."""
    name = field.partition(".*")[0].rpartition(".")[2]
    keys = (re.escape(json.dumps(name, ensure_ascii=escaped).encode().lower()) for escaped in (False, True))
    return re.search(rb"(?:%s|%s)\s*:\s*%s" % (*keys, rb"\[" * is_list), bytes(data).lower()) is not None


def _parse_item(
    block: JsonBlock, index: int, text: str, request: ReadRequest, decode: Callable[[str], Any] = _decode_json
) -> RowCells:
    """Parses `text`, item `index` of `block`. An invalid item is reported, and replaced by an empty row."""
    try:
        record = decode(text)
        if isinstance(record, str) and len(request.columns) == 1 and request.columns[0].field is None:
            return record_to_row({"text": record}, ReadRequest((request.columns[0]._replace(field="text"),)))
        is_indexed = isinstance(record, list) and _LEADING_INDEX.match(request.columns[0].field or "")
        if not (isinstance(record, dict) or is_indexed):
            raise Error(f"found {quote_text(text.strip())}. {block.format_hint}")
        return record_to_row(record, request)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} in {quote_text(text.strip())}. {block.format_hint}"
        if not block.is_line_delimited:
            raise block.invalid_rows.create_error(index, problem) from None
        return reject_record(Error(problem), index, request, block.invalid_rows)
    except RecursionError:
        return reject_record(Error(TOO_DEEP_MESSAGE), index, request, block.invalid_rows)
    except (Error, ValueError) as error:  # An integer may exceed Python's limit on digits.
        return reject_record(error, index, request, block.invalid_rows)


def _read_with_arrow(block: JsonBlock, item_indices: Any, request: ReadRequest) -> DocumentColumns | None:
    """Parses the non-empty items with Arrow. Returns None unless all have the fields and types of the first."""
    data = block.items.data
    try:
        first_record = _decode_json(block.items[item_indices[0]])
        paths = resolve_field_paths(request, first_record, "")
        absent_columns = [column for column, path in paths.items() if not path]
        if not isinstance(first_record, dict) or any(_may_contain_field(data, column) for column in absent_columns):
            return None
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=_infer_schema(paths, first_record), unexpected_field_behavior="ignore"
            ),
        )
        table.validate(full=True)
        documents = table_to_documents(table, paths, "")
    except pa.ArrowException, ValueError, TypeError, RecursionError, Error:
        return None
    if len(table) != len(item_indices):
        return None
    # Arrow gives null for a missing field too, and for a key that differs in case.
    for column_index, path in enumerate(paths.values()):
        if path is None:
            continue
        values = extract_column(table, path)
        items = values.flatten() if is_list_type(values.type) else values
        if is_list_type(values.type) and items.null_count:
            return None
        if pa.types.is_floating(items.type) and np.isinf(items.to_numpy(zero_copy_only=False)).any():
            return None  # Arrow would write "inf", not the text that the file has.
        null_indices = (
            item_indices[values.is_null().to_numpy(zero_copy_only=False)].tolist() if values.null_count else []
        )
        if any(_parse_item(block, i, block.items[i], request)[column_index] for i in null_indices):
            return None
    return None if block.invalid_rows.problems else documents  # Arrow has kept the other cells of those rows.


def _may_contain_field(data: ByteArray, column: ColumnSpec) -> bool:
    """Returns False only if no object in `data` has the first key of `column.field`, in any case or escaping."""
    lowered = data.tobytes().lower()
    for field in column.candidate_fields:
        name = field.partition(".")[0].lower().removesuffix("?")
        if not _PLAIN_NAME.fullmatch(name) or re.search(name.encode() + rb'(\.[^"]*|\??\s*)"\s*:', lowered):
            return True
    return False


def _infer_schema(paths: dict[ColumnSpec, FieldPath | None], record: Any) -> Any:
    """Returns the Arrow schema of the values that `record` has at `paths`."""
    shape = None
    for column, path in paths.items():
        if path:
            shape = _add_path_to_shape(shape, path, record, column.parse_numbers)
    return pa.schema(_infer_arrow_type(shape))


def _add_path_to_shape(shape: Any, path: FieldPath, value: Any, as_float: bool) -> Any:
    """Returns `shape` extended with the element of `value` at `path`."""
    if not path:
        return float(value) if as_float and isinstance(value, _NumberLiteral) else value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        members = {} if shape is None else {**shape}
        member = get_value_at_path((step,), value)
        return members | {step: _add_path_to_shape(members.get(step), rest, member, as_float)}
    item = get_value_at_path((0 if step is WILDCARD else step,), value)
    return [_add_path_to_shape(shape[0] if shape else None, rest, item, as_float)]


def _infer_arrow_type(value: Any) -> Any:
    if isinstance(value, dict):
        return pa.struct([(name, _infer_arrow_type(member)) for name, member in value.items()])
    if isinstance(value, list):
        return pa.list_(_infer_arrow_type(value[0] if value else ""))
    if isinstance(value, bool):
        return pa.bool_()
    if isinstance(value, float):
        return pa.float64()
    return pa.int64() if isinstance(value, _NumberLiteral) else pa.string()
