"""Reads plain text, one document per line."""

import codecs
from collections.abc import Callable, Iterator

import numpy as np

from tfpipe import io
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.io.file_types import LFS_POINTER
from tfpipe.io.lines import find_invalid_utf8, has_cr_line_endings
from tfpipe.readers.documents import DocumentColumns, FormatBatch, ReadRequest
from tfpipe.readers.field_paths import select_fixed_fields
from tfpipe.readers.source import InputSource


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    with source.open_lines() as blocks:
        for block in blocks:
            documents = _lines_to_documents(block.lines, request, source.path)
            yield FormatBatch(documents, byte_offset=None if block.lone_cr else block.offset)


def read_files(
    paths: list[str], raw_contents: Strings, request: ReadRequest, is_lines: Callable[[bytes], bool]
) -> FormatBatch | None:
    """Reads several UTF-8 files as one batch, which is much faster than reading each alone.

    Returns None if any file needs the checks of `read`, or if `is_lines` rejects its content.
    """
    contents = [data.removeprefix(codecs.BOM_UTF8) for data in raw_contents.to_bytes()]
    if any(data.startswith(LFS_POINTER) or has_cr_line_endings(data) or not is_lines(data) for data in contents):
        return None
    contents = [data if data.endswith(b"\n") or not data else data + b"\n" for data in contents]
    joined = b"".join(contents)
    lines = Strings.from_lines(np.frombuffer(joined, np.uint8))
    if b"\0" in joined or find_invalid_utf8(lines.data) is not None:
        return None
    counts = np.diff(np.searchsorted(lines.starts, compute_offsets(np.array([len(data) for data in contents]))))
    return FormatBatch(_lines_to_documents(lines, request, paths[0]), list(zip(paths, counts.tolist(), strict=True)))


def _lines_to_documents(lines: Strings, request: ReadRequest, path: str) -> DocumentColumns:
    input_name = f"{io.redact_path(path)}, read as --format=lines,"
    return select_fixed_fields(request, {"text": lambda: lines}, len(lines), input_name)
