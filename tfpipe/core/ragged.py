"""Rows of unequal length, stored as one flat array and the offsets of the rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tfpipe.core.kernels import Array, BoolArray, ByteArray, IdArray, IntArray, append_bytes, kernel, u64


@dataclass(frozen=True, eq=False)
class Ragged:
    """A ragged array: [[7, 8], [], [9]] has values [7, 8, 9] and row_splits [0, 2, 2, 3]."""

    values: Array
    row_splits: IntArray

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> Ragged:
        values = np.fromiter((value for row in rows for value in row), np.int32)
        return cls(values, compute_offsets(np.fromiter(map(len, rows), np.int64, len(rows))))

    @classmethod
    def concatenate(cls, parts: Iterable[Ragged], row_count: int = 0) -> Ragged:
        """Concatenates one or more `parts`. With the total `row_count`, each part can be freed once it is read."""
        parts = iter(parts)
        first = next(parts)
        if len(first) == row_count > 0:
            return first
        values, lengths = ArrayBuilder(first.values.dtype), []
        for part in chain([first], parts):
            lengths.append(part.lengths)
            values.add(part.values, len(part), row_count)
        return cls(values.build(), compute_offsets(np.concatenate(lengths)))

    @classmethod
    def join_rows(cls, columns: Sequence[Ragged]) -> Ragged:
        """Concatenates row i of each of `columns` into row i: [[1], [2]] and [[3], []] give [[1, 3], [2]]."""
        shape = len(columns), len(columns[0])
        interleaved = cls.concatenate(columns).take(np.arange(shape[0] * shape[1]).reshape(shape).T.ravel())
        return interleaved.merge_rows(shape[0] * np.arange(shape[1] + 1))

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, row: int) -> Array:
        row = range(len(self))[row]
        return self.values[self.row_splits[row] : self.row_splits[row + 1]]

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:end] for start, end in pairwise(self.row_splits.tolist()))

    @property
    def lengths(self) -> IntArray:
        return self.row_splits[1:] - self.row_splits[:-1]

    def to_list(self) -> list[list[Any]]:
        return split_list(self.values.tolist(), self.row_splits)

    def take(self, rows: Array) -> Ragged:
        """Returns the rows at the indices `rows`, in that order."""
        rows = rows.astype(np.int32, copy=False)
        row_splits = np.empty(len(rows) + 1, np.int64)
        _compute_row_splits(self.row_splits, rows, row_splits)
        values = np.empty(row_splits[-1], self.values.dtype)
        data = as_read_only(self.values.view(np.uint8))
        _take_rows(data, self.row_splits, values.itemsize, rows, values.view(np.uint8))
        return Ragged(values, row_splits)

    def map_values(self, table: IdArray) -> Ragged:
        """Replaces each value with table[value]. NumPy indexing would first widen every value to 64 bits."""
        values = np.empty(len(self.values), table.dtype)
        _map_values(table, self.values, values)
        return Ragged(values, self.row_splits)

    def count_value(self, value: int) -> IntArray:
        """Returns the number of occurrences of `value` in each row."""
        counts = np.empty(len(self), np.int64)
        _count_in_rows(self.values, self.row_splits, value, counts)
        return counts

    def filter_values(self, keep_mask: BoolArray) -> Ragged:
        """Returns the same rows with only the values where `keep_mask` is True."""
        return Ragged(self.values[keep_mask], compute_offsets(keep_mask)[self.row_splits])

    def fill_empty_rows(self, value: int) -> Ragged:
        """Inserts `value` into each empty row: [[7], []] gives [[7], [value]]."""
        is_empty = self.lengths == 0
        return Ragged(
            np.insert(self.values, self.row_splits[:-1][is_empty], value), compute_offsets(self.lengths + is_empty)
        )

    def merge_rows(self, group_splits: IntArray) -> Ragged:
        """Concatenates rows group_splits[i] up to group_splits[i + 1] into row i."""
        return Ragged(self.values, self.row_splits[group_splits])


class ArrayBuilder:
    """Appends arrays to one buffer, whose final size is extrapolated from the rows added so far.

    Concatenating all parts at the end would touch twice the memory, and page faults are the main cost here.
    """

    def __init__(self, dtype: Any) -> None:
        self._values, self._size, self._row_count = np.empty(0, dtype), 0, 0

    def add(self, values: Array, row_count: int, total_row_count: int) -> None:
        """Appends `values`, which hold `row_count` of the expected `total_row_count` rows."""
        start, self._size, self._row_count = self._size, self._size + len(values), self._row_count + row_count
        if self._size > len(self._values):
            estimated_size = min(2 * self._size * total_row_count // max(self._row_count, 1), 256 * self._size)
            self._values = ensure_capacity(self._values[:start], max(self._size, estimated_size))
        self._values[start : self._size] = values

    def build(self) -> Array:
        self._values.resize(self._size, refcheck=False)
        return self._values


def compute_offsets(lengths: Array) -> IntArray:
    """Returns the cumulative sums of `lengths` with a leading zero: [2, 0, 1] gives [0, 2, 2, 3]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def make_ranges(starts: IntArray, lengths: IntArray) -> Ragged:
    """Returns rows of consecutive integers: starts [5, 0] and lengths [2, 1] give [[5, 6], [0]]."""
    row_splits = compute_offsets(lengths)
    return Ragged(np.arange(row_splits[-1]) + np.repeat(starts - row_splits[:-1], lengths), row_splits)


def split_list(values: list[Any], row_splits: IntArray) -> list[list[Any]]:
    return [values[start:end] for start, end in pairwise(row_splits.tolist())]


def split_by_size(lengths: Array, size: int) -> list[slice]:
    """Returns one or more consecutive slices of rows, in each of which `lengths` sum to about `size`."""
    totals = compute_offsets(lengths)
    boundaries = np.unique(np.searchsorted(totals, np.arange(size, totals[-1], size))).tolist()
    boundaries = [0, *(row for row in boundaries if row < len(lengths)), len(lengths)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]


def as_read_only(array: Array) -> Array:
    """Returns a read-only view, so that Numba does not compile a kernel for both writable and read-only arrays."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def ensure_capacity(array: Array, size: int) -> Array:
    """Returns the array, or a copy that is at least twice as long if it has fewer than `size` items."""
    if size <= len(array):
        return array
    larger = np.empty(max(size, 2 * len(array)), array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _compute_row_splits(row_splits: IntArray, rows: Array, offsets: IntArray) -> None:
    """Writes to `offsets` the row splits of the selected `rows`."""
    total = offsets[0] = 0
    for i in range(len(rows)):
        total += row_splits[u64(rows[i] + 1)] - row_splits[u64(rows[i])]
        offsets[i + 1] = total


@kernel
def _take_rows(data: ByteArray, row_splits: IntArray, itemsize: int, rows: Array, out: ByteArray) -> None:
    """Copies the selected `rows` to `out`. `data` is the bytes of the values, each `itemsize` bytes long."""
    offset = 0
    for row in rows:
        start = row_splits[u64(row)]
        offset = append_bytes(out, offset, data, start * itemsize, (row_splits[u64(row + 1)] - start) * itemsize)


@kernel
def _map_values(table: IdArray, values: Array, out: IdArray) -> None:
    for i in range(len(values)):
        out[i] = table[u64(values[i])]


@kernel
def _count_in_rows(values: Array, row_splits: IntArray, value: int, counts: IntArray) -> None:
    for row in range(len(counts)):
        count = 0
        for i in range(u64(row_splits[row]), u64(row_splits[row + 1])):
            count += values[i] == value
        counts[row] = count
