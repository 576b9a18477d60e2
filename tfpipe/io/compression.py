"""Decompresses files and single zip members. Truncated or corrupt data always raises an error."""

import contextlib
import importlib
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

from tfpipe.core.errors import Error
from tfpipe.io.archive_names import find_member_name, format_member_names, index_zip_members
from tfpipe.io.expansion import check_expansion
from tfpipe.io.filesystems import fetch_file_info, is_directory
from tfpipe.io.gcs import GZIP_MAGIC
from tfpipe.io.paths import is_url, normalize_separators, redact_path, to_local_path
from tfpipe.io.streams import LazySeekReader

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}
_ZIP_MEMBER = re.compile(r"(.+?\.zip)/(.+)", re.IGNORECASE)
_ARCHIVE_ERRORS: Any = (EOFError, zlib.error, isal_zlib.error, zipfile.BadZipFile)
# A Python that was compiled without the C library lacks the module, so each is imported on first use.
_OPTIONAL_MODULES = {"bz2": "bz2", "xz": "lzma", "zstd": "compression.zstd"}
_OPTIONAL_ERRORS = {"lzma": "LZMAError", "compression.zstd": "ZstdError"}
_CHUNK_BYTES = 1 << 17


def get_compression(path: str) -> str | None:
    """Returns 'gzip', 'bz2', 'xz', 'zstd' or 'zip' from the extension of `path`, or None if it is uncompressed."""
    return "zip" if split_zip_path(path)[1] else _COMPRESSIONS.get(os.path.splitext(redact_path(path))[1].lower())


def get_extension(path: str) -> str:
    """Returns the lowercase extension, ignoring a compression suffix: 'Reviews.CSV.gz' gives '.csv'."""
    stem, extension = os.path.splitext(redact_path(path).lower())
    return os.path.splitext(stem)[1] if extension in _COMPRESSIONS else extension


def split_zip_path(path: str) -> tuple[str, str | None]:
    """Splits 'glove.zip/50d.txt' into ('glove.zip', '50d.txt'). Returns (path, None) unless glove.zip is a file."""
    match = _ZIP_MEMBER.fullmatch(normalize_separators(path)) if ".zip" in path.lower() else None
    if match is None:
        return path, None
    if is_url(path):
        info = fetch_file_info(match[1])
        is_archive = info is not None and not is_directory(info)
    else:
        is_archive = os.path.isfile(to_local_path(match[1]))
    return (match[1], match[2]) if is_archive else (path, None)


def decompress(stream: Any, compression: str, path: str) -> Any:
    """Returns a stream that decompresses the gzip, bz2, xz or zstd `stream`. `path` is used in error messages."""
    if compression == "gzip":
        if not stream.peek(1):  # A gzip file has a header even if its content is empty.
            raise EOFError("it has no bytes")
        if getattr(stream.raw, "is_decoded", False) and not stream.peek(2).startswith(GZIP_MAGIC):
            return stream  # The extension and the object's content encoding describe the same compression.
        return igzip.IGzipFile(fileobj=stream, mode="rb")
    module = _import_codec(compression, path)
    if compression == "xz":
        return io.BufferedReader(_MultiStreamReader(stream, path, module.LZMADecompressor, padding=b"\0"))
    if compression == "bz2":
        return io.BufferedReader(_MultiStreamReader(stream, path, module.BZ2Decompressor))
    return io.BufferedReader(_MultiStreamReader(stream, path, lambda: _create_zstd_decompressor(module)))


def _import_codec(compression: str, path: str) -> ModuleType:
    """Imports the module for `compression`. Raises an Error that names `path` if this Python was built without it."""
    module_name = _OPTIONAL_MODULES[compression]
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise Error(
            f"{redact_path(path)} is compressed with {compression}, but this Python was built without the module "
            f"{module_name} ({error}). Decompress the file first, or use a Python that has the module."
        ) from error


def is_archive_error(error: Exception) -> bool:
    """Returns whether a decompressor raised `error`. The gzip and bz2 modules raise an OSError without an errno."""
    optional_errors = [
        getattr(sys.modules.get(module_name), name, ()) for module_name, name in _OPTIONAL_ERRORS.items()
    ]
    return isinstance(error, (_ARCHIVE_ERRORS, *optional_errors)) or (
        isinstance(error, OSError) and error.errno is None
    )


def format_archive_error(error: Exception) -> str:
    """Returns the part of an error message that follows the location of a decompression `error`."""
    return f"the archive is truncated, corrupt or has the wrong extension ({error}). Copy or download it again."


@contextlib.contextmanager
def translate_archive_errors(path: str, *extra_types: type[Exception]) -> Iterator[None]:
    """Converts decompression errors and exceptions of `extra_types` to an Error that names `path`."""
    try:
        yield
    except Exception as error:
        if not (isinstance(error, extra_types) or is_archive_error(error)):
            raise
        raise Error(f"{redact_path(path)}: {format_archive_error(error)}") from error


def make_unsupported_zip_error(path: str, error: RuntimeError) -> Error:
    """Converts zipfile's RuntimeError for an encrypted member or an unsupported compression method."""
    return Error(f"{redact_path(path)}: {error}. Unpack it first.")


def open_zip(stream: BinaryIO, path: str) -> zipfile.ZipFile:
    """Opens the zip archive in `stream`. zipfile reads no more of a member than its declared size, which is checked."""
    archive = zipfile.ZipFile(stream)
    check_expansion(path, stream.seek(0, io.SEEK_END), sum(member.file_size for member in archive.infolist()))
    return archive


def open_zip_member(stream: BinaryIO, path: str, member: str | None) -> Any:
    """Opens `member` of the zip archive in `stream`. `member` may be None if the archive has only one file."""
    try:
        archive = open_zip(stream, path)
        return archive.open(_select_member(index_zip_members(archive), redact_path(path), member))
    except RuntimeError as error:
        raise make_unsupported_zip_error(path, error) from error
    except (OSError, ValueError) as error:  # An invalid offset or member name.
        raise zipfile.BadZipFile(error) from error


def _select_member(members: dict[str, zipfile.ZipInfo], archive_path: str, member: str | None) -> zipfile.ZipInfo:
    """Returns the member named `member`, or the only file if that is None. `archive_path` is for error messages."""
    names = [name for name in members if not name.startswith("__MACOSX/")]
    if not names:
        raise Error(f"{archive_path} is an empty archive.")
    name = find_member_name(names, member or "")
    if name is None:
        raise Error(
            f"{archive_path} holds {format_member_names(names, repr)}. Name one like this: {archive_path}/{names[0]}"
        )
    return members[name]


def _create_zstd_decompressor(zstd: ModuleType) -> Any:
    window = zstd.DecompressionParameter.window_log_max  # The default is too small for `zstd --long=31`.
    return zstd.ZstdDecompressor(options={window: window.bounds()[1]})


class _MultiStreamReader(LazySeekReader):
    """Decompresses concatenated streams, as pbzip2 and `cat` write them.

    The standard library's readers treat invalid data after the first stream as the end of the file.
    """

    def __init__(
        self, source: BinaryIO, path: str, create_decompressor: Callable[[], Any], padding: bytes = b""
    ) -> None:
        self._source, self._path, self._create_decompressor, self._padding = source, path, create_decompressor, padding
        self._restart()

    def _restart(self) -> None:
        self._decompressor = self._create_decompressor()
        self._compressed_size = self._decompressed_size = 0

    def seekable(self) -> bool:
        return self._source.seekable()

    def get_size(self) -> int:
        """Returns the decompressed size, by decompressing the rest of the file."""
        while self._decompress_chunk(_CHUNK_BYTES):
            pass
        return self._decompressed_size

    def readinto(self, buffer: Any) -> int:
        if self.position < self._decompressed_size:  # A backward seek restarts decompression.
            self._source.seek(0)
            self._restart()
        while self._decompressed_size < self.position:
            if not self._decompress_chunk(min(self.position - self._decompressed_size, _CHUNK_BYTES)):
                return 0
        data = self._decompress_chunk(len(buffer))
        buffer[: len(data)] = data
        self.position = self._decompressed_size
        return len(data)

    def _decompress_chunk(self, max_size: int) -> bytes:
        """Returns up to `max_size` decompressed bytes. The result is empty only at the end of the file."""
        data = b""
        while not data:
            compressed = b""
            if self._decompressor.eof:
                if not (compressed := self._read_next_stream_head()):
                    break
                self._decompressor = self._create_decompressor()
            elif self._decompressor.needs_input and not (compressed := self._read_source()):
                raise EOFError("it ends inside a stream")
            data = self._decompressor.decompress(compressed, max_size)
        self._decompressed_size += len(data)
        check_expansion(self._path, self._compressed_size, self._decompressed_size)
        return data

    def _read_source(self) -> bytes:
        chunk = self._source.read(_CHUNK_BYTES)
        self._compressed_size += len(chunk)
        return chunk

    def _read_next_stream_head(self) -> bytes:
        """Skips any padding and returns the first bytes of the next stream, or b'' at the end of the file."""
        compressed = bytes(self._decompressor.unused_data).lstrip(self._padding)
        while not compressed and (chunk := self._read_source()):
            compressed = chunk.lstrip(self._padding)
        return compressed
