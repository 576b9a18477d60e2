"""word2vec text, GloVe and fastText .vec: a word and its numbers on each line, after an optional header."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, FloatArray
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered
from tfpipe.io.lines import LineBlock, LineError
from tfpipe.vectors.float_parsing import PADDING, find_word_ends, parse_rows
from tfpipe.vectors.rows import MAX_DIM, VectorBlock, WordSelector

HEADER = re.compile(rb"[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]*")
NUMBER = re.compile(rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan(?:\(ind\))?|inf|infinity)", re.IGNORECASE)
_FIELD = re.compile(rb"[^ \t]+")
_MAX_FIELDS_BEFORE_TAB = 8  # A later tab separates values, and does not end the word.


class VectorFileLayout(NamedTuple):
    dim: int
    row_count: int | None  # From the header, if there is one.
    first_row_line: int
    dim_source: str  # For messages: where the dimension comes from.


def split_row(line: bytes) -> tuple[bytes, list[bytes]]:
    """Splits `line` into its word, which may contain spaces, and its trailing numbers.

    For example, b'. . . 3 4' gives b'. . .' and [b'3', b'4'].
    """
    fields = list(_FIELD.finditer(line))
    first, start = _count_min_word_fields(line), len(fields)
    while start > first and NUMBER.fullmatch(fields[start - 1][0]):
        start -= 1
    word = line[: fields[start].start() - 1] if start < len(fields) else line
    return word.strip(b" \t") or word, [field[0] for field in fields[start:]]


def _count_min_word_fields(line: bytes) -> int:
    r"""Returns the number of fields that belong to the word even if they are numeric: 2 for b'route 66\t1\t2'."""
    if line[:1] in b" \t":  # The word may be a space.
        return 0
    before_tab, tab, _ = line.rstrip().partition(b"\t")
    count = len(_FIELD.findall(before_tab))
    return count if tab and count <= _MAX_FIELDS_BEFORE_TAB else 1


def read_layout(blocks: Iterator[LineBlock], path: str) -> tuple[VectorFileLayout, Iterator[LineBlock]]:
    """Infers the layout from the first two nonblank lines. Returns it and an iterator over all of `blocks`."""
    consumed_blocks: list[LineBlock] = []
    rows: list[tuple[int, bytes]] = []
    for block in blocks:
        consumed_blocks.append(block)
        for i in range(len(block.lines)):
            if len(rows) < 2 and (line := block.lines.get_bytes(i)).strip():
                rows.append((block.first_line + i, line))
        if len(rows) == 2:
            break
    if not rows:
        raise Error(f"{io.redact_path(path)} is empty.")
    (line_number, first), header = rows[0], HEADER.fullmatch(rows[0][1])
    # "2 5" is the word 2 with one value if the next row has one value too, unless it reads as a header for that.
    if header and (len(rows) == 1 or int(header[2]) == 1 or len(split_row(rows[1][1])[1]) != 1):
        layout = VectorFileLayout(int(header[2]), int(header[1]), line_number + 1, "the header says")
    else:
        layout = VectorFileLayout(len(split_row(first)[1]), None, line_number, f"line {line_number:,} has")
    if not 0 < layout.dim <= MAX_DIM:
        expected = f"a word and 1 to {MAX_DIM:,} numbers with spaces between them, or a header like '400000 300'"
        raise LineError(path, line_number, f"found {quote_text(first)} where a vector file starts with {expected}.")
    return layout, chain(consumed_blocks, blocks)


def read_rows(
    blocks: Iterator[LineBlock], layout: VectorFileLayout, path: str, selector: WordSelector
) -> Iterator[VectorBlock]:
    return map_ordered(lambda item: _parse_block(*item, layout, path, selector), _mark_last_block(blocks))


def _mark_last_block(blocks: Iterator[LineBlock]) -> Iterator[tuple[LineBlock, bool]]:
    """Yields each of one or more `blocks`, with whether it is the last."""
    previous = next(blocks)
    for block in blocks:
        yield previous, False
        previous = block
    yield previous, True


def _parse_block(
    block: LineBlock, is_last: bool, layout: VectorFileLayout, path: str, selector: WordSelector
) -> VectorBlock:
    """Parses the selected rows of `block` with the kernels, and falls back to Python for irregular lines."""
    lines = block.lines
    word_ends, is_irregular = np.empty(len(lines), np.int64), np.empty(len(lines), np.bool_)
    find_word_ends(lines.data, lines.starts, lines.ends, word_ends, is_irregular)
    # The kernel reads a little past a line, so the block's last lines get a padded copy. They are parsed even if
    # they are not selected, so that a truncated file is detected under pruning.
    near_end = lines.ends + PADDING > len(lines.data)
    near_end[-1] = True
    is_row = np.arange(len(lines)) >= layout.first_row_line - block.first_line
    is_irregular |= lines.sizes < 2 * layout.dim  # Too short for `dim` values, so a wrong header allocates nothing.
    word_starts, fallback_values = lines.starts.copy(), {}

    def parse_in_python(i: int) -> None:
        line, is_last_line = lines.get_bytes(i), is_last and i == len(lines) - 1
        is_row[i] = bool(line.strip())
        if is_row[i]:
            word, fallback_values[i] = _parse_line(line, layout, path, block.first_line + i, is_last_line)
            word_starts[i] += line.index(word)
            word_ends[i] = word_starts[i] + len(word)

    for i in np.flatnonzero(is_irregular & is_row).tolist():
        parse_in_python(i)
    rows = np.flatnonzero(is_row)
    while True:
        raw_words = Strings(lines.data, word_starts[rows], word_ends[rows])
        words, keep_mask, undecodable_count = selector.select_words(raw_words)
        parsed_rows = rows[keep_mask | near_end[rows]]
        values, failed = _parse_values(Strings(lines.data, word_ends[parsed_rows], lines.ends[parsed_rows]), layout.dim)
        new_failures = [i for i in parsed_rows[failed].tolist() if i not in fallback_values]
        previous_ends = word_ends[new_failures]
        for i in new_failures:
            parse_in_python(i)
        # A word that extends past its first space changes the selection, which is then repeated.
        if (word_ends[new_failures] == previous_ends).all():
            break
    for index in np.flatnonzero(failed).tolist():
        values[index] = fallback_values[parsed_rows[index]]
    if not keep_mask.all():
        values = values[keep_mask[keep_mask | near_end[rows]]]
    return VectorBlock(words[keep_mask].compact(), values, len(rows), undecodable_count)


def _parse_values(texts: Strings, dim: int) -> tuple[FloatArray, BoolArray]:
    """Parses `dim` numbers from each of `texts`. Returns the matrix, and the mask of rows that failed."""
    values, failed = np.empty((len(texts), dim), np.float32), np.empty(len(texts), np.bool_)
    in_place_count = int(np.searchsorted(texts.ends, len(texts.data) - PADDING, side="right"))
    parse_rows(texts.data, texts.starts[:in_place_count], texts.ends[:in_place_count], values, failed)
    if in_place_count < len(texts):
        tail = slice(in_place_count, None)
        start = texts.starts[in_place_count]
        padded = np.frombuffer(texts.data[start:].tobytes() + bytes(PADDING), np.uint8)
        parse_rows(padded, texts.starts[tail] - start, texts.ends[tail] - start, values[tail], failed[tail])
    return values, failed


def _parse_line(
    line: bytes, layout: VectorFileLayout, path: str, line_number: int, is_last_line: bool
) -> tuple[bytes, FloatArray]:
    """Returns the word and vector of `line`, or raises a LineError that says why it is invalid."""
    word, numbers = split_row(line)
    if line[:1] in b" \t" and len(numbers) == layout.dim + 1:  # Indented, and the word is a number.
        word, numbers = numbers[0], numbers[1:]
    hint = "\nThe file ends on this line, so the download may be incomplete." if is_last_line else ""
    if len(numbers) != layout.dim:
        first, *rest = _FIELD.findall(line)
        if len(rest) == layout.dim:
            invalid_field = next(x for x in rest if not NUMBER.fullmatch(x)) if len(numbers) < len(rest) else first
            problem = f"the vector for {quote_text(first)} holds {quote_text(invalid_field)}, which is not a number."
            raise LineError(path, line_number, problem + hint)
        word, count = (word, len(numbers)) if numbers else (first, len(rest))
        actual = f"the vector for {quote_text(word)} has {count:,} {'value' if count == 1 else 'values'}"
        raise LineError(path, line_number, f"{actual}, but {layout.dim_source} {layout.dim:,}.{hint}")
    with np.errstate(over="ignore"):
        values = np.array([float(text.partition(b"(")[0]) for text in numbers]).astype(np.float32)
    if not np.isfinite(values).all():
        invalid_field = numbers[int(np.isfinite(values).argmin())]
        problem = f"the vector for {quote_text(word)} holds {quote_text(invalid_field)}, which is not a finite float32."
        raise LineError(path, line_number, f"{problem} Did training diverge?")
    return word, values
