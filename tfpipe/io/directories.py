"""Lists and reads directory trees of thousands of small files."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tfpipe.core.errors import Error, StorageError
from tfpipe.core.strings import Strings
from tfpipe.io import (
    InputFile,
    bulk,
    find_files,
    get_concurrency,
    is_url,
    join_path,
    read_bytes,
    redact_path,
    stat_files,
    to_local_path,
)


def is_hidden(name: str) -> bool:
    """Returns whether `name` is a dotfile or a metadata file that Windows or macOS adds to directories and archives."""
    return (name.startswith(".") and name != "..") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def walk_directory(directory: str) -> list[InputFile]:
    """Returns the files below `directory`, recursively, sorted by path and excluding hidden files."""
    if is_url(directory):
        files = find_files(join_path(directory, "**"))
        depth = join_path(directory).count("/") + 1
        return [file for file in files if not any(map(is_hidden, file.path.split("/")[depth:]))]
    try:
        paths = sorted(_walk_local(to_local_path(directory), ()))
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not paths:
        raise Error(f"{redact_path(directory)} is a directory without files.")
    return [file for file in stat_files(paths) if file]


def _walk_local(directory: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    """Yields the paths of the non-hidden files below `directory`. `ancestors` has the real paths of its parents."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:  # A symlink cycle.
        return
    with os.scandir(directory) as listing:
        entries = [entry for entry in listing if not is_hidden(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk_local(entry.path, (*ancestors, real_path))
        elif entry.is_file() or entry.is_symlink():  # A broken link is reported by `stat_files`.
            yield entry.path


def read_small_files(paths: list[str], sizes: list[int]) -> Strings:
    """Returns the contents of the uncompressed files `paths`. `sizes` are their sizes when they were listed."""
    if (contents := bulk.read_files(paths, sizes)) is not None:
        return contents
    if not any(map(is_url, paths)):
        return Strings.from_bytes(list(map(read_bytes, paths)))
    with ThreadPoolExecutor(min(map(get_concurrency, paths))) as pool:
        return Strings.from_bytes(list(pool.map(read_bytes, paths)))
