"""Finds files and their versions. Only a "not found" response means that a file is absent; other failures raise."""

import contextlib
import os
import posixpath
import secrets
import stat
from collections.abc import Hashable, Iterable, Iterator
from datetime import datetime
from itertools import batched, chain
from typing import NamedTuple

import xxhash

from tfpipe.core.errors import Error
from tfpipe.core.threads import map_ordered
from tfpipe.io import bulk, filesystems, gcs, globbing
from tfpipe.io.compression import split_zip_path
from tfpipe.io.errors import PathNotFoundError, translate_read_errors
from tfpipe.io.filesystems import resolve_filesystem
from tfpipe.io.paths import PathLike, expand_path, get_concurrency, is_http, is_url, redact_path, to_local_path
from tfpipe.io.streams import RemoteReader

# In order of preference. The order is part of each dataset's fingerprint.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified"),
    *("blob_id", "sha", "hex"),  # The content hashes of hf://, github:// and git://.
    *("modify", "modificationTime"),  # FTP and WebHDFS.
    "created",
)
_BATCH_FILES = 2048


class InputFile(NamedTuple):
    path: str
    size: int | None  # None if it can only be read sequentially: a pipe, or a URL without range requests.
    version: str  # Changes when the file does. From `stat_file`, it is empty if the filesystem reports none.


def find_files(pattern: PathLike) -> list[InputFile]:
    """Returns the file at `pattern` or, if there is none, the files that match it as a glob, sorted by path."""
    pattern = os.fspath(pattern)
    if not pattern:
        raise Error("A flag that takes a file has an empty value.")
    if pattern == "-":
        raise Error("For standard input, pass /dev/stdin.")
    filesystems.clear_listing_cache(pattern)
    with contextlib.suppress(PathNotFoundError):
        if file := stat_file(pattern):
            return [ensure_version(file)]
        raise Error(
            f"{redact_path(pattern)} is a directory. To read its files, pass '{redact_path(pattern).rstrip('/')}/*'."
        )
    matches = globbing.expand_glob(pattern)
    paths = sorted(matches)
    candidates = (_stat_match(path, matches[path]) for path in paths) if is_url(pattern) else stat_files(paths)
    files = [file for file in candidates if file]
    if not files:
        raise PathNotFoundError(f"{redact_path(pattern)}: no such file.")
    return list(map_ordered(ensure_version, files, get_concurrency(pattern))) if is_url(pattern) else files


def ensure_version(file: InputFile) -> InputFile:
    """Returns `file`, with a hash of its content as the version if the filesystem reports none."""
    if file.version:
        return file
    digest = xxhash.xxh3_128()
    with RemoteReader(split_zip_path(file.path)[0]) as stream:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
    return file._replace(version=digest.hexdigest())


def find_file(path: PathLike) -> InputFile:
    """Returns the one file that `path` names or matches. Raises an Error if there are none or several."""
    first, *others = find_files(path)
    if others:
        raise Error(f"{redact_path(path)} matches {len(others) + 1} files, but exactly one is expected.")
    return first


def stat_file(path: str) -> InputFile | None:
    """Returns the current size and version of `path`, or None for a directory."""
    file_path = split_zip_path(path)[0]
    if is_url(path):
        filesystem, inner_path = filesystems.resolve_filesystem(file_path)
        with translate_read_errors(path):
            info = filesystem.info(inner_path)
        return _convert_remote_info(path, info)
    with translate_read_errors(path):
        return _convert_stat_result(path, os.stat(expand_path(file_path)))


def stat_files(paths: list[str]) -> Iterator[InputFile | None]:
    """Returns `stat_file` of each path, computed in parallel, because there may be a million."""
    if concurrency := min((get_concurrency(path) for path in paths if "://" in path), default=0):
        return map_ordered(stat_file, paths, concurrency)
    return chain.from_iterable(map_ordered(_stat_batch, map(list, batched(paths, _BATCH_FILES, strict=False))))


def _stat_batch(paths: list[str]) -> list[InputFile | None]:
    """Returns `stat_file` of each local path, through the fast path in bulk.py if it applies."""
    columns = bulk.stat_files(paths)
    if columns is None:
        return list(map(stat_file, paths))
    return [
        InputFile(path, size, _format_local_version(mtime_ns, ctime_ns)) if size >= 0 else stat_file(path)
        for path, size, mtime_ns, ctime_ns in zip(paths, *columns, strict=True)
    ]


def _format_local_version(mtime_ns: int, ctime_ns: int) -> str:
    return f"{mtime_ns} {ctime_ns}"


def _convert_stat_result(path: str, status: os.stat_result) -> InputFile | None:
    """Returns the InputFile for a local `path`, or None for a directory."""
    if stat.S_ISREG(status.st_mode):
        return InputFile(path, status.st_size, _format_local_version(status.st_mtime_ns, status.st_ctime_ns))
    # A pipe has new content on every read, so its version is random.
    return None if stat.S_ISDIR(status.st_mode) else InputFile(path, None, secrets.token_hex())


def _stat_match(path: str, listed_info: filesystems.FileInfo | None) -> InputFile | None:
    """Returns `stat_file(path)`, without a request if `listed_info` from the directory listing is sufficient."""
    if (
        listed_info is None
        or listed_info["type"] == "link"
        or (is_http(path) and not filesystems.is_directory(listed_info))
    ):
        return stat_file(path)
    return _convert_remote_info(path, listed_info)


def _convert_remote_info(path: str, info: filesystems.FileInfo) -> InputFile | None:
    """Returns the InputFile for a URL, or None for a directory. Over HTTP, it sends a request to test range support."""
    if filesystems.is_directory(info):
        return None
    version_value = next((info[key] for key in _VERSION_KEYS if info.get(key) is not None), "")
    # A filesystem may report a time as a number in listings, and as a datetime for one file.
    version = str(version_value.timestamp() if isinstance(version_value, datetime) else version_value)
    size = info.get("size")
    if gcs.is_gzip_encoded(info):
        return InputFile(path, None, version)
    if is_http(path):
        with RemoteReader(split_zip_path(path)[0]) as stream:
            if not stream.supports_ranges:
                return InputFile(path, None, f"{size} {version}" if version else secrets.token_hex())
    return InputFile(path, size, version)


def exists(path: PathLike) -> bool:
    path = os.fspath(path)
    if is_url(path):
        return filesystems.fetch_file_info(path) is not None
    try:
        with translate_read_errors(path):
            os.stat(to_local_path(path))
    except PathNotFoundError:
        return False
    return True


def list_directory(directory: PathLike) -> dict[str, int]:
    """Returns the size of each entry by name, or {} if `directory` does not exist."""
    directory = os.fspath(directory)
    if is_url(directory):
        return {name: info["size"] for name, info in filesystems.list_entries(directory).items()}
    try:
        with translate_read_errors(directory), os.scandir(to_local_path(directory)) as entries:
            return {entry.name: _get_entry_size(entry) for entry in entries}
    except PathNotFoundError:
        return {}


def _get_entry_size(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat().st_size
    except FileNotFoundError:  # A broken symlink, or a file that was just deleted.
        return 0


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Returns whether two paths resolve to the same file, which need not exist. A zip member counts as its archive."""
    return _get_file_identity(first) == _get_file_identity(second)


def check_not_input(output: PathLike, inputs: Iterable[PathLike], flag: str) -> None:
    """Raises an Error if `output` is one of `inputs`, which are paths, not globs. `flag` is like '--output_file'."""
    if not is_url(os.fspath(output)) and not os.path.isfile(to_local_path(split_zip_path(os.fspath(output))[0])):
        return  # Nothing would be replaced. One terminal may be both /dev/stdin and /dev/stdout.
    output_identity = _get_file_identity(output)
    for path in inputs:
        if _get_file_identity(path) == output_identity:
            raise Error(f"{flag} would write over {redact_path(path)}, which is an input. Choose another {flag}.")


def _get_file_identity(path: PathLike) -> Hashable:
    """Returns a key that is equal for two paths to the same file, such as a device and an inode number."""
    path = split_zip_path(os.fspath(path))[0]
    if is_url(path):
        filesystem, inner_path = resolve_filesystem(path)
        return filesystem.protocol, getattr(filesystem, "host", None), posixpath.normpath("/" + inner_path.lstrip("/"))
    try:
        status = os.stat(to_local_path(path))
    except OSError:
        return os.path.realpath(to_local_path(path))
    return status.st_dev, status.st_ino
