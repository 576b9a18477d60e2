"""All file access. A path is local or the URL of a remote filesystem; see docs/stores.md."""

from tfpipe.io.compression import format_archive_error, get_compression, get_extension, is_archive_error
from tfpipe.io.file_types import check_file_type, detect_file_type
from tfpipe.io.filesystems import resolve_filesystem
from tfpipe.io.listing import (
    InputFile,
    check_not_input,
    exists,
    find_file,
    find_files,
    is_same_file,
    list_directory,
    stat_file,
    stat_files,
)
from tfpipe.io.paths import PathLike, get_basename, get_concurrency, is_url, join_path, redact_path, to_local_path
from tfpipe.io.reading import open_input, open_raw, read_array, read_bytes, read_ranges, read_text
from tfpipe.io.writing import make_private_directory, move_file, open_output, remove_path, write_bytes

__all__ = [
    "InputFile",
    "PathLike",
    "check_file_type",
    "check_not_input",
    "detect_file_type",
    "exists",
    "find_file",
    "find_files",
    "format_archive_error",
    "get_basename",
    "get_compression",
    "get_concurrency",
    "get_extension",
    "is_archive_error",
    "is_same_file",
    "is_url",
    "join_path",
    "list_directory",
    "make_private_directory",
    "move_file",
    "open_input",
    "open_output",
    "open_raw",
    "read_array",
    "read_bytes",
    "read_ranges",
    "read_text",
    "redact_path",
    "remove_path",
    "resolve_filesystem",
    "stat_file",
    "stat_files",
    "to_local_path",
    "write_bytes",
]
