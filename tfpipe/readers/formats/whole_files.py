"""Reads each file, or each member of an archive, as one document that includes its line breaks."""

import codecs
from collections.abc import Iterator
from io import BytesIO

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.strings import Strings
from tfpipe.io.archives import read_at_most, read_members, split_archive_path
from tfpipe.io.file_types import LFS_POINTER
from tfpipe.io.lines import MAX_LINE_BYTES, find_invalid_utf8, format_too_long_message, is_utf8
from tfpipe.readers.documents import FormatBatch, ReadRequest
from tfpipe.readers.field_paths import select_fixed_fields
from tfpipe.readers.source import InputSource, read_validated_lines

_TARGET_BATCH_BYTES, _MAX_BATCH_FILES = 1 << 20, 4096


def read(source: InputSource, request: ReadRequest) -> Iterator[FormatBatch]:
    archive_path = split_archive_path(source.path)
    if archive_path is None:
        with source.open() as stream:
            content = read_at_most(stream, MAX_LINE_BYTES + 1)
        yield read_files([source.path], Strings.from_bytes([content]), request)
        return
    paths, contents, size = [], [], 0
    for name, content in read_members(archive_path, MAX_LINE_BYTES + 1):
        paths.append(archive_path.format_member_path(name))
        contents.append(content)
        size += len(content)
        if size >= _TARGET_BATCH_BYTES or len(paths) == _MAX_BATCH_FILES:
            yield read_files(paths, Strings.from_bytes(contents), request)
            paths, contents, size = [], [], 0
    if paths:
        yield read_files(paths, Strings.from_bytes(contents), request)


def read_files(paths: list[str], contents: Strings, request: ReadRequest) -> FormatBatch:
    """Returns a batch with one document for each of `contents`. Raises if one is too long or is not text."""
    texts = _try_read_utf8(contents) if is_utf8(request.encoding) else None
    if texts is None:
        files = zip(paths, contents.to_bytes(), strict=True)
        texts = Strings.from_bytes([_decode_file(*file, request.encoding) for file in files])
    input_name = f"{io.redact_path(paths[0])}, read as --format=files,"
    documents = select_fixed_fields(request, {"text": lambda: texts}, len(texts), input_name)
    return FormatBatch(documents, [(path, 1) for path in paths])


def _try_read_utf8(contents: Strings) -> Strings | None:
    """Validates all `contents` at once and strips their BOMs. Returns None if any needs `_decode_file`."""
    has_nul = contents.data.min(initial=1) == 0
    if has_nul or contents.sizes.max() > MAX_LINE_BYTES or len(contents.find_prefix(LFS_POINTER)):
        return None
    texts = Strings(contents.data, contents.starts.copy(), contents.ends)
    texts.starts[contents.find_prefix(codecs.BOM_UTF8)] += len(codecs.BOM_UTF8)
    # The last bytes of one file and the first bytes of the next could together form a valid character.
    begins_within_character = np.any(texts.data[texts.starts[texts.sizes > 0]] & 0xC0 == 0x80)
    return None if begins_within_character or find_invalid_utf8(texts.data) is not None else texts


def _decode_file(path: str, content: bytes, encoding: str) -> bytes:
    """Returns `content` as validated UTF-8. Raises if it is too long or is not text in `encoding`."""
    if len(content) > MAX_LINE_BYTES:
        raise Error(f"{io.redact_path(path)}: {format_too_long_message('file')}")
    return b"".join(block.lines.data.data for block in read_validated_lines(BytesIO(content), path, encoding))
