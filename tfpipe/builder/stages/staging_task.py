"""The task of the first stage: reads one input split, and saves it as blocks."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tfpipe import io
from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.stages.alignment import StagedBlock
from tfpipe.builder.stages.blocks import TextExtent, concatenate_cells, get_byte_count
from tfpipe.builder.stages.filtering import SplitFilter, compute_verdict_checksum
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.threads import create_progress_bar
from tfpipe.fields.base import FieldBuilder, FieldStatistics
from tfpipe.fields.named_classes import NamedClassBuilder
from tfpipe.readers import reader
from tfpipe.readers.class_names import ClassNames, read_file_class_names
from tfpipe.readers.documents import (
    TEXT_FLAG,
    DocumentColumns,
    ReadRequest,
    count_documents,
    create_empty_cells,
    get_texts,
    join_list_cells,
)
from tfpipe.readers.invalid_rows import PROBLEMS_COLUMN, get_problems
from tfpipe.readers.reader import DocumentBatch, InputSlice
from tfpipe.text.splitting.whitespace import is_whitespace_only
from tfpipe.transforms.user_filter import FILTER

_ROW_OVERHEAD_BYTES = 32  # Counted for each row beside its text, so that blocks of very short rows stay bounded too.


class StagingTask(NamedTuple):
    input_split: list[InputSlice]
    request: ReadRequest
    fields: list[FieldBuilder]  # Those that are read from this type of input.
    table_class_names: ClassNames  # If the input is a table in memory.
    text_only: bool
    first_table_row: int  # Where the input split starts, if it is part of a table in memory.

    @property
    def is_aligned(self) -> bool:
        """Whether the input is an aligned file of --keywords or --target."""
        return self.fields[0].input_type != "text"


class StagingResult(NamedTuple):
    """Describes one saved block. A file is given by its index among the inputs of its source."""

    block: StagedBlock
    columns: list[str]  # The flags of the groups in the scratch file.
    text_extent: TextExtent | None
    byte_count: int
    statistics: dict[str, FieldStatistics]  # By flag.
    files_with_values: dict[str, list[int]]  # By flag.
    valid_files: list[int]  # Those that have a row which the reader could parse.
    first_problems: list[tuple[int, str]]  # Of the files in batches without such a row.
    verdict_checksum: str  # Of the results of --filter.

    def to_json(self) -> list[Any]:
        statistics: Any = {flag: counts.to_json() for flag, counts in self.statistics.items()}
        return list(self._replace(statistics=statistics))

    @classmethod
    def from_json(cls, values: list[Any]) -> StagingResult:
        result: Any = cls(*values)
        statistics = {flag: FieldStatistics.from_json(counts) for flag, counts in result.statistics.items()}
        return result._replace(block=StagedBlock(*result.block), statistics=statistics)


def stage_input_split(job: Job, number: int, task: StagingTask) -> list[Any]:
    """Saves the input split of task `number` as blocks, and returns the JSON of each `StagingResult`."""
    named_fields = [field for field in task.fields if isinstance(field, NamedClassBuilder) and field.class_names]
    class_names = {part.file_index: _read_class_names(part, task) for part in task.input_split if named_fields}
    results: list[Any] = []
    for batches in _group_into_blocks(_read_batches(job, task), task.input_split[0]):
        parts = [_prepare_cells(batch, task) for batch in batches]
        for batch, cells in zip(batches, parts, strict=True):
            for field in named_fields:  # Only formats without class names put several files into one batch.
                cells |= field.decode_cells(cells, class_names[batch.file_indices[0]].get(field.flag, ()))
        results.append(_save_block(job, f"staged/{number}-{len(results)}", task, batches, parts).to_json())
    return results


def _read_class_names(part: InputSlice, task: StagingTask) -> ClassNames:
    if part.table_rows is not None:
        return task.table_class_names
    return {} if part.file_size is None else read_file_class_names(part.path, task.request)


def _read_batches(job: Job, task: StagingTask) -> Iterator[DocumentBatch]:
    batches = reader.read_input_split(task.input_split, task.request, text_only=task.text_only)
    if not task.request.all_columns:
        return batches
    text_field = None if job.options.keep_empty else task.fields[0]
    split_filter = SplitFilter(job.options.filter, task.input_split, task.request, task.first_table_row, text_field)
    return split_filter.add_verdicts(batches)


def _group_into_blocks(all_batches: Iterator[DocumentBatch], first_slice: InputSlice) -> Iterator[list[DocumentBatch]]:
    """Yields the batches of each block. An input that cannot be split, such as a gzip file, gives many blocks."""
    is_bounded = first_slice.byte_range or first_slice.is_small or first_slice.table_rows
    max_bytes = reader.MAX_SPLIT_BYTES * 3 // 2 if is_bounded else reader.MAX_SPLIT_BYTES // 2
    batches, block_bytes = [], 0
    with create_progress_bar(f"Reading {io.redact_path(first_slice.path)}", None, "B", show=not is_bounded) as bar:
        for batch in all_batches:
            batches.append(batch)
            byte_count = sum(map(get_byte_count, batch.documents.values()))
            block_bytes += byte_count + _ROW_OVERHEAD_BYTES * count_documents(batch.documents)
            bar.update(byte_count)
            if block_bytes >= max_bytes:
                yield batches
                batches, block_bytes = [], 0
    if block_bytes:
        yield batches


def _prepare_cells(batch: DocumentBatch, task: StagingTask) -> DocumentColumns:
    cells: DocumentColumns = {task.fields[0].flag: get_texts(batch.documents)} if task.is_aligned else batch.documents
    prepared = {flag: column for field in task.fields for flag, column in field.prepare_cells(cells).items()}
    return prepared | ({FILTER: cells[FILTER]} if FILTER in cells else {})


def _save_block(
    job: Job, path: str, task: StagingTask, batches: list[DocumentBatch], parts: list[DocumentColumns]
) -> StagingResult:
    """Saves the prepared cells of all batches, which `parts` holds, in one scratch file."""
    statistics, files_with_values = _collect_statistics(task, batches, parts)
    if task.is_aligned:  # An empty last row stands in for the blank lines that an aligned file may omit at its end.
        parts = [*parts, task.fields[0].prepare_cells({task.fields[0].flag: create_empty_cells(1)})]
    elif any(PROBLEMS_COLUMN in batch.documents for batch in batches):
        for batch, cells in zip(batches, parts, strict=True):
            cells[PROBLEMS_COLUMN] = batch.documents.get(PROBLEMS_COLUMN, create_empty_cells(count_documents(cells)))
    # A local copy of a remote file is cheaper than a second download.
    is_download = io.is_url(task.input_split[0].path) and not io.is_url(job.workspace.work_directory)
    text_extent = None if task.is_aligned or is_download else _get_text_extent(batches, parts)
    columns = [flag for flag in parts[0] if not (text_extent and flag == TEXT_FLAG)]
    if columns:
        merged = (concatenate_cells([cells[flag] for cells in parts]) for flag in columns)
        job.workspace.save_scratch(path, dict(enumerate(map(scratch.flatten_cells, merged))))
    valid_files, first_problems = _find_valid_files(batches)
    return StagingResult(
        block=_create_staged_block(path, batches, parts, task.fields[0].flag),
        columns=columns,
        text_extent=text_extent,
        byte_count=sum(get_byte_count(column) for cells in parts for column in cells.values()),
        statistics=statistics,
        files_with_values=files_with_values,
        valid_files=valid_files,
        first_problems=first_problems,
        verdict_checksum=compute_verdict_checksum(parts),
    )


def _collect_statistics(
    task: StagingTask, batches: list[DocumentBatch], parts: list[DocumentColumns]
) -> tuple[dict[str, FieldStatistics], dict[str, list[int]]]:
    """Returns each field's statistics, and the files in which it has a value."""
    statistics: dict[str, FieldStatistics] = defaultdict(FieldStatistics)
    files_with_values: dict[str, list[int]] = defaultdict(list)
    for batch, cells in zip(batches, parts, strict=True):
        for field in task.fields:
            batch_statistics = field.collect_statistics(cells)
            statistics[field.flag].update(batch_statistics)
            if batch_statistics.present_count:
                files_with_values[field.flag] += batch.file_indices
    return statistics, files_with_values


def _find_valid_files(batches: list[DocumentBatch]) -> tuple[list[int], list[tuple[int, str]]]:
    """Returns the indices of the files with a parsed row, and (file index, first error) of each batch with none."""
    valid_files, first_problems = [], []
    for batch in batches:
        problems = get_problems(batch.documents)
        if len(problems) < count_documents(batch.documents):
            valid_files += batch.file_indices
        else:
            first_problems.append((batch.file_indices[0], problems[0]))
    return valid_files, first_problems


def _create_staged_block(
    path: str, batches: list[DocumentBatch], parts: list[DocumentColumns], text_flag: str
) -> StagedBlock:
    """Counts each file's rows, with and without the blank ones at its end. An invalid row is not blank."""
    is_nonblank = np.concatenate([~is_whitespace_only(join_list_cells(cells[text_flag])) for cells in parts])
    if PROBLEMS_COLUMN in parts[0]:
        is_nonblank |= np.concatenate([join_list_cells(cells[PROBLEMS_COLUMN]).sizes > 0 for cells in parts])
    row_counts = [count for batch in batches for count in batch.row_counts]
    bounds = compute_offsets(np.array(row_counts))
    nonblank_ends = np.append(0, np.flatnonzero(is_nonblank) + 1)[compute_offsets(is_nonblank)[bounds[1:]]]
    file_indices = [index for batch in batches for index in batch.file_indices]
    return StagedBlock(path, file_indices, row_counts, (nonblank_ends - bounds[:-1]).tolist())


def _get_text_extent(batches: list[DocumentBatch], parts: list[DocumentColumns]) -> TextExtent | None:
    """Returns where the texts are in their file, if reading them from there again gives the prepared cells."""
    if batches[0].byte_offset is None or parts[0].get(TEXT_FLAG) is not batches[0].documents.get(TEXT_FLAG):
        return None
    buffers, checksum = [get_texts(batch.documents).data for batch in batches], xxhash.xxh3_64()
    for buffer in buffers:
        checksum.update(buffer.data)
    return batches[0].byte_offset, sum(map(len, buffers)), checksum.hexdigest()
