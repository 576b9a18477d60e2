"""Validates CSV quoting, which Arrow does not, and detects whether the quotes of a TSV file enclose cells."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import ByteArray, IntArray, inline_kernel, kernel
from tfpipe.core.strings import CR, LF, Strings
from tfpipe.io.lines import MAX_LINE_BYTES, LineBlock, LineError, format_too_long_message
from tfpipe.readers.byte_search import find_byte

_QUOTE, _TAB = b'"\t'
_QUOTING_HINT = (
    'A cell that starts with a quote ends with one, and doubles those inside: "say ""hi""". Or pass --quotes=text.'
)
NUMBER_PATTERN = re.compile(r"[-+]?\d+(\.\d+)?")
_CONTEXT_LINE_COUNT = 1000


class _QuoteError(LineError):
    pass


class _QuoteScanResult(NamedTuple):
    """The result of scanning the quotes of a block of whole lines."""

    rows_end: int  # The offset after the last complete row.
    opening_offset: int  # The last opening quote, or -1.
    stray_offset: int  # A closing quote that does not end its cell, or -1.
    in_quotes: bool  # Whether the lines end inside quotes.


def align_blocks_to_rows(blocks: Iterator[LineBlock], separator: str, path: str) -> Iterator[ByteArray]:
    """Regroups blocks of lines so that none ends inside a quoted cell."""
    pending: list[ByteArray] = []
    in_quotes, opening_line = False, 0
    for block in blocks:
        data = block.lines.data
        rows_end, opening_offset, stray_offset, in_quotes = _scan_quotes(data, ord(separator), in_quotes)
        opening_line = block.get_line_number(opening_offset) if opening_offset >= 0 else opening_line
        if stray_offset >= 0:
            raise _QuoteError(path, opening_line, f"a quoted cell has text after its closing quote. {_QUOTING_HINT}")
        if rows_end:
            yield np.concatenate([*pending, data[:rows_end]]) if pending else data[:rows_end]
            pending = []
        if rows_end < len(data):
            pending.append(data[rows_end:])
        if sum(map(len, pending)) > MAX_LINE_BYTES:
            raise _QuoteError(path, opening_line, f"a quote is never closed, or {format_too_long_message('row')}")
    if in_quotes:
        raise _QuoteError(path, opening_line, f"a quote is never closed; the file may be truncated. {_QUOTING_HINT}")


def detect_quoting(blocks: Iterator[LineBlock], column_count: int, path: str) -> bool:
    """Returns whether the quotes of a TSV file enclose cells, as in spreadsheets, or are text, as in most corpora.

    A file that does not parse as quoted is not quoted. Stray quotes can also pair up by chance, so if quotes join
    lines that could each be a row, the cell values decide.

    Raises:
        LineError: The cell values are inconclusive.
    """
    lines_are_rows, lone_cr, line_number = column_count > 1, False, 0
    ambiguity: tuple[int, Strings] | None = None  # The first line with an open quote, and its context.

    def track_blocks() -> Iterator[LineBlock]:
        nonlocal lone_cr, line_number
        for block in blocks:
            lone_cr, line_number = block.lone_cr, line_number or block.first_line
            yield block

    try:
        for data in align_blocks_to_rows(track_blocks(), "\t", path):
            if lines_are_rows:
                lines = Strings.from_lines(data, lone_cr)
                lines_are_rows, open_index = _scan_lines(lines.data, lines.starts, lines.ends, column_count)
                if open_index >= 0 and ambiguity is None:
                    context = slice(max(0, open_index - _CONTEXT_LINE_COUNT), open_index + _CONTEXT_LINE_COUNT)
                    ambiguity = line_number + open_index, lines[context]
                line_number += len(lines)
    except _QuoteError:
        return False
    if not lines_are_rows or ambiguity is None:
        return True
    is_quoted = _infer_quoting_from_values(ambiguity[1])
    if is_quoted is None:
        problem = (
            "this is ambiguous: a quote opens here and closes on a later line, but each line could also be a row. "
            "Pass --quotes=csv if that is one cell with line breaks, or --quotes=text if the quotes are text."
        )
        raise LineError(path, ambiguity[0], problem)
    return is_quoted


def has_open_quote(blocks: Iterator[LineBlock]) -> bool:
    """Returns whether any line of a TSV file has a cell that starts with a quote and does not end with one."""
    return any(_has_open_quote(block.lines.data, block.lines.starts, block.lines.ends) for block in blocks)


@kernel
def _has_open_quote(data: ByteArray, starts: IntArray, ends: IntArray) -> bool:
    index = 0
    while index < len(starts) and not _scan_quotes(data[starts[index] : ends[index]], _TAB, False)[3]:
        index += 1
    return index < len(starts)


def _infer_quoting_from_values(lines: Strings) -> bool | None:
    """Returns whether quotes enclose cells, or None if that is ambiguous.

    Compares the cells that lie between an opening and a closing quote with the other values of their column.
    """
    unenclosed_values, enclosed_values = defaultdict[int, set[str]](set), defaultdict[int, set[str]](set)
    in_quotes = False
    for line in lines:
        for column, cell in enumerate(line.split("\t") if line else []):
            was_in_quotes = in_quotes
            if in_quotes or cell.startswith('"'):
                in_quotes = _QuoteScanResult(*_scan_quotes(Strings.from_text(cell).data, _TAB, in_quotes)).in_quotes
            if in_quotes == was_in_quotes:
                (enclosed_values if in_quotes else unenclosed_values)[column].add(
                    "0" if NUMBER_PATTERN.fullmatch(cell) else cell
                )
    if any(unenclosed_values[column] == {"0"} and cells != {"0"} for column, cells in enclosed_values.items()):
        return True  # As rows, they would put text into a column of numbers.
    if any(cells <= unenclosed_values[column] - {""} for column, cells in enclosed_values.items()):
        return False  # They repeat the numbers or labels of their column.
    return None


@kernel
def _scan_lines(data: ByteArray, starts: IntArray, ends: IntArray, column_count: int) -> tuple[bool, int]:
    """Returns whether all non-empty lines have `column_count` cells.

    Also returns the index of the first line that ends inside quotes, or -1.
    """
    open_index = -1
    for i in range(len(starts)):
        line = data[starts[i] : ends[i]]
        tab_count = 0
        for byte in line:
            tab_count += byte == _TAB
        if len(line) and tab_count != column_count - 1:
            return False, -1
        if open_index < 0 and _scan_quotes(line, _TAB, False)[3]:
            open_index = i
    return True, open_index


@inline_kernel
def _is_cell_boundary(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == LF) | (byte == CR)


@kernel
def _scan_quotes(data: ByteArray, separator: int, in_quotes: bool) -> tuple[int, int, int, bool]:
    """Scans the quotes of `data`, starting in the state `in_quotes`. Returns the fields of `_QuoteScanResult`."""
    rows_end, opening_offset, unquoted_start = 0, -1, 0
    offset = find_byte(data, 0, _QUOTE)
    while offset < len(data):
        if not in_quotes:
            if offset == 0 or _is_cell_boundary(data[offset - 1], separator):  # Anywhere else a quote is literal text.
                in_quotes, opening_offset = True, offset
                for previous in range(offset - 1, unquoted_start - 1, -1):
                    if data[previous] == LF or data[previous] == CR:
                        rows_end = previous + 1
                        break
        elif offset + 1 < len(data) and data[offset + 1] == _QUOTE:
            offset += 1
        elif offset + 1 == len(data) or _is_cell_boundary(data[offset + 1], separator):
            in_quotes, unquoted_start = False, offset + 1
        else:
            return rows_end, opening_offset, offset, in_quotes
        offset = find_byte(data, offset + 1, _QUOTE)
    return rows_end if in_quotes else len(data), opening_offset, -1, in_quotes
