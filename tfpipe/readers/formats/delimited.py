"""The reader that CSV and TSV share. Arrow parses the cells."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from tfpipe import io
from tfpipe.core.errors import quote_text
from tfpipe.core.kernels import ByteArray
from tfpipe.core.strings import CR, LF, Strings
from tfpipe.io.lines import LineBlock
from tfpipe.readers.columns import table_to_documents
from tfpipe.readers.documents import (
    SOURCE_TABLE,
    ColumnSpec,
    DocumentColumns,
    FormatBatch,
    ReadRequest,
    create_row_error,
)
from tfpipe.readers.field_paths import FieldPath, build_shape, match_field_names, resolve_field_paths
from tfpipe.readers.formats.header import HeaderRow, find_header, parse_rows, read_search_lines, skip_header
from tfpipe.readers.formats.quotes import align_blocks_to_rows, detect_quoting, has_open_quote
from tfpipe.readers.invalid_rows import InvalidRows
from tfpipe.readers.json_cells import encode_text_cells
from tfpipe.readers.source import InputSource
from tfpipe.readers.source_tables import cast_csv_columns, infer_csv_types

SEPARATORS = {"csv": ",;\t", "tsv": "\t,;"}  # By format, in order of preference.
# The first line ends in a lone CR. A line break within quotes is ignored: Excel on old Macs wrote LF there.
_ROWS_END_WITH_CR = re.compile(rb'(?:"[^"\r]*+"|[^\r\n])*+\r(?!\n)(?!\Z)')
_LONE_CRS = re.compile(rb"(?<!\r)\r++(?=[^\n])")
# Arrow ends a row at any CR. During parsing, a CR within a cell is escaped as these Unicode noncharacters.
_ESCAPED_CR = "\ufdd0\ufdef"
_TEXT_FLAGS = ("text_field", "pair_field", "target_field")  # Their columns stay strings in SOURCE_TABLE.


class _DelimitedLayout(NamedTuple):
    header: HeaderRow
    is_quoted: bool
    column_indices: dict[str, int]  # The index of each column to read, by name.
    names_origin: str  # The source of the column names, for error messages.
    has_ambiguous_quotes: bool = False  # Whether --quotes=csv and --quotes=text may give different rows.


def read_delimited(source: InputSource, request: ReadRequest, separators: str) -> Iterator[FormatBatch]:
    """Reads a delimited file whose separator is one of `separators`, in order of preference."""
    batches = _read_strings(source, request, separators)
    if not request.all_columns:
        yield from batches
        return
    # A first pass infers the types, so that a column has the same one in every batch.
    data_types = infer_csv_types(batch.documents[SOURCE_TABLE] for batch in batches)
    text_fields = [field for x in request.columns if x.flag in _TEXT_FLAGS for field in x.candidate_fields]
    for batch in _read_strings(source, request, separators):
        table: Any = batch.documents[SOURCE_TABLE]
        text_names = {name for field in text_fields for name in match_field_names(field, table.column_names)}
        data_types = {index: x for index, x in data_types.items() if table.column_names[index] not in text_names}
        yield FormatBatch(batch.documents | {SOURCE_TABLE: cast_csv_columns(table, data_types)})


def _read_strings(source: InputSource, request: ReadRequest, separators: str) -> Iterator[FormatBatch]:
    """Reads the file once. All columns of SOURCE_TABLE are strings."""
    input_name = io.redact_path(source.path)
    lone_cr = _ROWS_END_WITH_CR.match(source.head) is not None
    with source.open_lines(lone_cr) as blocks:
        header, body = find_header(blocks, source.path, request, separators)
        paths = resolve_field_paths(request, build_shape((field, "") for field in header.names), input_name)
        column_indices = {path[0]: header.names.index(path[0]) for path in paths.values() if path}
        if request.all_columns:  # Of the columns that share a name, the first. Unnamed ones are left out.
            column_indices = {name: header.names.index(name) for name in header.names if name} | column_indices
        # If every field is optional and absent, one column is still needed for the row count.
        column_indices = column_indices or {"": 0}
        names_origin = "--columns names" if request.column_names else "the header has"
        layout = _DelimitedLayout(header, request.quotes != "text", column_indices, names_origin)
        if header.separator != "\t" or request.quotes != "auto":
            yield from _read_batches(body, layout, paths, request, source.path)
            return
        layout = layout._replace(is_quoted=detect_quoting(map(_escape_lone_crs, body), len(header.names), source.path))
    if request.on_invalid == "skip":  # `detect_quoting` is reliable only if all rows have the header's width.
        with source.open_lines(lone_cr) as blocks:
            layout = layout._replace(has_ambiguous_quotes=has_open_quote(skip_header(header, blocks)))
    with source.open_lines(lone_cr) as blocks:
        yield from _read_batches(skip_header(header, blocks), layout, paths, request, source.path)


def read_head_rows(source: InputSource, separators: str) -> list[list[list[str]]]:
    """Returns, for each of `separators`, the cells of the rows among which `find_header` searches."""
    with source.open_lines(_ROWS_END_WITH_CR.match(source.head) is not None) as blocks:
        lines, _ = read_search_lines(blocks, source.path)
    return [[row.names for row in parse_rows(lines, separator)] for separator in separators]


def _to_documents(table: Any, paths: Mapping[ColumnSpec, FieldPath | None], path: str) -> DocumentColumns:
    """Converts `table` like `table_to_documents`, and encodes the cells of `as_json` columns as JSON strings."""
    documents = table_to_documents(table, paths, path)
    return documents | {column.flag: encode_text_cells(documents[column.flag]) for column in paths if column.as_json}


def _read_batches(
    body: Iterator[LineBlock],
    layout: _DelimitedLayout,
    paths: Mapping[ColumnSpec, FieldPath | None],
    request: ReadRequest,
    path: str,
) -> Iterator[FormatBatch]:
    """Parses the lines after the header into batches. A row with the wrong cell count is reported or skipped."""
    row_offset, has_escaped_crs = 0, False

    def escape_blocks() -> Iterator[LineBlock]:
        nonlocal has_escaped_crs
        for block in body:
            escaped = _escape_lone_crs(block)
            has_escaped_crs = has_escaped_crs or escaped is not block
            yield escaped

    if layout.is_quoted:
        chunks = align_blocks_to_rows(escape_blocks(), layout.header.separator, path)
    else:
        chunks = (block.lines.data for block in escape_blocks())
    for data in chunks:
        table, malformed = _parse_rows(data, layout, path, row_offset)
        invalid_rows = InvalidRows(request, lambda index, problem: create_row_error(path, index + 1, problem))
        for index, row in malformed.items():
            _reject_row(row, row_offset + index, layout, request, invalid_rows)
        if malformed:
            table = _insert_null_rows(table, list(malformed))
        columns = {name: table[str(column_index)] for name, column_index in layout.column_indices.items()}
        if has_escaped_crs:
            columns = {
                name: pyarrow.compute.replace_substring(cells, _ESCAPED_CR, "\r") for name, cells in columns.items()
            }
        documents = _to_documents(pa.table(columns), paths, path)
        if request.all_columns:
            documents[SOURCE_TABLE] = pa.table(list(columns.values()), [name.strip() for name in columns])
        yield from map(
            FormatBatch, invalid_rows.attach_problems([documents], range(row_offset, row_offset + len(table)))
        )
        row_offset += len(table)


def _reject_row(
    row: Any, index: int, layout: _DelimitedLayout, request: ReadRequest, invalid_rows: InvalidRows
) -> None:
    """Reports a row with the wrong cell count to `invalid_rows`. Raises if a quote may have joined or split rows."""
    text = quote_text(row.text.replace(_ESCAPED_CR, "\r"))
    problem = f"{text} has {row.actual_columns} cell(s), but {layout.names_origin} {row.expected_columns}."
    if layout.has_ambiguous_quotes:
        hint = "To skip this row, pass --quotes=csv if the file's quotes enclose cells, or else --quotes=text."
        raise invalid_rows.create_error(index, f"{problem} {hint}")
    if request.quotes != "text" and (row.text.count('"') % 2 or "\n" in row.text or "\r" in row.text):
        raise invalid_rows.create_error(index, f"{problem} A misplaced quote may have joined or split rows here.")
    invalid_rows.add(index, problem)


def _insert_null_rows(table: Any, indices: list[int]) -> Any:
    """Returns `table` with null rows inserted so that they are at `indices` in the result."""
    is_null = np.zeros(len(table) + len(indices), np.bool_)
    is_null[indices] = True
    return table.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))


def _escape_lone_crs(block: LineBlock) -> LineBlock:
    """Replaces each CR that does not end a line with _ESCAPED_CR. Returns `block` itself if there is none."""
    lines = block.lines
    if block.lone_cr:
        return block
    cr_offsets = np.flatnonzero(lines.data[:-1] == CR)
    if (lines.data[cr_offsets + 1] == LF).all():
        return block
    data = _LONE_CRS.sub(lambda match: _ESCAPED_CR.encode() * len(match[0]), lines.data.tobytes())
    return block._replace(lines=Strings.from_lines(np.frombuffer(data, np.uint8)))


def _parse_rows(data: ByteArray, layout: _DelimitedLayout, path: str, row_offset: int) -> tuple[Any, dict[int, Any]]:
    """Returns the rows that have the header's number of cells, and the others by their index among both."""
    separator, malformed, blank_count = layout.header.separator, {}, 0

    def handle_invalid_row(row: Any) -> str:
        nonlocal blank_count
        if row.text.replace(separator, "").strip():
            malformed[row.number - 1 - blank_count] = row
        else:
            blank_count += 1
        return "skip"

    column_names = [str(index) for index in range(len(layout.header.names))]
    selected_names = [column_names[index] for index in layout.column_indices.values()]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=column_names),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if layout.is_quoted else False,
                newlines_in_values=layout.is_quoted,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(selected_names, pa.large_string()),
                include_columns=selected_names,
            ),
        )
    except pa.ArrowException as error:
        raise create_row_error(
            path, row_offset + 1, f"the table cannot be parsed from this row on ({error})."
        ) from None
    return table, malformed
