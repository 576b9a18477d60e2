"""Writes, moves and removes files."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from tfpipe.core.errors import StorageError
from tfpipe.core.threads import map_ordered
from tfpipe.io import remote_writing
from tfpipe.io.errors import translate_write_errors
from tfpipe.io.paths import PathLike, is_url, redact_path, to_local_path


def open_output(path: PathLike, *, private: bool = False) -> contextlib.AbstractContextManager[BinaryIO]:
    """Opens a file for an atomic write: it appears at `path` only when complete.

    With `private`, a local file has mode 0600 from its creation.
    """
    path = os.fspath(path)
    return remote_writing.open_output(path) if is_url(path) else _open_local(path, 0o600 if private else 0o666)


@contextlib.contextmanager
def _open_local(path: str, mode: int) -> Iterator[BinaryIO]:
    """Opens a temporary file with `mode` that replaces `path` on success. A device or a pipe is written directly."""
    target = to_local_path(path)
    with translate_write_errors(path):
        if os.path.exists(target) and not os.path.isfile(target):  # Such as /dev/stdout.
            with open(target, "wb") as stream:
                yield stream
            return
        target = os.path.realpath(target) if os.path.islink(target) else target
        os.makedirs(os.path.dirname(target), exist_ok=True)
        partial_path = f"{target}.{secrets.token_hex(4)}.partial"
        try:
            with open(partial_path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
                yield stream
            os.replace(partial_path, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(partial_path)


def write_bytes(path: PathLike, data: Any, *, private: bool = False) -> None:
    """Writes the buffer `data` to `path` atomically. See `open_output`."""
    with open_output(path, private=private) as stream:
        stream.write(data)


def make_private_directory(path: str) -> None:
    """Creates a directory of mode 0700 unless it exists. Missing parents, and files inside it, follow the umask."""
    if is_url(path):
        remote_writing.make_private_directory(path)
        return
    with translate_write_errors(path):
        os.makedirs(to_local_path(path), 0o700, exist_ok=True)


def remove_path(path: PathLike) -> None:
    """Removes a file or a directory tree, if it exists. Symlinks are removed, never followed."""
    path = os.fspath(path)
    if is_url(path):
        remote_writing.remove_path(path)
        return
    target = to_local_path(path)
    with translate_write_errors(path), contextlib.suppress(FileNotFoundError):
        if os.path.isdir(target) and not os.path.islink(target):
            shutil.rmtree(target)
        else:
            os.remove(target)


def move_file(source: PathLike, target: PathLike) -> None:
    """Moves `source` to `target`, which must be on the same filesystem."""
    source, target = os.fspath(source), os.fspath(target)
    if is_url(source):
        remote_writing.move_file(source, target)
        return
    with translate_write_errors(target):
        os.replace(to_local_path(source), to_local_path(target))


_SYNC_THREADS = 16  # Concurrent fsync calls share one commit of the filesystem's journal.


def sync_paths(paths: Iterable[str]) -> None:
    """Calls fsync on each local file or directory. An object store is already durable when a write returns."""
    list(map_ordered(_sync_path, [path for path in paths if not is_url(path)], _SYNC_THREADS))


def _sync_path(path: str) -> None:
    if os.name != "posix" and os.path.isdir(path):  # Only POSIX can open a directory.
        return
    try:
        descriptor = os.open(to_local_path(path), os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts cannot sync.
            raise StorageError(f"Cannot write {redact_path(path)}: {error.strerror}.") from error
