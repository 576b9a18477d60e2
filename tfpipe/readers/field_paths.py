"""Resolves the requested fields in a table's shape or in one record.

A shape describes a schema in the form of a record, so both are nested dicts and lists. In
{"answers": {"text": ["a", "b"]}}, the field `answers.text.0` has the path ("answers", "text", 0).
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.errors import Error, escape_unprintable, quote_text
from tfpipe.readers.documents import (
    SOURCE_TABLE,
    Cells,
    ColumnSpec,
    DocumentColumns,
    ReadRequest,
    create_empty_cells,
    format_names,
    join_list_cells,
)
from tfpipe.readers.json_cells import encode_text_cells

WILDCARD = ...  # The step `*`: every item of a list.
MAX_PATH_DEPTH = 32
FieldPath = tuple[Any, ...]  # Keys, indices and WILDCARD.


class MissingTextFieldError(Error):
    """A table was read without --text_field. This is an option error, not an invalid row."""


class _DuplicateName(NamedTuple):
    """The placeholder in a shape for a name that several columns have."""

    column_count: int


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def build_shape(entries: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Builds the shape of a table from the name and shape of each column."""
    entries = list(entries)
    counts = Counter(name for name, _ in entries)
    return {name: shape if counts[name] == 1 else _DuplicateName(counts[name]) for name, shape in entries}


def match_field_names(field: str, names: Sequence[str]) -> list[str]:
    """Returns `field` if it is in `names`, or else the names that differ from it only in case or whitespace."""
    if field in names:
        return [field]
    return [name for name in names if str(name).casefold().split() == field.casefold().split()]


def list_field_prefixes(field: str) -> list[tuple[str, str | None]]:
    """Lists each split of `field` into a key and the remainder, longest key first: ("a.b", None), ("a", "b")."""
    dot_indices = [index for index, character in enumerate(field) if character == "."]
    return [(field, None), *((field[:index], field[index + 1 :]) for index in reversed(dot_indices))]


def resolve_field_paths(request: ReadRequest, shape: Any, input_name: str) -> dict[ColumnSpec, FieldPath | None]:
    """Returns the path of each column in `shape`; None for an optional column that is absent."""
    return {column: resolve_field_path(column, shape, input_name) for column in request.columns}


def resolve_field_path(column: ColumnSpec, shape: Any, input_name: str) -> FieldPath | None:
    """Returns the path of `column` in `shape`, a table's shape or a record; None if it is optional and absent.

    Raises:
        Error: The field is unspecified, ambiguous, or required and absent. The message starts with `input_name`.
    """
    if column.field is None:
        raise MissingTextFieldError(
            f"{input_name} has the fields {format_names(_list_fields(shape))}. Choose one with --text_field. "
            "If a file has no header, name its columns with --columns. If it is not a table, pass --format=lines."
        )
    try:
        path = next(filter(None, (_find_path(field, shape) for field in column.candidate_fields)), None)
    except _AmbiguousFieldError as error:
        raise Error(
            f"{input_name} has {error.args[0]} fields named {quote_text(column.field)} ({column.option})."
        ) from None
    if path is None and not column.may_be_absent:
        outer, wildcard, inner = column.field.partition(".*.")
        if wildcard and _find_path(outer, shape):
            raise Error(
                f"{input_name}: {quote_text(outer)} ({column.option}) must be a list of objects "
                f"that have {quote_text(inner)}."
            )
        hint = f" If it may be absent, write {{{escape_unprintable(column.field)}?}}." if column.in_template else ""
        if column.may_be_omitted:
            hint = f" If it may be absent, append a question mark: {quote_text(column.field + '?')}."
        raise Error(
            f"{input_name} has no field {quote_text(column.field)} ({column.option}). "
            f"Its fields are {format_names(_list_fields(shape))}.{hint}"
        )
    return path


class _AmbiguousFieldError(Exception):
    """Several keys match a field. The argument is their count."""


def _find_path(field: str | None, value: Any) -> FieldPath | None:
    """Returns the path of `field` in `value`, or None if it is absent."""
    if field is None:
        return ()
    if isinstance(value, Mapping):
        if field in value and not isinstance(value[field], _DuplicateName):
            return (field,)
        for name, rest in list_field_prefixes(field):
            matches = match_field_names(name, list(value))
            count = sum(value[key].column_count if isinstance(value[key], _DuplicateName) else 1 for key in matches)
            if count > 1:
                raise _AmbiguousFieldError(count)
            if matches and (subpath := _find_path(rest, value[matches[0]])) is not None:
                return (matches[0], *subpath)
        return None
    steps = [WILDCARD if step == "*" else int(step) if step.isdecimal() else step for step in field.split(".")]
    if value is None or (is_sequence(value) and not len(value)):  # Any path into it gives an empty cell.
        return tuple(steps)
    if is_sequence(value) and not isinstance(steps[0], str):
        rest = field.partition(".")[2] if len(steps) > 1 else None
        for item in [item for item in value if item is not None] or [None]:
            if (subpath := _find_path(rest, item)) is not None:
                return (steps[0], *subpath)
    return None


def get_value_at_path(path: FieldPath, value: Any) -> Any:
    """Returns the element of `value` at `path`, or None if it is absent. A wildcard step gives a list."""
    for depth, step in enumerate(path):
        if isinstance(value, Mapping):
            value = value.get(step)
        elif is_sequence(value) and step is WILDCARD:
            return [get_value_at_path(path[depth + 1 :], item) for item in value]
        elif is_sequence(value) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def _list_fields(value: Any, prefix: str = "", depth: int = 3) -> list[str]:
    """Lists the field names and nested paths of `value`, down to `depth` levels, for an error message."""
    if is_sequence(value) and len(value) and isinstance(value[0], dict) and depth:
        return _list_fields(value[0], f"{prefix}*.", depth - 1)
    if not isinstance(value, Mapping) or not depth:
        return []
    nested_fields = {
        f"{prefix}{name}": _list_fields(item, f"{prefix}{name}.", depth - 1) for name, item in value.items()
    }
    return [field for name, fields in nested_fields.items() for field in fields or [name]]


def format_not_text_message(column: ColumnSpec, actual: str) -> str:
    """Returns the message for a `column` that holds a non-text value. `actual` describes that value or its type."""
    assert column.field is not None
    hint = " For several labels, pass --keywords_field." if column.flag == "label_field" else ""
    return (
        f"the field {quote_text(column.field)} ({column.option}) holds {actual}, not text. "
        f"A path such as {column.field}.NAME or {column.field}.0 leads into it.{hint}"
    )


def select_fixed_fields(
    request: ReadRequest, fields: Mapping[str, Callable[[], Cells]], row_count: int, input_name: str
) -> DocumentColumns:
    """Returns the requested columns for a format with a fixed set of fields, one of which is `text`.

    `fields` maps each field name to a function that computes its cells.
    """
    documents: DocumentColumns = {}
    columns = [column._replace(field=column.field or "text") for column in request.columns]
    for column, path in resolve_field_paths(ReadRequest(tuple(columns)), dict.fromkeys(fields, ""), input_name).items():
        cells = create_empty_cells(row_count) if path is None else fields[path[0]]()
        if column.as_json:
            cells = encode_text_cells(cells)
        elif not column.allows_lists:
            cells = join_list_cells(cells)
        documents[column.flag] = cells
    if request.all_columns:
        from tfpipe.readers.source_tables import cells_to_table  # Plain text does not otherwise import pyarrow.

        documents[SOURCE_TABLE] = cells_to_table({name: get_cells() for name, get_cells in fields.items()})
    return documents
