"""Computes the sizes and checksums that the manifest records for each file."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any, BinaryIO, TypedDict

import numpy as np
import xxhash

from tfpipe import io
from tfpipe.core.kernels import Array

HEAD_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 20


class FileEntry(TypedDict):
    size: int
    checksum: str  # XXH3-64 of the file.
    head: str  # XXH3-64 of its first HEAD_BYTES, which detects a file from another build without a full read.


class ChecksumWriter:
    """Computes the `FileEntry` of the bytes written to it, and forwards them to `stream` if that is not None."""

    def __init__(self, stream: BinaryIO | None = None) -> None:
        self._stream, self._file_hash, self._head_hash = stream, xxhash.xxh3_64(), xxhash.xxh3_64()
        self.size = 0

    def write(self, data: Any) -> None:
        view = memoryview(data)
        self._head_hash.update(view[: max(0, HEAD_BYTES - self.size)])
        self._file_hash.update(view)
        self.size += len(view)
        if self._stream is not None:
            self._stream.write(view)

    @property
    def entry(self) -> FileEntry:
        return {"size": self.size, "checksum": self._file_hash.hexdigest(), "head": self._head_hash.hexdigest()}


@contextlib.contextmanager
def open_writer(path: str) -> Iterator[ChecksumWriter]:
    with io.open_output(path) as stream:
        yield ChecksumWriter(stream)


def write_file(path: str, parts: Iterable[Any]) -> FileEntry:
    """Writes the buffers in `parts` to `path`, and returns the file's manifest entry."""
    with open_writer(path) as writer:
        for part in parts:
            writer.write(part)
    return writer.entry


def serialize_json(value: Any) -> list[bytes]:
    return [json.dumps(value, ensure_ascii=False).encode(), b"\n"]


def serialize_array(array: Array) -> list[Any]:
    """Returns the header and the data of a .npy file, without copying `array`."""
    header = BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8)]


def deserialize_array(data: Array) -> Array:
    """Returns a view of the array in the .npy bytes `data`. np.frombuffer rejects objects, so nothing is unpickled."""
    header = BytesIO(data[:4096].tobytes())
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return np.frombuffer(data, dtype, offset=header.tell()).reshape(shape)


def compute_entry(path: str, *, max_bytes: int | None = None, copy_to: BinaryIO | None = None) -> FileEntry:
    """Returns the entry of the first `max_bytes` of a file, or of all of it, and copies those bytes to `copy_to`."""
    writer = ChecksumWriter(copy_to)
    with io.open_input(path) as stream:
        while writer.size != max_bytes:
            chunk = stream.read(_CHUNK_BYTES if max_bytes is None else max_bytes - writer.size)
            if not chunk:
                break
            writer.write(chunk)
    return writer.entry


def matches_entry(path: str, entry: FileEntry, *, full_check: bool = True) -> bool:
    """Returns whether the file matches `entry`. If `full_check` is false, only the head is compared."""
    if full_check:
        return compute_entry(path) == entry
    return compute_entry(path, max_bytes=HEAD_BYTES)["head"] == entry["head"]
