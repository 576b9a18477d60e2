"""Runs --filter in the first stage: once for each row, while the readers still have all of its columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tfpipe import io
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.scratch import ScratchFileError
from tfpipe.core.errors import Error
from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered
from tfpipe.fields.base import FieldBuilder
from tfpipe.readers import reader
from tfpipe.readers.documents import SOURCE_TABLE, DocumentColumns, ReadRequest, format_row_location, join_list_cells
from tfpipe.readers.invalid_rows import get_problems
from tfpipe.readers.reader import DocumentBatch, InputSlice
from tfpipe.transforms.user_filter import FILTER, FilterError, FilterFunction

_CHECKSUM_PATH = "filter-checksum"


class SplitFilter(NamedTuple):
    """Applies the function to the batches of one input split."""

    function: FilterFunction
    input_split: list[InputSlice]
    request: ReadRequest
    first_table_row: int  # Where the input split starts, if it is part of a table in memory.
    text_field: FieldBuilder | None  # The function does not get the rows that this field finds blank.

    def add_verdicts(self, batches: Iterator[DocumentBatch]) -> Iterator[DocumentBatch]:
        """Replaces each batch's SOURCE_TABLE with the column that `VerdictFilter` reads."""
        return map_ordered(lambda item: self._filter_batch(*item), _number_batches(batches))

    def _filter_batch(self, batch: DocumentBatch, first_row: int) -> DocumentBatch:
        from tfpipe.readers.source_tables import take_record_batch  # A plain-text build does not import pyarrow.

        documents = dict(batch.documents)
        table: Any = documents.pop(SOURCE_TABLE)
        indices, is_dropped = self._select_rows(documents, len(table)), np.zeros(len(table), np.bool_)
        if len(indices):
            try:
                is_dropped[indices] = ~self.function(take_record_batch(table, indices))
            except FilterError as error:
                bounds = indices[[0, -1] if error.index is None else [error.index] * 2]
                location = self._describe_rows(batch, first_row, *bounds.tolist())
                raise Error(f"{location}: the filter {self.function.name} {error.problem}") from error.__cause__
        verdicts = Strings.from_offsets(np.full(is_dropped.sum(), ord("x"), np.uint8), compute_offsets(is_dropped))
        return batch._replace(documents=documents | {FILTER: verdicts})

    def _select_rows(self, documents: DocumentColumns, row_count: int) -> IntArray:
        """Returns the indices of the rows that are neither unparsable nor blank. Earlier filters drop the others."""
        is_selected = np.ones(row_count, np.bool_)
        is_selected[list(get_problems(documents))] = False
        if field := self.text_field:
            is_blank = field.find_blank_rows(field.prepare_cells(documents))
            is_selected &= True if is_blank is None else ~is_blank
        return np.flatnonzero(is_selected)

    def _describe_rows(self, batch: DocumentBatch, first_row: int, first_index: int, last_index: int) -> str:
        """Returns the file and the row numbers of a range of `batch`, which starts `first_row` rows into its slice."""
        offsets, locations = compute_offsets(np.array(batch.row_counts)), []
        row_offset = first_row + self._count_preceding_rows()
        paths = {input_slice.file_index: input_slice.path for input_slice in self.input_split}
        for index in (first_index, last_index):
            file = int(offsets.searchsorted(index, "right")) - 1
            locations.append((paths[batch.file_indices[file]], row_offset + index - int(offsets[file]) + 1))
        (first_path, first_number), (last_path, last_number) = locations
        texts = [format_row_location(*location) for location in dict.fromkeys(locations)]
        if first_path == last_path and first_number < last_number and texts[0].endswith(f"row {first_number:,}"):
            return f"{io.redact_path(first_path)}, rows {first_number:,} to {last_number:,}"
        return " to ".join(texts)

    def _count_preceding_rows(self) -> int:
        """Returns the number of rows before the input split in its file. That reads them, so it is only for errors."""
        first_slice = self.input_split[0]
        if not (first_slice.byte_range and first_slice.byte_range[0]):
            return self.first_table_row
        preceding = first_slice._replace(byte_range=(0, first_slice.byte_range[0]))
        batches = reader.read_input_split([preceding], replace(self.request, all_columns=False))
        return sum(sum(batch.row_counts) for batch in batches)


def _number_batches(batches: Iterator[DocumentBatch]) -> Iterator[tuple[DocumentBatch, int]]:
    """Yields each batch with the number of rows that earlier batches had from its first file."""
    row_counts = Counter[int]()
    for batch in batches:
        yield batch, row_counts[batch.file_indices[0]]
        row_counts[batch.file_indices[-1]] += batch.row_counts[-1]


def compute_verdict_checksum(parts: Sequence[DocumentColumns]) -> str:
    """Returns a hash of the verdicts in the parts of one block; an empty string if they have none."""
    sizes = [join_list_cells(cells[FILTER]).sizes for cells in parts if FILTER in cells]
    return xxhash.xxh3_64_hexdigest(np.concatenate(sizes).data) if sizes else ""


def check_verdicts_unchanged(job: Job, checksums: list[str]) -> None:
    """Restarts a resumed build if a task had to run again and the function then gave other verdicts.

    The finished tasks of later stages would otherwise refer to other rows.
    """
    path, checksum = job.workspace.get_scratch_path(_CHECKSUM_PATH), xxhash.xxh3_64_digest("".join(checksums).encode())
    if not io.exists(path):
        io.write_bytes(path, checksum, private=True)
    elif io.read_bytes(path) != checksum:
        raise ScratchFileError(path)
