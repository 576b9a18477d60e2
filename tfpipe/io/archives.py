"""Reads the files inside zip and tar archives without extracting them: no member name is used as a filesystem path."""

import contextlib
import functools
import re
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from tfpipe.core.errors import Error, StorageError, quote_text
from tfpipe.io import (
    InputFile,
    exists,
    get_compression,
    is_url,
    open_input,
    open_raw,
    redact_path,
    stat_file,
)
from tfpipe.io.archive_names import (
    MAX_LISTED_MEMBERS,
    clean_member_name,
    find_member_name,
    format_member_names,
    index_zip_members,
    normalize_member_name,
)
from tfpipe.io.compression import decompress, make_unsupported_zip_error, open_zip, translate_archive_errors
from tfpipe.io.directories import is_hidden
from tfpipe.io.expansion import check_expansion
from tfpipe.io.paths import normalize_separators

_EXTENSION = re.compile(r"\.(zip|tgz|tar(\.gz|\.bz2|\.xz|\.zst)?)(?=/|$)", re.IGNORECASE)
_PARSE_ERRORS = (tarfile.TarError, UnicodeDecodeError)


class ArchivePath(NamedTuple):
    """A path into an archive: 'imdb.tar.gz/train/pos' has the inner path 'train/pos' in 'imdb.tar.gz'."""

    archive: str
    inner_path: str  # A file, a directory or a pattern. Empty for the whole archive.

    @property
    def is_zip(self) -> bool:
        return redact_path(self.archive).lower().endswith(".zip")

    def format_member_path(self, name: str) -> str:
        return f"{redact_path(self.archive)}/{name}"


def split_archive_path(path: str) -> ArchivePath | None:
    """Splits `path` at its archive file. Returns None if there is none, as for a directory named like an archive."""
    path = normalize_separators(path)
    for match in _EXTENSION.finditer(redacted := redact_path(path)):
        if match.end() == len(redacted):
            archive, inner_path = path, ""
        else:
            inner_path = redacted[match.end() :]
            archive = path.removesuffix(inner_path)
        if exists(archive) and stat_file(archive):
            return ArchivePath(archive, clean_member_name(inner_path))
    return None


def is_compressed_or_archived(path: str) -> bool:
    """Returns whether the extensions in `path` indicate a compressed file, an archive or an archive member."""
    return bool(get_compression(path) or _EXTENSION.search(normalize_separators(redact_path(path))))


def read_at_most(stream: IO[bytes], limit: int) -> bytes:
    """Reads up to `limit` bytes in chunks, because `stream.read(limit)` may allocate `limit` bytes for any input."""
    chunks = []
    while limit and (chunk := stream.read(min(limit, 1 << 20))):
        chunks.append(chunk)
        limit -= len(chunk)
    return b"".join(chunks)


def list_members(path: ArchivePath) -> list[str]:
    """Returns the sorted names of the files that `path` selects, excluding hidden files."""
    if path.is_zip:
        with _open_zip(path) as (_, members):
            return [name for name, _ in members]
    return sorted(_index_tar_members(path))


def read_members(path: ArchivePath, limit: int) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the first `limit` bytes of each file that `list_members` returns."""
    if path.is_zip:
        with _open_zip(path) as (archive, members):
            for name, member in members:
                if stat.S_ISLNK(member.external_attr >> 16):
                    raise _make_link_error(path, name)
                with archive.open(member) as stream:
                    yield name, read_at_most(stream, limit)
        return
    # Tar members are unsorted and a compressed archive cannot seek, so they are spooled to one temporary file.
    try:
        with tempfile.TemporaryFile() as spool:
            extents: dict[str, tuple[int, int] | None] = {}  # A later member replaces an earlier one. None is a link.
            with _open_tar(path) as (tar, entries):
                for name, entry in entries:
                    extents[name] = None
                    if entry.isfile():
                        extents[name] = spool.tell(), spool.write(read_at_most(_open_tar_entry(tar, entry), limit))
            for name, extent in sorted(extents.items()):
                if extent is None:
                    raise _make_link_error(path, name)
                spool.seek(extent[0])
                yield name, spool.read(extent[1])
    except OSError as error:
        raise make_temporary_file_error(path.archive, error) from error


def make_temporary_file_error(path: str, error: OSError) -> StorageError:
    """Returns the error for a failure of the temporary file that is needed to read `path`."""
    return StorageError(
        f"Reading {redact_path(path)} needs a temporary file in {tempfile.gettempdir()}: {error.strerror or error}. "
        "Set TMPDIR to a directory with more free space."
    )


@contextlib.contextmanager
def open_tar_member(path: ArchivePath) -> Iterator[IO[bytes]]:
    """Opens the one file that `path` names. If members share that name, as after `tar -u`, it opens the last."""
    archive = stat_file(path.archive)
    is_pipe = archive is not None and archive.size is None and not is_url(path.archive)
    find_offset = _find_tar_member_offset if archive and archive.version else _find_tar_member_offset.__wrapped__
    last_offset = None if is_pipe else find_offset(path, archive)
    with _open_tar(path) as (tar, entries):
        member = next((pair for pair in entries if is_pipe or pair[1].offset == last_offset), None)
        if member is None:
            raise Error(f"{redact_path(path.archive)} changed while it was read. Run the command again.")
        name, entry = member
        if not entry.isfile():
            raise _make_link_error(path, name)
        yield (stream := _open_tar_entry(tar, entry))
        if stream.read(1):  # The caller read only the head. Otherwise continue to the checksum at the archive's end.
            return
        for other_name, _ in entries:
            if is_pipe:
                raise Error(
                    f"{redact_path(path.archive)} is a pipe in which {quote_text(other_name)} follows "
                    f"{quote_text(name)}. A pipe cannot be searched for the last member of a name, so pass the "
                    "archive as a file."
                )


@functools.lru_cache(maxsize=64)
def _find_tar_member_offset(path: ArchivePath, archive: InputFile | None) -> int:
    """Returns the header offset of the member that `path` names.

    This reads the whole archive, so the result is cached. `archive` adds its size and version to the cache key.
    """
    offsets = _index_tar_members(path)
    name = find_member_name(offsets, path.inner_path)
    if name is None:
        raise _make_ambiguous_member_error(path, sorted(offsets))
    return offsets[name]


def _index_tar_members(path: ArchivePath) -> dict[str, int]:
    """Maps each selected name to the header offset of its last member."""
    with _open_tar(path) as (_, entries):
        return {name: entry.offset for name, entry in entries}


def get_only_member(path: ArchivePath) -> str:
    """Returns the name of the one file that `path` selects. Raises an Error if there are several."""
    names = list_members(path)
    if len(names) > 1:
        raise _make_ambiguous_member_error(path, names)
    return names[0]


def _make_ambiguous_member_error(path: ArchivePath, names: list[str]) -> Error:
    location = path.format_member_path(path.inner_path).rstrip("/")
    return Error(
        f"{location} holds {len(names):,} file(s): {format_member_names(names)}. Name one like this: "
        f"{path.format_member_path(names[0])}. If each file is one document, pass --format=files."
    )


def _make_link_error(path: ArchivePath, name: str) -> Error:
    member_path = path.format_member_path(name)
    return Error(f"{member_path} is a link, which is not followed inside an archive. Unpack the archive first.")


def _select_members(path: ArchivePath, members: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Yields the (name, member) pairs that `path` selects, excluding hidden files. Raises an Error if there is none."""
    from fsspec.utils import glob_translate

    inner_path = normalize_member_name(path.inner_path)
    pattern = re.compile(glob_translate(inner_path).removesuffix(r"\Z").removesuffix(r"\z") + r"(/|\Z)")
    other_names: list[str] = []
    has_match = False
    for name, member in members:
        normalized = normalize_member_name(name)
        is_below = not inner_path or f"{normalized}/".startswith(f"{inner_path}/")
        implicit_path = normalized.removeprefix(inner_path) if is_below else normalized
        if any(map(is_hidden, implicit_path.split("/"))):
            continue
        if is_below or pattern.match(normalized):
            has_match = True
            yield name, member
        elif len(other_names) <= MAX_LISTED_MEMBERS:
            other_names.append(name)
    if not has_match and other_names:
        listed = format_member_names(other_names)
        raise Error(f"{redact_path(path.archive)} has no {quote_text(path.inner_path)}. It holds {listed}.")
    if not has_match:
        raise Error(f"{redact_path(path.archive)} is an empty archive.")


@contextlib.contextmanager
def _open_zip(path: ArchivePath) -> Iterator[tuple[zipfile.ZipFile, list[tuple[str, zipfile.ZipInfo]]]]:
    with (
        open_raw(path.archive) as raw,
        translate_archive_errors(path.archive, *_PARSE_ERRORS),
        open_zip(raw, path.archive) as archive,
    ):
        members = index_zip_members(archive).items()
        try:
            yield archive, sorted(_select_members(path, members), key=lambda pair: pair[0])
        except RuntimeError as error:
            raise make_unsupported_zip_error(path.archive, error) from error


@contextlib.contextmanager
def _open_tar(path: ArchivePath) -> Iterator[tuple[tarfile.TarFile, Iterator[tuple[str, tarfile.TarInfo]]]]:
    with open_input(path.archive) as file, translate_archive_errors(path.archive, *_PARSE_ERRORS):
        is_tgz = redact_path(path.archive).lower().endswith(".tgz")
        stream = decompress(file, "gzip", path.archive) if is_tgz else file
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictTarInfo) as tar:
            yield tar, _select_members(path, _iterate_tar_entries(tar, path.archive))


def _iterate_tar_entries(tar: Any, path: str) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Yields the name and header of each file or link, then checks that only zero padding follows."""
    content_size = 0
    while entry := tar.next():
        content_size += entry.size  # That of a sparse member includes the zeros that the archive omits.
        check_expansion(path, tar.offset, content_size)
        tar.members.clear()  # tarfile would otherwise keep every header in memory.
        name = clean_member_name(entry.name)
        # GNU tar stores a file that one command names twice as a hard link to itself.
        if entry.isfile() or entry.issym() or (entry.islnk() and clean_member_name(entry.linkname) != name):
            yield name, entry
    while trailing_bytes := tar.fileobj.read(1 << 16):
        if trailing_bytes.strip(b"\0"):
            raise tarfile.ReadError("there is data after its end")


def _open_tar_entry(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> IO[bytes]:
    stream = tar.extractfile(entry)
    assert stream is not None
    return stream


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on a corrupt or missing header. tarfile treats that as the end of the archive, and omits later files."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None
