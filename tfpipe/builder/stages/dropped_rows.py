"""Records the rows that each block drops, and concatenates those records into the dataset's table."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.readers.documents import create_empty_cells
from tfpipe.storage import checksums, file_names
from tfpipe.storage.dropped_rows import NO_KEPT_ROW, RUN_DTYPE, SOURCE_NAMES, merge_runs
from tfpipe.transforms.base import FilterResult, FlatMap
from tfpipe.transforms.invalid import INVALID


class _DropBatch(NamedTuple):
    reason: str
    rows: IntArray
    details: Strings
    kept_rows: IntArray | int


class InvalidRowStats(NamedTuple):
    """The result of one validation pass over a block."""

    checked_count: int
    invalid_count: int
    first_error: str | None


def get_drop_reasons(job: Job) -> list[str]:
    """Returns the reasons of the build's filters. The table stores an index into this list."""
    return list(dict.fromkeys(x.reason for x in job.transforms if not isinstance(x, FlatMap)))


class DropLog:
    """The rows that have been dropped from one block."""

    def __init__(self, job: Job, block: CorpusBlock) -> None:
        self._job, self._block = job, block
        self._batches: list[_DropBatch] = []
        self.counts = Counter[str]()  # By reason.
        self.conflict_count = 0
        self.has_duplicates = False  # Whether a dropped row has a `kept_row`.
        self.validations: list[InvalidRowStats] = []

    def add(self, reason: str, rows: IntArray, result: FilterResult) -> None:
        """Records the result of a filter that was applied to `rows`."""
        dropped_rows = rows[~result.keep_mask]
        details = create_empty_cells(len(dropped_rows)) if result.details is None else result.details
        if reason == INVALID:
            first_error = f"{self._block.describe_row(int(dropped_rows[0]))}: {details[0]}" if len(details) else None
            self.validations.append(InvalidRowStats(len(rows), len(dropped_rows), first_error))
        if len(dropped_rows):
            self.counts[reason] += len(dropped_rows)
            self.conflict_count += result.conflict_count
            self.has_duplicates |= result.kept_rows is not None
            kept_rows = NO_KEPT_ROW if result.kept_rows is None else result.kept_rows
            self._batches.append(_DropBatch(reason, dropped_rows, details, kept_rows))

    def save(self) -> None:
        """Writes the scratch file that `write_table` reads, if any row was dropped."""
        if not self._batches:
            return
        runs = np.concatenate([self._create_runs(batch) for batch in self._batches])
        order = np.argsort(runs["first_row"], kind="stable")
        details = Strings.concatenate([batch.details for batch in self._batches])[order]
        arrays = [merge_runs(runs[order]).view(np.uint8), details.join()]
        self._job.workspace.save_scratch(_get_path(self._block.number), {0: arrays})

    def _create_runs(self, batch: _DropBatch) -> np.ndarray:
        """Returns a RUN_DTYPE record of length 1 for each row of `batch`."""
        runs = np.empty(len(batch.rows), RUN_DTYPE)
        runs["source"] = SOURCE_NAMES.index(self._block.source)
        runs["reason"] = get_drop_reasons(self._job).index(batch.reason)
        runs["first_row"], runs["row_count"] = batch.rows, 1
        runs["kept_row"], runs["detail_size"] = batch.kept_rows, batch.details.sizes
        return runs


def _get_path(block_number: int) -> str:
    return f"dropped/{block_number}"


def load_runs(job: Job, block_number: int) -> tuple[Array, Strings]:
    """Returns the RUN_DTYPE records that `DropLog.save` wrote for a block, and the detail of each."""
    run_bytes, detail_bytes = job.workspace.load_scratch(_get_path(block_number))
    runs = run_bytes.view(RUN_DTYPE)
    return runs, Strings.from_offsets(detail_bytes, compute_offsets(runs["detail_size"]))


def check_invalid_fraction(source: str, validations: list[list[InvalidRowStats]]) -> None:
    """Raises if most rows of a source are invalid. `validations` has each block's passes."""
    # --sample and --dedupe drop rows between the passes, so the passes' valid fractions are multiplied.
    valid_product = checked_product = 1
    for block_stats in zip(*validations, strict=True):
        if checked_count := sum(stats.checked_count for stats in block_stats):
            valid_product *= checked_count - sum(stats.invalid_count for stats in block_stats)
            checked_product *= checked_count
    if 2 * valid_product < checked_product:
        first_error = next(stats.first_error for passes in validations for stats in passes if stats.first_error)
        flag = "--text" if source == "text" else f"--{source}_text"
        raise Error(
            f"--on_invalid=skip would drop most rows of {flag} ({1 - valid_product / checked_product:.1%}), so the "
            f"file or an option is probably wrong. For example, {first_error}"
        )


def write_table(job: Job, block_numbers: list[int]) -> None:
    """Writes the table, one block's records at a time. Its bytes do not depend on the block boundaries."""
    with (
        checksums.open_writer(job.workspace.get_output_path(file_names.DROPPED_ROWS)) as run_file,
        checksums.open_writer(job.workspace.get_output_path(file_names.DROPPED_DETAILS)) as detail_file,
    ):
        last_run = np.empty(0, RUN_DTYPE)  # The next block may continue it.
        for block_number in block_numbers:
            block_runs, details = load_runs(job, block_number)
            runs = merge_runs(np.concatenate([last_run, block_runs]))
            run_file.write(runs[:-1].view(np.uint8))
            detail_file.write(details.data)
            last_run = runs[-1:]
        run_file.write(last_run.view(np.uint8))
    job.workspace.output_entries |= {
        file_names.DROPPED_ROWS: run_file.entry,
        file_names.DROPPED_DETAILS: detail_file.entry,
    }
