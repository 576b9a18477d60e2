"""The request and result types that all corpus readers share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.io.archives import list_members, split_archive_path

TEXT_FLAG = "text_field"
SOURCE_TABLE = "source_table"  # With `all_columns`, the last key of each batch. Its value is an Arrow table, not cells.
Cells = Strings | TokenSpans  # For each document one text, or a list of texts.
DocumentColumns = dict[str, Cells]  # The cells of consecutive documents, keyed by `ColumnSpec.flag`.


class ColumnSpec(NamedTuple):
    """A column to read from every document.

    A null becomes an empty cell, or an empty item within a list.
    """

    flag: str  # The requesting option. Several columns of one option are "option[0]", "option[1]" and so on.
    field: str | None  # A name, a path such as `messages.*.role`, a template, @folder or @file. None for plain text.
    allows_lists: bool = False  # Whether a cell may hold a list.
    optional: bool = False  # Whether a file without the field gives empty cells instead of an error.
    parse_numbers: bool = False  # Whether JSON numbers may be reformatted (1.50 becomes 1.5), which is much faster.
    # Whether the cells are `Strings` with the JSON text of the whole value, empty for a null. Text from a JSON file is
    # not validated, so the consumer reports a cell that `json.loads` rejects.
    as_json: bool = False
    may_be_omitted: bool = False  # Whether a record may lack the key if other records have it.
    in_template: bool = False  # For error messages.

    @property
    def is_marked_optional(self) -> bool:
        """Whether the field ends in `?`, which allows a record to lack it."""
        return self.field is not None and self.field.endswith("?")

    @property
    def may_be_absent(self) -> bool:
        return self.optional or self.is_marked_optional

    @property
    def candidate_fields(self) -> list[str]:
        """The names or paths to try, in order. The literal name is first, because a column name may end in `?`."""
        fields = [] if self.field is None else [self.field, self.field.removesuffix("?")]
        return list(dict.fromkeys(fields))

    @property
    def option(self) -> str:
        """The command-line form of `flag`, for error messages."""
        return f"--{self.flag.partition('[')[0]}"


# As the only column of a request for JSON, the unvalidated text of each whole record.
RECORD_COLUMN = ColumnSpec("record", None, as_json=True)


@dataclass(frozen=True)
class ReadRequest:
    """The columns to read from an input, and the parsing options."""

    columns: tuple[ColumnSpec, ...] = (ColumnSpec(TEXT_FLAG, None),)
    encoding: str = "utf-8"
    format: str | None = None  # None detects it from each file's name and first bytes.
    column_names: tuple[str, ...] = ()  # The names of the columns of a table that has no header.
    quotes: str = "auto"
    on_invalid: str | None = None  # The value of --on_invalid; None for a command without that option.
    all_columns: bool = False  # Whether each batch also has SOURCE_TABLE, with all columns in their own types.

    @property
    def text_field(self) -> str | None:
        return next((column.field for column in self.columns if column.flag == TEXT_FLAG), None)


class FormatBatch(NamedTuple):
    """Consecutive documents, as returned by a format reader."""

    documents: DocumentColumns
    origins: Sequence[tuple[str, int]] = ()  # (path, document count) pairs, if the batch covers several files.
    # The file offset of the texts' buffer, if `Strings.from_lines` of those bytes reproduces the texts.
    byte_offset: int | None = None


def count_documents(documents: DocumentColumns) -> int:
    cells = next(iter(documents.values()))
    return len(cells) if isinstance(cells, Strings) else len(cells.row_splits) - 1


def merge_columns(batches: Iterable[DocumentColumns], extra_columns: DocumentColumns) -> Iterator[DocumentColumns]:
    """Adds to each batch its rows of `extra_columns`, which covers the same documents as all `batches` together."""
    start = 0
    for batch in batches:
        rows = np.arange(start, start + count_documents(batch))
        yield batch | {flag: take_cells(cells, rows) for flag, cells in extra_columns.items()}
        start += len(rows)


def attach_source_table(batches: Iterable[DocumentColumns], table: Any) -> Iterator[DocumentColumns]:
    """Adds to each batch its rows of the Arrow `table`, which covers the same documents as all `batches` together."""
    start = 0
    for batch in batches:
        yield batch | {SOURCE_TABLE: table.slice(start, count_documents(batch))}
        start += count_documents(batch)


def get_texts(documents: DocumentColumns) -> Strings:
    """Returns the text column. A text that is a list of words is joined with spaces."""
    return join_list_cells(documents[TEXT_FLAG])


def join_list_cells(cells: Cells) -> Strings:
    """Joins the items of each list cell with spaces. Returns string cells unchanged."""
    if isinstance(cells, Strings):
        return cells
    offsets = compute_offsets(cells.tokens.sizes + 1)[cells.row_splits]
    return Strings(cells.tokens.join(ord(" ")), offsets[:-1], np.maximum(offsets[:-1], offsets[1:] - 1))


def take_cells(cells: Cells, indices: IntArray) -> Cells:
    return cells[indices] if isinstance(cells, Strings) else cells.take(indices)


def create_empty_cells(row_count: int) -> Strings:
    return Strings.from_offsets(np.empty(0, np.uint8), np.zeros(row_count + 1, np.int64))


def format_names(names: Sequence[str]) -> str:
    """Formats at most 30 quoted names for an error message."""
    formatted = ", ".join(map(quote_text, names[:30])) or "none"
    return f"{formatted}, ..." if len(names) > 30 else formatted


def format_row_location(path: str, row_number: int) -> str:
    """Formats a row's location for an error message: "path, row N", or a member's path in an archive of documents.

    `row_number` counts an input's documents from 1 and excludes the header.
    """
    if (archive_path := split_archive_path(path)) and 1 < len(names := list_members(archive_path)) >= row_number:
        return archive_path.format_member_path(names[row_number - 1])
    return f"{io.redact_path(path)}, row {row_number:,}"


def create_row_error(path: str, row_number: int, problem: str) -> Error:
    return Error(f"{format_row_location(path, row_number)}: {problem}")
