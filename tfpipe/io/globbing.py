"""Expands *, ?, [a-z] and ** identically on every filesystem, so that a directory and its remote copy match alike.

As in a shell, a wildcard does not match a leading dot. Unlike in a shell, a directory that cannot be listed is an
error.
"""

import fnmatch
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tfpipe.io import filesystems
from tfpipe.io.errors import PathNotFoundError, translate_read_errors
from tfpipe.io.paths import expand_path, is_http, is_url

_WILDCARD = re.compile(r"[*?\[]")
_ROOT = re.compile(r".*?://[^/]*/?|/*")  # A host or bucket is never expanded.


class _DirectoryEntry(NamedTuple):
    is_directory: bool
    info: filesystems.FileInfo | None  # The metadata from a remote listing.


def expand_glob(pattern: str) -> dict[str, filesystems.FileInfo | None]:
    """Returns the files and directories that match `pattern`, each with its listing metadata if it is remote."""
    if not _WILDCARD.search(pattern) or (is_http(pattern) and "?" in pattern):  # In HTTP, ? starts the query.
        return {}
    pattern = pattern if is_url(pattern) else expand_path(pattern)
    without_drive = pattern if is_url(pattern) else os.path.splitdrive(pattern)[1]  # Such as C: or //?/C: on Windows.
    rest = _ROOT.sub("", without_drive, count=1)
    return dict(_match_components(pattern.removesuffix(rest), rest.split("/"))) if rest else {}


def _match_components(directory: str, parts: list[str]) -> Iterator[tuple[str, filesystems.FileInfo | None]]:
    """Yields the matches of the pattern `parts` below `directory`, which ends with a slash or is empty."""
    part, *rest = parts
    if rest and not _WILDCARD.search(part):
        yield from _match_components(f"{directory}{part}/", rest)
        return
    if part == "**":  # Any number of directories. At the end of a pattern, all their files.
        yield from _match_components(directory, rest or ["*"])
        part, rest = "*", parts
    match_name = re.compile(fnmatch.translate(part)).match
    for name, entry in _list_entries(directory).items():
        if not match_name(name) or (name.startswith(".") and not part.startswith(".")):
            continue
        if not rest:
            yield directory + name, entry.info
        elif entry.is_directory:
            yield from _match_components(f"{directory}{name}/", rest)


def _list_entries(directory: str) -> dict[str, _DirectoryEntry]:
    """Returns the entries of a local or remote `directory` by name, or {} if it does not exist."""
    if is_url(directory):
        # A symlink may point to a directory. If it does not, its listing is empty.
        listing = filesystems.list_entries(directory).items()
        return {name: _DirectoryEntry(info["type"] in ("directory", "link"), info) for name, info in listing}
    try:
        with translate_read_errors(directory or "."), os.scandir(directory or ".") as entries:
            return {entry.name: _DirectoryEntry(entry.is_dir(), None) for entry in entries}
    except PathNotFoundError:
        return {}
