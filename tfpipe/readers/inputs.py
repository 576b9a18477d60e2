"""Resolves the values of --text to inputs: files, glob patterns, directories, archive paths and in-memory tables."""

import os
import re
from collections.abc import Iterable
from typing import Any

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.options import TableArgument
from tfpipe.io import InputFile
from tfpipe.io.archives import ArchivePath, split_archive_path
from tfpipe.io.directories import walk_directory
from tfpipe.io.filesystems import clear_listing_cache
from tfpipe.io.listing import ensure_version
from tfpipe.readers.documents import ReadRequest


class TableInput(InputFile):
    """An in-memory table. `path` is a name for messages, and `version` a hash of the requested cells."""

    table: TableArgument


class ArchiveInput(InputFile):
    """An archive, or a path inside one. `size` and `version` are those of the archive."""

    archive_path: ArchivePath


def find_inputs(sources: Iterable[io.PathLike | TableArgument], request: ReadRequest) -> list[InputFile]:
    """Resolves `sources` to inputs without opening any file. An archive is one input, whatever its member count."""
    inputs: list[InputFile] = []
    for source in sources:
        if isinstance(source, TableArgument):
            inputs.append(_create_table_input(source, request))
        else:
            inputs += _find_path_inputs(os.fspath(source), request)
    return inputs


def find_changed_input(inputs: Iterable[InputFile]) -> InputFile | None:
    """Returns the first input whose size or version has changed, or None. Pipes and tables cannot be checked."""
    files = [file for file in inputs if file.size is not None and not isinstance(file, TableInput)]
    paths = [file.archive_path.archive if isinstance(file, ArchiveInput) else file.path for file in files]
    for path in paths:
        clear_listing_cache(path)
    for file, current in zip(files, io.stat_files(paths), strict=True):
        if current is None or current.size != file.size or ensure_version(current).version != file.version:
            return file
    return None


def _find_path_inputs(pattern: str, request: ReadRequest) -> list[InputFile]:
    """Resolves one archive path, directory, file or glob. A directory is valid only with --format=files."""
    clear_listing_cache(pattern)
    if archive_path := split_archive_path(pattern):
        archive_input = ArchiveInput(pattern, *io.find_file(archive_path.archive)[1:])
        archive_input.archive_path = archive_path
        return [archive_input]
    if pattern and io.exists(pattern) and io.stat_file(pattern) is None:
        if request.format == "files":
            return walk_directory(pattern)
        name = io.redact_path(pattern).rstrip("/")
        raise Error(
            f"{name} is a directory. If each of its files is one document, pass --format=files. "
            f"If each holds many, pass '{name}/*'."
        )
    return io.find_files(pattern)


def _create_table_input(source: TableArgument, request: ReadRequest) -> TableInput:
    """Converts the requested columns of an in-memory table, and hashes them to get its version."""
    from tfpipe.readers import memory  # Importing pyarrow takes 0.1 s, and plain text does not need it.

    table: Any = memory.prepare_memory_table(source.value, request)
    size, version = memory.compute_size_and_hash(table, request)
    table_input = TableInput(f"{table.name} {version[:8]}", size, version)
    table_input.table = TableArgument(table)
    return table_input


# A URL, a value that ends in an extension, a wildcard or a separator, or a path into an archive.
_PATH_SYNTAX = re.compile(r"\A[\w+:]+://|(\.\w{1,8}|[*/\\])\Z|\.(zip|tar|tgz|gz|bz2|xz|zst)[/\\]")


def check_not_text(value: object, option: str, value_count: int) -> None:
    """Raises if `value`, an invalid input among the `value_count` values of `option`, looks like text, not a path."""
    if not isinstance(value, str) or _PATH_SYNTAX.search(value) or os.path.lexists(value):
        return
    if " " in value or (os.sep not in value and (value_count > 1 or not value.isascii())):
        raise Error(
            f"{quote_text(value)} is not a file. --{option} takes paths, and so does a list of strings in Python. "
            f"To pass the texts themselves, write {option}=numpy.array(texts, dtype=object), or with labels "
            f'{option}={{"text": texts, "label": labels}}, text_field="text", label_field="label".'
        ) from None
