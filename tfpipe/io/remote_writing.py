"""Writes, moves and removes remote files."""

import contextlib
import io
import posixpath
import secrets
from collections.abc import Iterator
from typing import Any, BinaryIO

from tfpipe.core.errors import Error
from tfpipe.core.threads import map_ordered
from tfpipe.io import filesystems
from tfpipe.io.errors import translate_write_errors
from tfpipe.io.paths import get_concurrency, is_http, join_path, redact_path

_CHUNK_BYTES = 8 << 20


class _RemoteWriter(io.RawIOBase):
    """Forwards writes to an fsspec file, and raises only StorageError."""

    def __init__(self, url: str, file: Any) -> None:
        self._url, self._file, self._size = url, file, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        chunk = bytes(data[:_CHUNK_BYTES])
        with translate_write_errors(self._url):
            self._file.write(chunk)
        self._size += len(chunk)
        return len(chunk)


@contextlib.contextmanager
def open_output(url: str) -> Iterator[BinaryIO]:
    """Opens `url` for an atomic write: after an exception, the partial file or upload is discarded."""
    filesystem, target = _resolve_writable_filesystem(url)
    is_object_store = filesystems.is_object_store(filesystem)
    partial_path = target if is_object_store else f"{target}.{secrets.token_hex(4)}.partial"
    with translate_write_errors(url):
        if not is_object_store:
            _make_directories(filesystem, posixpath.dirname(target))
        file = filesystem.open(partial_path, "wb")
    try:
        with _RemoteWriter(url, file) as writer:
            stream = io.BufferedWriter(writer)
            yield stream
            stream.flush()
        with translate_write_errors(url):
            file.close()
            if not is_object_store:
                filesystem.mv(partial_path, target)
    except BaseException:
        with contextlib.suppress(Exception):  # The original exception is the one to report.
            if is_object_store:
                file.closed = True  # Otherwise the garbage collector would close it, which publishes it.
                file.discard()
            else:
                file.close()
                filesystem.rm_file(partial_path)
        raise


def make_private_directory(url: str) -> None:
    """Creates a directory of mode 0700 over SFTP. Does nothing on other filesystems, which take no mode."""
    if not url.startswith(("sftp://", "ssh://")) or filesystems.fetch_file_info(url) is not None:
        return
    filesystem, inner_path = filesystems.resolve_filesystem(url)
    with translate_write_errors(url):
        _make_directories(filesystem, posixpath.dirname(inner_path))
        filesystem.mkdir(inner_path, create_parents=False, mode=0o700)


def move_file(source: str, target: str) -> None:
    filesystem, source_path = _resolve_writable_filesystem(source)
    target_path = filesystems.resolve_filesystem(target)[1]
    with translate_write_errors(target):
        if filesystems.is_object_store(filesystem):  # Its mv would treat brackets in a name as a glob.
            filesystem.cp_file(source_path, target_path)
            filesystem.rm_file(source_path)
        else:
            filesystem.mv(source_path, target_path)


def remove_path(url: str) -> None:
    """Removes a file or a directory tree, if it exists, and aborts the unfinished uploads below it."""
    filesystem, inner_path = _resolve_writable_filesystem(url)
    info = filesystems.fetch_file_info(url)
    if filesystems.is_directory(info) and not filesystems.is_object_store(filesystem):
        # Only the parent's listing shows whether it is a symlink.
        parent, _, name = url.rstrip("/").rpartition("/")
        info = filesystems.list_entries(parent).get(name, info)
    if info is None or filesystems.is_directory(info):
        _abort_uploads(filesystem, inner_path)
    if info is not None:
        _remove_entry(url, info)


def _remove_entry(url: str, info: filesystems.FileInfo) -> None:
    """Removes the file at `url` or, if `info` describes a directory, that directory recursively."""
    filesystem, inner_path = filesystems.resolve_filesystem(url)
    if filesystems.is_directory(info):
        entries = [(join_path(url, name), entry) for name, entry in filesystems.list_entries(url).items()]
        for subdirectory in (item for item in entries if filesystems.is_directory(item[1])):
            _remove_entry(*subdirectory)
        files = (item for item in entries if not filesystems.is_directory(item[1]))
        list(map_ordered(lambda item: _remove_entry(*item), files, get_concurrency(url)))
    with translate_write_errors(url), contextlib.suppress(FileNotFoundError):
        if not filesystems.is_directory(info):
            filesystem.rm_file(inner_path)
        elif filesystems.is_object_store(filesystem):
            _remove_marker(filesystem, inner_path.rstrip("/") + "/")
        else:
            filesystem.rmdir(inner_path)


def _remove_marker(filesystem: Any, marker: str) -> None:
    """Removes a directory marker: the empty object, named with a trailing slash, that a cloud console creates."""
    if hasattr(filesystem, "call_s3"):  # Some s3fs releases strip the slash, and remove a file of that name.
        bucket, _, key = marker.partition("/")
        filesystem.call_s3("delete_object", Bucket=bucket, Key=key)
    else:
        filesystem.rm_file(marker)


def _abort_uploads(filesystem: Any, directory: str) -> None:
    """Aborts the multipart uploads of killed processes, which S3 keeps and charges for but does not list as files."""
    if not hasattr(filesystem, "abort_mpu"):
        return
    bucket, _, key = directory.partition("/")
    with contextlib.suppress(Exception):  # Best effort: it requires a permission that the user may lack.
        response = filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key.rstrip("/") + "/")
        for upload in response.get("Uploads", []):
            filesystem.abort_mpu(bucket, upload["Key"], upload["UploadId"])


def _make_directories(filesystem: Any, directory: str) -> None:
    try:
        filesystem.makedirs(directory, exist_ok=True)
    except OSError:  # Over SFTP, another task may create a parent between the existence check and the mkdir.
        if not filesystem.isdir(directory):
            filesystem.makedirs(directory, exist_ok=True)


def _resolve_writable_filesystem(url: str) -> tuple[Any, str]:
    """Returns `resolve_filesystem(url)`. Raises an Error for an HTTP URL, which is read-only."""
    if is_http(url):
        raise Error(f"Cannot write {redact_path(url)}: HTTP URLs are read-only. Choose a local path or a bucket.")
    return filesystems.resolve_filesystem(url)
