"""Computes the fields that no file stores: templates, @folder and @file. Format readers never receive them."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.readers.documents import (
    SOURCE_TABLE,
    TEXT_FLAG,
    Cells,
    ColumnSpec,
    DocumentColumns,
    FormatBatch,
    ReadRequest,
    count_documents,
    join_list_cells,
)
from tfpipe.readers.field_paths import MAX_PATH_DEPTH
from tfpipe.readers.invalid_rows import PROBLEMS_COLUMN
from tfpipe.readers.json_cells import encode_text_cells
from tfpipe.text.splitting.whitespace import is_whitespace_only

FILENAME_FIELDS = ("@folder", "@file", "@folder?", "@file?")
_ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\t": "\t", "\\\\": "\\"}
_TEMPLATE_TOKEN = re.compile(r"(?P<escape>\{\{|\}\}|\\[nt\\])|\{(?P<field>[^{}]+)\}|(?P<stray>[{}])|.", re.DOTALL)


class FieldTemplate(NamedTuple):
    """A parsed template: 'Q: {question}' has the literals ["Q: ", ""] around one field."""

    literals: list[str]
    fields: list[ColumnSpec]


def parse_template(column: ColumnSpec) -> FieldTemplate | None:
    """Parses `column.field` as a template. Returns None if it is not one."""
    if column.field is None or "{" not in column.field:
        return None
    literals, fields = [""], list[ColumnSpec]()
    for token in _TEMPLATE_TOKEN.finditer(column.field):
        if token["stray"]:
            raise Error(
                f"{column.option}={quote_text(column.field)} has an unmatched {token[0]}. "
                f"Write {token[0] * 2} for a literal brace."
            )
        if token["field"]:
            flag = f"{column.flag}[{len(fields)}]"
            fields.append(ColumnSpec(flag, token["field"], optional=column.optional, in_template=True))
            literals.append("")
        else:
            literals[-1] += _ESCAPES.get(token[0], token[0])
    if not fields:
        raise Error(f"{column.option}={quote_text(column.field)} is a template without a field, such as {{title}}.")
    return FieldTemplate(literals, fields)


def expand_templates(request: ReadRequest) -> list[ColumnSpec]:
    """Returns the columns of `request`, with each template replaced by its fields."""
    columns = []
    for column in request.columns:
        template = parse_template(column)
        columns += template.fields if template else [column]
    for column in columns:
        if column.field and column.field.count(".") >= MAX_PATH_DEPTH:
            raise Error(
                f"{column.option}={quote_text(column.field)} has more than {MAX_PATH_DEPTH} steps, which is the limit."
            )
    return columns


def to_stored_request(request: ReadRequest) -> ReadRequest:
    """Returns the request for the stored fields only. It has at least one column, to give the document count."""
    stored_columns = [column for column in expand_templates(request) if column.field not in FILENAME_FIELDS]
    return replace(request, columns=tuple(stored_columns or [ColumnSpec(f"{TEXT_FLAG}[]", None)]))


def add_derived_fields(batch: FormatBatch, request: ReadRequest, path: str) -> DocumentColumns:
    """Returns the columns of `request`, given a `batch` that was read for `get_stored_request(request)`."""
    batch = batch._replace(origins=batch.origins or [(path, count_documents(batch.documents))])
    documents = {column.flag: _compute_cells(column, batch) for column in request.columns}
    return documents | {key: batch.documents[key] for key in (PROBLEMS_COLUMN, SOURCE_TABLE) if key in batch.documents}


def _compute_cells(column: ColumnSpec, batch: FormatBatch) -> Cells:
    """Returns the cells of `column`: a rendered template, a directory or file name, or a stored column of `batch`."""
    if column.as_json and (parse_template(column) or column.field in FILENAME_FIELDS):
        return encode_text_cells(_compute_cells(column._replace(as_json=False), batch))
    if template := parse_template(column):
        fields = [join_list_cells(_compute_cells(field, batch)) for field in template.fields]
        return _render_template(template.literals, fields)
    if column.field in FILENAME_FIELDS:
        return _compute_filename_cells(column.field, batch.origins)
    return batch.documents[column.flag]


def _compute_filename_cells(field: str, origins: Sequence[tuple[str, int]]) -> Strings:
    """Returns each document's @folder or @file value. `origins` holds (path, document count) pairs."""
    paths, get_name = [path for path, _ in origins], _get_file_stem
    if field.startswith("@folder"):  # Thousands of files share a directory, whose name is computed once.
        paths, get_name = [path[: path.replace(os.sep, "/").rfind("/") + 1] for path in paths], _get_directory_name
    index_by_path = {path: index for index, path in enumerate(dict.fromkeys(paths))}
    # Bytes of a name that are not valid UTF-8 become backslash escapes.
    names = Strings.from_texts([get_name(path).encode(errors="backslashreplace").decode() for path in index_by_path])
    return names[np.repeat([index_by_path[path] for path in paths], [count for _, count in origins])]


def _get_directory_name(path: str) -> str:
    """Returns the name of the directory that contains `path`, resolving a relative one such as `.` or `~`."""
    directory = os.path.dirname(io.redact_path(path))
    name = os.path.basename(directory)
    return os.path.basename(io.to_local_path(directory)) if name in ("", ".", "..", "~") else name


def _get_file_stem(path: str) -> str:
    """Returns the file name without its extension and compression suffix: 'rec.autos.txt.gz' -> 'rec.autos'."""
    name = os.path.basename(io.redact_path(path))
    return os.path.splitext(os.path.splitext(name)[0] if io.get_compression(name) else name)[0]


def _render_template(literals: list[str], fields: list[Strings]) -> Strings:
    """Interleaves `literals` and `fields` for each row. The cell is empty if all its fields are only whitespace."""
    row_count = len(fields[0])
    pool = Strings.concatenate([*fields, Strings.from_texts(literals)])
    # For each document, the indices in `pool` of its first literal, first field, second literal and so on.
    indices = np.empty((row_count, len(literals) + len(fields)), np.int64)
    indices[:, 0::2] = len(fields) * row_count + np.arange(len(literals))
    indices[:, 1::2] = np.arange(len(fields) * row_count).reshape(len(fields), row_count).T
    parts = pool[indices.ravel()]
    offsets = compute_offsets(parts.sizes.reshape(indices.shape).sum(axis=1))
    starts, ends = offsets[:-1], offsets[1:]
    is_empty = np.all(list(map(is_whitespace_only, fields)), axis=0)
    return Strings(parts.join(), starts, np.where(is_empty, starts, ends))
