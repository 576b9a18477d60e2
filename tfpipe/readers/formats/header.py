"""Detects the header and the separator of a CSV or TSV file."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product, takewhile
from typing import NamedTuple

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.strings import Strings
from tfpipe.io.lines import LineBlock
from tfpipe.readers.documents import ReadRequest, format_names
from tfpipe.readers.field_paths import match_field_names
from tfpipe.readers.formats.quotes import NUMBER_PATTERN

_MAX_SEARCH_LINES, _MAX_SEARCH_BYTES = 100, 1 << 20
_SEPARATOR_LINE = re.compile(r"sep=.")  # Some programs write this first line for Excel.
_MAX_SINGLE_COLUMN_TITLES = 2  # In a one-column file, only the line count distinguishes titles from rows.


class HeaderRow(NamedTuple):
    separator: str
    names: list[str]
    start_line: int = 0  # The zero-based index of its first line in the file.
    end_line: int = 0  # The index of the line after it.


def find_header(
    blocks: Iterator[LineBlock], path: str, request: ReadRequest, separators: str
) -> tuple[HeaderRow, Iterator[LineBlock]]:
    """Returns the header, and the blocks of lines after it."""
    lines, sample_blocks = read_search_lines(blocks, path)
    header = (_build_explicit_header if request.column_names else _detect_header)(lines, path, request, separators)
    return header, skip_header(header, chain(sample_blocks, blocks))


def read_search_lines(blocks: Iterator[LineBlock], path: str) -> tuple[list[str], list[LineBlock]]:
    """Returns the lines that may hold the header, and the blocks that were consumed."""
    sample_blocks: list[LineBlock] = []
    byte_count = 0
    for block in blocks:
        sample_blocks.append(block)
        byte_count += len(block.lines.data)
        if block.first_line > _MAX_SEARCH_LINES or byte_count >= _MAX_SEARCH_BYTES // 2:
            break
    lines = [line for block in sample_blocks for line in block.lines[:_MAX_SEARCH_LINES]][:_MAX_SEARCH_LINES]
    if not any(line.strip() for line in lines):
        raise Error(f"{io.redact_path(path)} is empty.")
    return lines, sample_blocks


def parse_rows(lines: list[str], separator: str) -> Iterator[HeaderRow]:
    """Yields the consecutive rows of `lines`, without Excel's `sep=` line."""
    start_line = int(bool(_SEPARATOR_LINE.fullmatch(lines[0])))
    while start_line < len(lines):
        yield (row := _parse_row(lines, start_line, separator))
        start_line = row.end_line


def skip_header(header: HeaderRow, blocks: Iterator[LineBlock]) -> Iterator[LineBlock]:
    """Yields `blocks` without the header and the lines above it."""
    for block in blocks:
        skip_count = header.end_line - (block.first_line - 1)
        if skip_count <= 0:
            yield block
        elif skip_count < len(block.lines):
            rest = Strings.from_lines(block.lines.data[block.lines.starts[skip_count] :], block.lone_cr)
            yield block._replace(lines=rest, first_line=header.end_line + 1)


def _build_explicit_header(lines: list[str], path: str, request: ReadRequest, separators: str) -> HeaderRow:
    """Builds the header from --columns, with the separator that gives the most rows that many cells."""
    names, start = list(request.column_names), int(bool(_SEPARATOR_LINE.fullmatch(lines[0])))
    non_blank_indices = [i for i in range(start, len(lines)) if lines[i].strip()] or [0]

    def matches_width(row: HeaderRow) -> bool:
        return len(row.names) >= len(names) and not any(row.names[len(names) :])  # Rows may end in separators.

    def count_matching_rows(separator: str) -> int:
        return sum(matches_width(_parse_row(lines, i, separator)) for i in non_blank_indices)

    # With one name, any separator that the file lacks would match.
    separator = max(separators, key=count_matching_rows) if len(names) > 1 else separators[0]
    first_row = _parse_row(lines, non_blank_indices[0], separator)
    # One of several files may still have a header: the same one or, as in CoLA's test file, a narrower one.
    if not matches_width(first_row):
        candidates = [_parse_row(lines, non_blank_indices[0], candidate) for candidate in separators]
        matches = (
            row
            for variant in _get_request_variants(request)
            for row in candidates
            if _has_required_fields(row, variant)
        )
        return next(matches, HeaderRow(separator, names, end_line=start))
    names += first_row.names[len(names) :]
    if all(match_field_names(name, [cell]) for name, cell in zip(names, first_row.names, strict=True)):
        return first_row._replace(names=names)
    _check_not_header(first_row, lines, path)
    return HeaderRow(separator, names, end_line=start)


def _check_not_header(first_row: HeaderRow, lines: list[str], path: str) -> None:
    """Raises if `first_row` looks like a header: it has no numeric cell, but is above a column of numbers."""
    if any(NUMBER_PATTERN.fullmatch(cell) or not cell for cell in first_row.names):
        return
    rows, row = [], first_row
    while row.end_line < len(lines):
        row = _parse_row(lines, row.end_line, first_row.separator)
        if len(row.names) == len(first_row.names):
            rows.append(row.names)
    is_numeric = [all(map(NUMBER_PATTERN.fullmatch, column)) for column in zip(*rows, strict=True)]
    if len(rows) > 1 and any(is_numeric[i] and re.search(r"\w", first_row.names[i]) for i in range(len(is_numeric))):
        raise Error(
            f"{io.redact_path(path)} seems to have the header {format_names(first_row.names)}, "
            "which --columns would read as a document. Omit --columns and use those names. "
            "If it is not a header, add one to the file."
        )


def _get_required_fields(request: ReadRequest) -> list[list[str]]:
    """Returns the candidate names of each column that a file must have."""
    return [column.candidate_fields for column in request.columns if column.field and not column.optional]


def _get_request_variants(request: ReadRequest) -> list[ReadRequest]:
    """Returns `request`, and then `request` without the fields that end in `?`, which a header may lack."""
    required = replace(request, columns=tuple(column for column in request.columns if not column.is_marked_optional))
    return list(dict.fromkeys([request, required]))


def _count_required_fields(row: HeaderRow, request: ReadRequest) -> int:
    """Returns how many of the required fields of `request` are among the cells of `row`."""
    return sum(any(match_field_names(field, row.names) for field in fields) for fields in _get_required_fields(request))


def _has_required_fields(row: HeaderRow, request: ReadRequest) -> bool:
    """Returns whether `request` has required fields, and all of them are among the cells of `row`."""
    return 0 < _count_required_fields(row, request) == len(_get_required_fields(request))


def _detect_header(lines: list[str], path: str, request: ReadRequest, separators: str) -> HeaderRow:
    """Returns the first row that has all required fields or else, for the error message, the closest match."""
    candidates = []
    for variant, i in product(_get_request_variants(request), range(len(lines))):
        rows = [_parse_row(lines, i, separator) for separator in separators]
        if matches := [row for row in rows if _has_required_fields(row, variant)]:
            header = max(matches, key=lambda row: len(row.names))
            _check_title_lines(header, lines, path, [fields[0] for fields in _get_required_fields(variant)])
            return header
        candidates += rows
    return max(candidates, key=lambda row: (_count_required_fields(row, request), sum(map(bool, row.names)) > 1))


def _check_title_lines(header: HeaderRow, lines: list[str], path: str, required_fields: list[str]) -> None:
    """Raises if the lines just above `header` are table rows, so that it is a data row that contains a field name."""
    preceding_rows = (
        _parse_row([line.strip(" ")], 0, header.separator).names for line in reversed(lines[: header.start_line])
    )
    width = sum(map(bool, header.names))
    full_rows = [cells for cells in takewhile(any, preceding_rows) if sum(map(bool, cells)) >= width]
    if len(full_rows) > (_MAX_SINGLE_COLUMN_TITLES if width == 1 else 0):
        raise Error(
            f"{io.redact_path(path)} seems to have the fields {format_names(full_rows[-1])}, "
            f"and {format_names(required_fields)} only on line {header.start_line + 1}. "
            "If that line is the header, put an empty line above it. "
            "If the file has none, name its columns with --columns."
        )


def _parse_row(lines: list[str], start_line: int, separator: str) -> HeaderRow:
    """Parses the row that starts at `lines[start_line]`. It spans further lines only within well-formed quotes."""
    for end_line, strict in ((len(lines), True), (start_line + 1, False)):
        rows = csv.reader(
            (line.replace("\r", " ") + "\n" for line in lines[start_line:end_line]),
            delimiter=separator,
            skipinitialspace=True,
            strict=strict,
        )
        try:
            return HeaderRow(separator, next(rows, []), start_line, start_line + rows.line_num)
        except csv.Error:  # A stray quote, or too long for a header.
            continue
    return HeaderRow(separator, [], start_line, start_line + 1)
