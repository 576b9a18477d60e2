"""Pairs the lines of aligned keyword or target files with the rows of the text files."""

from collections import Counter, defaultdict, deque
from typing import NamedTuple

from tfpipe import io
from tfpipe.builder.stages.blocks import StagedRowRange
from tfpipe.core.errors import Error
from tfpipe.io import InputFile


class StagedBlock(NamedTuple):
    """The layout of a staged block. Each list has one item per range of rows that come from one input file."""

    path: str
    file_indices: list[int]  # Indices into the file list of the input flag.
    row_counts: list[int]
    trimmed_row_counts: list[int]  # Row counts without trailing blank rows; 0 or less if all rows are blank.


def check_row_counts(
    input_type: str,
    text_files: list[InputFile],
    text_blocks: list[StagedBlock],
    aligned_files: list[InputFile],
    aligned_blocks: list[StagedBlock],
) -> None:
    """Raises if a text file and its aligned file differ in row count, ignoring the trailing blank rows of either."""
    text_counts, trimmed_text_counts = _count_rows(text_blocks)
    aligned_counts, trimmed_aligned_counts = _count_rows(aligned_blocks)
    for i, (text_file, aligned_file) in enumerate(zip(text_files, aligned_files, strict=True)):
        if trimmed_text_counts[i] > aligned_counts[i] or trimmed_aligned_counts[i] > text_counts[i]:
            raise Error(
                f"{io.redact_path(text_file.path)} has {text_counts[i]:,} rows and {io.redact_path(aligned_file.path)} "
                f"has {aligned_counts[i]:,}, so row {min(text_counts[i], aligned_counts[i]) + 1:,} is unpaired. Each "
                f"document needs one line of --{input_type}, which may be empty. A table's header is not counted."
            )


def _count_rows(blocks: list[StagedBlock]) -> tuple[Counter[int], Counter[int]]:
    """Returns the row counts by file index, with and without trailing blank rows."""
    row_counts, trimmed_counts = Counter[int](), Counter[int]()
    for block in blocks:
        for file_index, count, trimmed_count in zip(
            block.file_indices, block.row_counts, block.trimmed_row_counts, strict=True
        ):
            if trimmed_count > 0:
                trimmed_counts[file_index] = row_counts[file_index] + trimmed_count
            row_counts[file_index] += count
    return row_counts, trimmed_counts


def align_blocks(text_blocks: list[StagedBlock], aligned_blocks: list[StagedBlock]) -> list[list[StagedRowRange]]:
    """Returns, for each text block, the row ranges of `aligned_blocks` that pair with its rows.

    Text blocks of 3 and 2 rows, and aligned blocks a and b of 4 and 1, give [a[0:3]] and [a[3:4], b[0:1]].
    """
    pending: dict[int, deque[StagedRowRange]] = defaultdict(deque)
    for block in aligned_blocks:
        first_row = 0
        for file_index, count in zip(block.file_indices, block.row_counts, strict=True):
            pending[file_index].append(StagedRowRange(block.path, first_row, count))
            first_row += count
    # Trailing blank rows that the aligned file lacks are paired with the empty row that ends every aligned block.
    empty_row = StagedRowRange(aligned_blocks[0].path, sum(aligned_blocks[0].row_counts), 1)
    ranges_by_block = []
    for block in text_blocks:
        ranges = []
        for file_index, count in zip(block.file_indices, block.row_counts, strict=True):
            ranges += _take_rows(pending[file_index], count, empty_row)
        ranges_by_block.append(_merge_ranges(ranges))
    return ranges_by_block


def _take_rows(pending: deque[StagedRowRange], count: int, empty_row: StagedRowRange) -> list[StagedRowRange]:
    """Pops `count` rows from the front of `pending`, and pads with `empty_row` if it has fewer."""
    ranges = []
    while count and pending:
        path, first_row, row_count = pending.popleft()
        if row_count > count:
            pending.appendleft(StagedRowRange(path, first_row + count, row_count - count))
        ranges.append(StagedRowRange(path, first_row, min(row_count, count)))
        count -= ranges[-1].row_count
    return ranges + [empty_row] * count


def _merge_ranges(ranges: list[StagedRowRange]) -> list[StagedRowRange]:
    """Merges adjacent ranges of one staged block, such as those of many small files."""
    merged: list[StagedRowRange] = []
    for current in ranges:
        if (
            merged
            and merged[-1].path == current.path
            and merged[-1].first_row + merged[-1].row_count == current.first_row
        ):
            merged[-1] = merged[-1]._replace(row_count=merged[-1].row_count + current.row_count)
        else:
            merged.append(current)
    return merged
