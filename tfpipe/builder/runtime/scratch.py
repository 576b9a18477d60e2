"""The format of the temporary files between tasks: numbered groups of flat arrays, each readable separately."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, StorageError
from tfpipe.core.kernels import Array
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings, TokenSpans

ArrayGroups = Mapping[int, Sequence[Array]]

# File layout: the array count, a header row per array (group, dtype, offset, size in bytes), then the arrays' bytes.
_GROUP, _DTYPE, _OFFSET, _SIZE = range(4)
_COUNT_BYTES, _ROW_BYTES, _ALIGNMENT = 8, 32, 8
_FIRST_READ_BYTES = 1 << 12  # Covers the header of most files, which saves a request.


class ScratchFileError(Error):
    """A temporary file is missing or truncated and cannot be recomputed, so the build must restart."""

    def __init__(self, path: str) -> None:
        super().__init__(f"The temporary file {io.redact_path(path)} is missing or truncated. Run the command again.")


def serialize_groups(groups: ArrayGroups) -> Iterator[Any]:
    """Yields the file's contents as byte buffers."""
    arrays = [(group, np.ascontiguousarray(array).reshape(-1)) for group in sorted(groups) for array in groups[group]]
    padding_sizes = [-array.nbytes % _ALIGNMENT for _, array in arrays]
    offset, header_values = _COUNT_BYTES + _ROW_BYTES * len(arrays), []
    for (group, array), padding_size in zip(arrays, padding_sizes, strict=True):
        header_values += [group, ord(array.dtype.char), offset, array.nbytes]
        offset += array.nbytes + padding_size
    yield np.array([len(arrays), *header_values], np.int64).view(np.uint8)
    for (_, array), padding_size in zip(arrays, padding_sizes, strict=True):
        yield array.view(np.uint8)
        yield bytes(padding_size)


def load_group(path: str, group: int) -> list[Array]:
    """Returns the arrays of `group`, or an empty list if the file has no such group."""
    prefix = _read_range(path, 0, _FIRST_READ_BYTES, min_size=_COUNT_BYTES)
    header_size = _COUNT_BYTES + _ROW_BYTES * int(prefix[:_COUNT_BYTES].view(np.int64)[0])
    if len(prefix) < header_size:
        prefix = _read_range(path, 0, header_size, min_size=header_size)
    header = prefix[_COUNT_BYTES:header_size].view(np.int64).reshape(-1, 4)
    rows = header[header[:, _GROUP] == group].tolist()
    if not rows:
        return []
    start, stop = rows[0][_OFFSET], rows[-1][_OFFSET] + rows[-1][_SIZE]
    data = prefix[start:stop] if stop <= len(prefix) else _read_range(path, start, stop - start, min_size=stop - start)
    return [data[offset - start :][:size].view(chr(dtype)) for _, dtype, offset, size in rows]


def _read_range(path: str, offset: int, size: int, *, min_size: int) -> Array:
    """Reads up to `size` bytes at `offset`. Raises ScratchFileError if there are fewer than `min_size`."""
    try:
        [data] = io.read_ranges(path, [(offset, size)])
    except StorageError:
        raise
    except Error:
        raise ScratchFileError(path) from None
    if len(data) < min_size:
        raise ScratchFileError(path)
    return data


def flatten_cells(cells: Strings | TokenSpans) -> list[Array]:
    """Returns the bytes, the sizes and, for lists, the row splits of `cells`. `unflatten_cells` is the inverse."""
    if isinstance(cells, TokenSpans):
        return [*flatten_cells(cells.tokens), cells.row_splits]
    return [cells.as_contiguous(), narrow_dtype(cells.sizes)]


def unflatten_cells(data: Array, sizes: Array, row_splits: Array | None = None) -> Any:
    strings = Strings.from_offsets(data, compute_offsets(sizes))
    return strings if row_splits is None else TokenSpans(strings, row_splits)


def narrow_dtype(numbers: Array) -> Array:
    """Casts non-negative integers to the smallest dtype that holds them. Returns floats unchanged."""
    if numbers.dtype.kind == "f":
        return numbers
    dtype = np.min_scalar_type(numbers.max(initial=0))
    return numbers.astype(dtype) if dtype.itemsize < numbers.itemsize else numbers
