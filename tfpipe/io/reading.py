"""Opens and reads local or remote files, with or without decompression."""

import codecs
import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tfpipe.core.errors import Error
from tfpipe.io.compression import decompress, get_compression, open_zip_member, split_zip_path, translate_archive_errors
from tfpipe.io.errors import make_storage_error
from tfpipe.io.file_types import check_file_type
from tfpipe.io.paths import PathLike, is_url, redact_path
from tfpipe.io.streams import LocalReader, RemoteReader

ByteRange = tuple[int, int]  # An offset and a size.


@contextlib.contextmanager
def open_input(path: PathLike) -> Iterator[BinaryIO]:
    """Opens a file for reading, and decompresses it according to its extension.

    A filesystem failure raises StorageError, and a corrupt archive raises a plain Error.
    """
    path = os.fspath(path)
    file_path, member = split_zip_path(path)
    compression = get_compression(file_path)
    with open_raw(file_path) as raw:
        if compression is None:
            yield raw
            return
        with translate_archive_errors(path):
            if compression == "zip":
                stream = open_zip_member(raw, file_path, member)
            else:
                stream = decompress(raw, compression, file_path)
            with stream:
                yield stream


@contextlib.contextmanager
def open_raw(path: str) -> Iterator[BinaryIO]:
    """Opens a file for reading without decompression, regardless of its extension."""
    # With the default buffer size, each small remote read would fetch 128 KB.
    with io.BufferedReader(RemoteReader(path) if is_url(path) else LocalReader(path), 1 << 13) as stream:
        try:
            yield stream
        except io.UnsupportedOperation as error:  # A seek in a pipe.
            raise make_storage_error("read", path, error) from error


def read_bytes(path: PathLike) -> bytes:
    """Returns the content of a file, decompressed according to its extension."""
    with open_input(path) as stream:
        return stream.read()


def read_text(path: PathLike) -> str:
    """Returns the content of a small UTF-8 file, without its BOM."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    check_file_type(data, path, "text")
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Error(f"{redact_path(path)}, line {line:,}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_array(stream: Any, size: int, dtype: Any = np.uint8) -> NDArray[Any]:
    """Reads `size` items, or fewer if `stream` ends. A large array is cheaper to allocate than a bytes object."""
    array = np.empty(size, dtype)
    return array[: stream.readinto(array.view(np.uint8).data) // array.itemsize] if size else array


def read_ranges(path: PathLike, ranges: Iterable[ByteRange]) -> list[NDArray[np.uint8]]:
    """Returns a writable array of the raw bytes of each range, truncated at the end of the file.

    For a remote file it fetches only those bytes, with one request for adjacent ranges.
    """
    path, arrays = os.fspath(path), []
    if not is_url(path):
        with open_raw(path) as stream:
            for offset, size in ranges:
                stream.seek(offset)
                arrays.append(read_array(stream, size))
        return arrays
    with RemoteReader(path) as remote:
        remote.get_size()  # Downloads the file if the server lacks range requests, so that no read is short.
        for offset, sizes in _coalesce_ranges(ranges):
            response = io.BytesIO(remote.fetch_range(offset, sum(sizes)))
            arrays += [read_array(response, size) for size in sizes]
    return arrays


def _coalesce_ranges(ranges: Iterable[ByteRange]) -> list[tuple[int, list[int]]]:
    """Groups adjacent ranges: [(0, 2), (2, 3), (9, 1)] gives [(0, [2, 3]), (9, [1])]."""
    groups: list[tuple[int, list[int]]] = []
    end = None
    for offset, size in ranges:
        if offset != end:
            groups.append((int(offset), []))
        groups[-1][1].append(int(size))
        end = offset + size
    return groups
