"""The raw streams that all readers use.

They raise only StorageError, which is not an OSError. It therefore propagates unchanged through decompressors and
parsers, and is never mistaken for one of their errors about the data.
"""

import errno
import io
import shutil
import tempfile
from typing import Any

from tfpipe.core.errors import StorageError
from tfpipe.io import gcs
from tfpipe.io.errors import make_storage_error, translate_read_errors
from tfpipe.io.filesystems import resolve_filesystem
from tfpipe.io.paths import expand_path, is_http, redact_path

_MIN_READ_AHEAD = 16 << 10
_MAX_READ_AHEAD = 32 << 20


class LocalReader(io.FileIO):
    def __init__(self, path: str) -> None:
        self._path = path
        with translate_read_errors(path):
            super().__init__(expand_path(path))

    def readinto(self, buffer: Any) -> Any:
        try:
            return super().readinto(buffer)
        except OSError as error:
            raise make_storage_error("read", self._path, error) from error

    def readall(self) -> bytes:
        try:
            return super().readall()
        except OSError as error:
            raise make_storage_error("read", self._path, error) from error


class LazySeekReader(io.RawIOBase):
    """A stream whose `seek` only sets `position`, which the next read uses."""

    position = 0

    def get_size(self) -> int:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self.position if whence == io.SEEK_CUR else self.get_size()
        if offset < 0:
            raise OSError(errno.EINVAL, "Invalid argument")  # As a local file does. zipfile relies on it.
        self.position = offset
        return offset


class RemoteReader(LazySeekReader):
    """Reads a remote file with adaptive read-ahead.

    It reads ahead by a quarter of the bytes read since the last seek. A short read then fetches few extra bytes, and a
    long sequential read soon uses few, large requests.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._file: Any = io.BytesIO()  # For `close`, in case opening fails.
        self._buffer, self._buffer_start, self._sequential_start = b"", 0, 0
        self._size: int | None
        filesystem, inner_path = resolve_filesystem(url)
        with translate_read_errors(url):
            self._file = filesystem.open(inner_path, "rb", cache_type="none")
            self.is_decoded = gcs.is_gcs(url) and gcs.is_gzip_encoded(self._file.details)
            if self.is_decoded:
                self._file.close()
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it.)
                gcs.download_decoded(url, self._file)
            self.supports_ranges = not is_http(url) or _probe_range_support(self._file)
            if self.supports_ranges:
                self._file.seek(0, io.SEEK_END)
                self._size = self._file.tell()
            else:
                self._size = None
                self._start_download()

    def get_size(self) -> int:
        """Returns the file's size. If the server lacks range requests, the first call downloads the whole file."""
        if self._size is None:
            with translate_read_errors(self._url):
                self._size = self._copy_to_disk()
        return self._size

    def readinto(self, buffer: Any) -> int:
        if not self._buffer_start <= self.position < self._buffer_start + len(self._buffer):
            if self.position != self._buffer_start + len(self._buffer):
                self._sequential_start = self.position
            read_ahead = min(max((self.position - self._sequential_start) // 4, _MIN_READ_AHEAD), _MAX_READ_AHEAD)
            self._buffer, self._buffer_start = self.fetch_range(self.position, len(buffer) + read_ahead), self.position
        data = memoryview(self._buffer)[self.position - self._buffer_start :][: len(buffer)]
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def readall(self) -> bytes:
        if self._size is None:
            return super().readall()
        data = self.fetch_range(self.position, self._size)
        self.position += len(data)
        return data

    def fetch_range(self, offset: int, size: int) -> bytes:
        """Returns up to `size` bytes at `offset`: fewer at the end of the file, or during a sequential download."""
        with translate_read_errors(self._url):
            if self._size is None and offset == self._file.tell():
                return bytes(self._file.read(size))
            size = min(size, self.get_size() - offset)
            if size <= 0:
                return b""
            self._file.seek(offset)
            data = bytes(self._file.read(size))
        if len(data) != size:
            raise StorageError(
                f"Cannot read {redact_path(self._url)}: received {len(data):,} bytes; expected {size:,}."
            )
        return data

    def close(self) -> None:
        super().close()
        with translate_read_errors(self._url):
            self._file.close()

    def _start_download(self) -> None:
        """Reopens the file as one sequential download from offset 0."""
        filesystem, inner_path = resolve_filesystem(self._url)
        self._file.close()
        self._file = filesystem.open(inner_path, "rb", block_size=0)

    def _copy_to_disk(self) -> int:
        """Downloads the file to a seekable temporary file, as zip and Parquet require, and returns its size."""
        self._start_download()
        with self._file as download:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it.)
            shutil.copyfileobj(download, self._file, 1 << 20)
        return int(self._file.tell())


def _probe_range_support(http_file: Any) -> bool:
    """Returns whether a range request succeeds. Many servers ignore ranges without declaring it."""
    try:
        http_file.seek(1)
        http_file.read(1)
    except ValueError:
        return False
    return True
