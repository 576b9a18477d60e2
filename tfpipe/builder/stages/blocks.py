"""A block: the few megabytes of a corpus that one task works on, and how the task loads them."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xxhash

from tfpipe import io
from tfpipe.builder.inputs import create_changed_input_error
from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.shuffle import Shuffle
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.core.errors import Error
from tfpipe.core.kernels import IntArray
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import InvalidValueError
from tfpipe.fields.words import to_item_lists
from tfpipe.readers.documents import TEXT_FLAG, Cells, DocumentColumns, format_row_location, take_cells

TextExtent = tuple[int, int, str]  # The offset, size and checksum of texts that were left in their file.


class StagedRowRange(NamedTuple):
    """Consecutive rows of a staged block."""

    path: str
    first_row: int
    row_count: int


class CorpusBlock(NamedTuple):
    """All that a task needs to find a staged block's documents."""

    number: int
    source: str  # "text", which --splits divides, or the split that its files are.
    first_row: int  # In its source.
    paths: list[str]  # Of the files that it has rows of.
    file_starts: IntArray  # Where each of those starts, as a row of the source.
    nbytes: int
    path: str  # Of the staged file, whose groups hold `columns`.
    columns: list[str]
    text_extent: TextExtent | None
    aligned_ranges: dict[str, list[StagedRowRange]]  # Its rows of aligned files and of --decontaminate, by flag.
    drop_shuffles: dict[str, Shuffle]  # The results of each `CorpusFilter` that has run, by reason.
    split_shuffle: Shuffle | None = None  # The assignments of --stratify.
    position_in_source: tuple[int, int] = (0, 0)  # For --split_by=position: the kept documents before it, and in all.

    def describe_row(self, row: int) -> str:
        """Returns the file and row number of a row of the source, for a message."""
        file = int(self.file_starts.searchsorted(row, "right")) - 1
        return format_row_location(self.paths[file], row - int(self.file_starts[file]) + 1)

    @contextlib.contextmanager
    def locate_errors(self, rows: IntArray) -> Iterator[None]:
        """Converts an `InvalidValueError`, whose index refers to `rows`, to an `Error` that names the file and row."""
        try:
            yield
        except InvalidValueError as error:
            raise Error(f"{self.describe_row(int(rows[error.document_index]))}: {error.problem}") from None


def load_block(workspace: Workspace, block: CorpusBlock) -> DocumentColumns:
    """Returns all columns of `block`, from its scratch file, its input file and its aligned files."""
    cells: DocumentColumns = {
        flag: scratch.unflatten_cells(*workspace.load_scratch(block.path, i)) for i, flag in enumerate(block.columns)
    }
    if block.text_extent:
        cells[TEXT_FLAG] = _reread_texts(block.paths[0], *block.text_extent)
    return cells | {flag: _load_row_ranges(workspace, ranges) for flag, ranges in block.aligned_ranges.items()}


def _reread_texts(path: str, offset: int, size: int, checksum: str) -> Strings:
    """Returns the lines in a byte range of an input file. Raises if they differ from `checksum`."""
    [data] = io.read_ranges(path, [(offset, size)])
    if xxhash.xxh3_64_hexdigest(data.data) != checksum:  # Kernels rely on the UTF-8 that was checked.
        raise create_changed_input_error(path)
    return Strings.from_lines(data)


def _load_row_ranges(workspace: Workspace, ranges: list[StagedRowRange]) -> Cells:
    staged = {
        path: scratch.unflatten_cells(*workspace.load_scratch(path))
        for path in dict.fromkeys(row_range.path for row_range in ranges)
    }
    return concatenate_cells(
        [take_cells(staged[path], np.arange(first, first + count)) for path, first, count in ranges]
    )


def concatenate_cells(parts: list[Cells]) -> Cells:
    """Concatenates parts of one column. If only some have lists, the strings of the others are split at whitespace."""
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(part, TokenSpans) for part in parts):
        parts = list(map(to_item_lists, parts))
    return (Strings if isinstance(parts[0], Strings) else TokenSpans).concatenate(parts)  # type: ignore[arg-type]


def get_byte_count(cells: Cells) -> int:
    return (cells if isinstance(cells, Strings) else cells.tokens).nbytes
