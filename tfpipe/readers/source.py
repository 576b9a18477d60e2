"""Gives format readers access to an input: its first bytes, its stream, or its lines as validated UTF-8."""

import codecs
import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader, BytesIO, RawIOBase
from typing import Any, BinaryIO

from tfpipe import io
from tfpipe.io.archives import get_only_member, make_temporary_file_error, open_tar_member, split_archive_path
from tfpipe.io.file_types import LFS_POINTER
from tfpipe.io.lines import (
    MAX_LINE_BYTES,
    LineBlock,
    LineError,
    detect_cr_line_endings,
    find_invalid_utf8,
    find_line_start,
    is_utf8,
    read_lines,
    translate_decoding_errors,
)

ByteInterval = tuple[int, int]  # A start and an exclusive end offset.
HEAD_BYTES = 1 << 14


@dataclass
class InputSource:
    path: str
    encoding: str
    byte_range: ByteInterval | None = None  # If set, only the lines that start within it are read.
    stream: Any = None  # The open stream of an input that cannot be reopened, such as a pipe.

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Opens the input at offset 0. Only a format with `rereads` set may call this twice."""
        if self.stream is None:
            with io.open_input(self.path) as stream:
                yield stream
        else:
            if self.stream.seekable():
                self.stream.seek(0)
            yield self.stream

    @cached_property
    def head(self) -> bytes:
        """The first HEAD_BYTES bytes, transcoded to UTF-8 but not validated. The last line may be truncated."""
        with self.open() as stream, translate_decoding_errors(self.path, self.encoding, lambda _: 1):
            head = stream.read(HEAD_BYTES)
        if self.stream is not None and not self.stream.seekable():
            self.stream = BufferedReader(_PrefixedStream(head, self.stream))
        text = head if is_utf8(self.encoding) else head.decode(self.encoding, "ignore").encode(errors="ignore")
        return text.removeprefix(codecs.BOM_UTF8)

    @contextlib.contextmanager
    def open_lines(self, lone_cr: bool | None = None, *, check_utf8: bool = True) -> Iterator[Iterator[LineBlock]]:
        """Opens the input as blocks of lines. A LineError raised in the context is renumbered for the whole file.

        Without `check_utf8`, the caller must validate each block before a kernel reads it.
        """
        with self.open() as stream:
            start, size = 0, None
            if self.byte_range is not None:
                lone_cr = detect_cr_line_endings(stream)
                start, size = _align_to_lines(stream, self.byte_range, lone_cr)
                stream.seek(start)
            try:
                blocks = read_lines(stream, self.path, self.encoding, size=size, offset=start, lone_cr=lone_cr)
                yield _validate_blocks(blocks, self.path, is_file_start=start == 0, check_utf8=check_utf8)
            except LineError as error:
                if not start:
                    raise
                stream.seek(0)  # The lines before the range are counted only on error.
                line_offset = sum(
                    len(block.lines) for block in read_lines(stream, self.path, size=start, lone_cr=lone_cr)
                )
                raise LineError(self.path, line_offset + error.line, error.problem) from None


@contextlib.contextmanager
def open_source(
    path: str, encoding: str, byte_range: ByteInterval | None, *, is_pipe: bool, rereads: bool
) -> Iterator[InputSource]:
    """Opens `path` as an `InputSource`.

    A pipe or a tar member is opened only once. If `rereads`, it is copied to an anonymous temporary file.
    """
    archive_path = split_archive_path(path)
    if archive_path and archive_path.is_zip and not archive_path.inner_path:
        get_only_member(archive_path)  # Raises if the archive has several files.
    tar_path = archive_path if archive_path and not archive_path.is_zip else None
    if not (is_pipe or tar_path):
        yield InputSource(path, encoding, byte_range)
        return
    with open_tar_member(tar_path) if tar_path else io.open_input(path) as raw_stream:
        stream = BufferedReader(_PrefixedStream(b"", raw_stream))
        if not rereads:
            yield InputSource(path, encoding, stream=stream)
            return
        with tempfile.TemporaryFile() as temporary_file:
            try:
                shutil.copyfileobj(stream, temporary_file)
            except OSError as error:
                if error.errno is None:  # Raised by a decompressor.
                    raise
                raise make_temporary_file_error(path, error) from error
            yield InputSource(path, encoding, stream=temporary_file)


class _PrefixedStream(RawIOBase):
    """A stream that returns `prefix` and then the rest of `stream`. It is never seekable, even if `stream` is."""

    def __init__(self, prefix: bytes, stream: Any) -> None:
        self._prefix, self._stream = BytesIO(prefix), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._prefix.readinto(buffer) or int(self._stream.readinto(buffer))


def _align_to_lines(stream: BinaryIO, byte_range: ByteInterval, lone_cr: bool) -> tuple[int, int]:
    """Returns the byte offset and size of the lines that start within `byte_range`."""
    start = find_line_start(stream, *byte_range, lone_cr)
    if start == byte_range[1]:
        return start, 0
    return start, find_line_start(stream, byte_range[1], byte_range[1] + MAX_LINE_BYTES + 2, lone_cr) - start


def read_validated_lines(stream: BinaryIO, path: str, encoding: str) -> Iterator[LineBlock]:
    return _validate_blocks(read_lines(stream, path, encoding), path, is_file_start=True)


def _validate_blocks(
    blocks: Iterator[LineBlock], path: str, *, is_file_start: bool, check_utf8: bool = True
) -> Iterator[LineBlock]:
    """Yields `blocks`, applying `check_head` to a file's first block and, with `check_utf8`, validating each."""
    for block in blocks:
        data, is_first = block.lines.data, is_file_start and block.first_line == 1
        invalid_offset = find_invalid_utf8(data) if check_utf8 or is_first else None
        if is_first:
            check_head(data[:512].tobytes(), path, is_valid_utf8=invalid_offset is None)
        if check_utf8 and invalid_offset is not None:
            raise LineError(path, block.get_line_number(invalid_offset), format_not_utf8_message(data[invalid_offset]))
        yield block


def check_head(head: bytes, path: str, *, is_valid_utf8: bool) -> None:
    """Raises if `head`, the first bytes of a file, shows a non-text file type or UTF-16.

    `is_valid_utf8` is whether the file's first block is valid UTF-8.
    """
    if not is_valid_utf8 or head.startswith(LFS_POINTER) or b"\0" in head:
        io.check_file_type(head, path, "text")
    # ASCII in UTF-16 happens to be valid UTF-8, with a NUL beside every letter.
    is_bare_utf16 = len(head) >= 16 and not (any(head[0::2]) and any(head[1::2]))
    if is_bare_utf16 or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise LineError(path, 1, "this is UTF-16 text. Pass --encoding=utf-16, or save the file as UTF-8.")


def format_not_utf8_message(byte: int) -> str:
    return (
        f"the byte 0x{byte:02X} is not UTF-8. Name the file's encoding, such as --encoding=cp1252 "
        "for Western text from Windows, or gb18030 for Chinese."
    )


def split_head_lines(head: bytes) -> list[bytes]:
    """Returns the non-blank lines of an `InputSource.head`, without a last line that may be truncated."""
    lines = [line for line in head.splitlines() if line.strip()]
    return lines if head.endswith((b"\n", b"\r")) or len(lines) < 3 else lines[:-1]
