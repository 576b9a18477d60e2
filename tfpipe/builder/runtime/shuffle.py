"""Moves items from many tasks to many others through files: words to be counted, records to be shuffled.

Each sender writes one file with its items grouped by partition, and each receiver reads its group from every file.
That is senders times partitions reads, so beyond FAN_OUT partitions, merge tasks regroup the items in several passes.
Every task then touches a bounded number of files, and the total work grows as n log n.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.core.kernels import Array, IntArray, i64
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings

FAN_OUT = 128


class ShuffleItems(NamedTuple):
    strings: Strings
    numbers: tuple[IntArray, ...]  # Columns with a number for each string, none negative.
    partitions: Array


@dataclass(frozen=True)
class Shuffle:
    directory: str  # Relative to the work directory.
    column_count: int  # Of numbers.
    sender_count: int
    partition_count: int
    pass_count: int
    fan_out: int

    @classmethod
    def create(
        cls, directory: str, sender_count: int, partition_count: int, *, column_count: int, direct: bool = False
    ) -> Shuffle:
        """Plans a shuffle. A `direct` one has no merge passes; it is for receivers that know their few senders."""
        pass_count = 1 if direct else max(1, math.ceil(math.log(partition_count, FAN_OUT) - 1e-9))
        return cls(
            directory,
            column_count,
            sender_count,
            partition_count,
            pass_count,
            math.ceil(partition_count ** (1 / pass_count)),
        )

    def send(self, workspace: Workspace, sender: int, items: ShuffleItems) -> None:
        self._write_items(workspace, 0, 0, sender, items)

    def get_merge_tasks(self, pass_index: int) -> list[tuple[int, int, int]]:
        """Returns the arguments of each `merge_files` call of a pass. Pass 0 is the sending."""
        groups = -(-self.partition_count // self._get_group_size(pass_index - 1))
        return [
            (pass_index, group, file) for group in range(groups) for file in range(self._get_file_count(pass_index))
        ]

    def merge_files(self, workspace: Workspace, pass_index: int, group: int, file: int) -> None:
        """Reads one group from several files of the previous pass, and writes it divided into smaller groups."""
        sources = range(file * self.fan_out, min((file + 1) * self.fan_out, self._get_file_count(pass_index - 1)))
        self._write_items(
            workspace, pass_index, group, file, self._read_items(workspace, pass_index - 1, group, sources)
        )

    def receive(self, workspace: Workspace, partition: int, senders: Iterable[int] | None = None) -> ShuffleItems:
        """Returns a partition's items, in the order of their senders."""
        last_pass = self.pass_count - 1
        return self._read_items(
            workspace, last_pass, partition, range(self._get_file_count(last_pass)) if senders is None else senders
        )

    def _get_group_size(self, pass_index: int) -> int:
        """Returns how many partitions share a group in the files of a pass."""
        return self.fan_out ** (self.pass_count - 1 - pass_index)

    def _get_file_count(self, pass_index: int) -> int:
        return -(-self.sender_count // self.fan_out**pass_index)

    def _get_path(self, pass_index: int, parent: int, file: int) -> str:
        """Returns a scratch file's name. `parent` is the group of the previous pass that the file subdivides."""
        return f"{self.directory}/{pass_index}-{parent}-{file}"

    def _write_items(self, workspace: Workspace, pass_index: int, parent: int, file: int, items: ShuffleItems) -> None:
        """Writes `items` to one scratch file, grouped for the readers of the next pass."""
        strings, numbers, partitions = items
        groups = scratch.narrow_dtype(
            partitions if self._get_group_size(pass_index) == 1 else partitions // i64(self._get_group_size(pass_index))
        )
        columns = [scratch.narrow_dtype(column) for column in (strings.sizes, *numbers, partitions)]
        if (groups[1:] < groups[:-1]).any():
            order = np.argsort(groups, kind="stable")  # A radix sort.
            groups, strings, columns = groups[order], strings[order], [column[order] for column in columns]
        data, offsets = strings.as_contiguous(), compute_offsets(columns[0])
        bounds = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(groups)]
        parts = {
            int(groups[start]): [data[offsets[start] : offsets[stop]], *(column[start:stop] for column in columns)]
            for start, stop in pairwise(bounds)
            if start < stop
        }
        workspace.save_scratch(self._get_path(pass_index, parent, file), parts)

    def _read_items(self, workspace: Workspace, pass_index: int, group: int, sources: Iterable[int]) -> ShuffleItems:
        """Returns the items of `group` from the files of a pass whose indices are in `sources`."""
        parts = [
            workspace.load_scratch(self._get_path(pass_index, group // self.fan_out, file), group) for file in sources
        ]
        empty_arrays = [np.empty(0, np.uint8)] * (self.column_count + 3)
        data, sizes, *numbers, partitions = map(np.concatenate, zip(empty_arrays, *filter(None, parts), strict=True))
        return ShuffleItems(
            scratch.unflatten_cells(data, sizes), tuple(column.astype(np.int64) for column in numbers), partitions
        )


def run_merge_stages(job: Job, title: str, shuffles: list[Shuffle]) -> None:
    """Runs the passes between sending and receiving. A shuffle of up to FAN_OUT partitions has none."""
    for pass_index in range(1, max((shuffle.pass_count for shuffle in shuffles), default=0)):
        tasks = [
            (shuffle, *arguments)
            for shuffle in shuffles
            if pass_index < shuffle.pass_count
            for arguments in shuffle.get_merge_tasks(pass_index)
        ]
        run_stage(job, f"{title}, pass {pass_index}", _run_merge_task, tasks)


def _run_merge_task(job: Job, shuffle: Shuffle, pass_index: int, group: int, file: int) -> None:
    shuffle.merge_files(job.workspace, pass_index, group, file)
