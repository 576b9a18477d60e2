"""Reads a byte stream as blocks of complete lines."""

import codecs
import contextlib
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import ByteArray
from tfpipe.core.strings import CR, Strings

MAX_LINE_BYTES = 256 << 20
_BLOCK_BYTES = 1 << 20
_DETECTION_BYTES = 1 << 20  # The size of the prefix from which line endings are detected.
_ANY_BREAK, _LF_BREAK = re.compile(rb"\r\n|[\r\n]"), re.compile(rb"\n")


class LineError(Error):
    def __init__(self, path: str, line: int, problem: str) -> None:
        super().__init__(f"{io.redact_path(path)}, line {line:,}: {problem}")
        self.line, self.problem = line, problem


class LineBlock(NamedTuple):
    """Complete lines. `lines.data` holds exactly those lines and their line breaks."""

    lines: Strings
    first_line: int  # 1-based.
    offset: int = 0  # Where `lines.data` starts in the file, if that is UTF-8.
    lone_cr: bool = False  # Whether a CR without an LF ends a line in this file.

    def get_line_number(self, position: int) -> int:
        """Returns the number in the file of the line that contains byte `position` of `lines.data`."""
        return self.first_line + int(np.searchsorted(self.lines.starts, position, side="right")) - 1


def is_utf8(encoding: str) -> bool:
    """Returns whether `encoding` is an alias of UTF-8. Raises an Error if it is not a text encoding."""
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        raise Error(f"{encoding!r} is not a known text encoding. Try utf-16, cp1252 or gb18030.") from None
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def format_too_long_message(unit: str = "line") -> str:
    return f"this {unit} is longer than {MAX_LINE_BYTES >> 20} MB, which is the limit for one document."


def has_cr_line_endings(head: bytes) -> bool:
    """Returns whether a file that starts with `head` has classic Mac OS line endings. Otherwise a lone CR is text."""
    return head.find(b"\n", 0, _DETECTION_BYTES) < 0 <= head.find(b"\r", 0, _DETECTION_BYTES - 1)


def detect_cr_line_endings(stream: BinaryIO) -> bool:
    """Returns `has_cr_line_endings` for a UTF-8 `stream` that is positioned at its start."""
    return has_cr_line_endings(b"".join(_take_detection_chunks(_read_raw_chunks(stream, b"", None, 1 << 14))))


def _take_detection_chunks(chunks: Iterator[bytes]) -> list[bytes]:
    """Consumes `chunks` up to the first LF or _DETECTION_BYTES, so that a pipe's first line is not delayed."""
    head_chunks, size = [], 0
    for chunk in chunks:
        head_chunks.append(chunk)
        size += len(chunk)
        if b"\n" in chunk or size >= _DETECTION_BYTES:
            break
    return head_chunks


def read_lines(
    stream: BinaryIO,
    path: str,
    encoding: str = "utf-8",
    *,
    head: bytes = b"",
    size: int | None = None,
    offset: int = 0,
    scale: int = 1,
    lone_cr: bool | None = None,
) -> Iterator[LineBlock]:
    """Yields blocks of complete lines. Other encodings are transcoded to UTF-8; UTF-8 input is not validated.

    Args:
        stream: The binary input.
        path: The file's path, for error messages.
        encoding: The text encoding of the input.
        head: Bytes that were already read from `stream`, and are processed first.
        size: The maximum number of bytes to read from `stream`, or None to read to its end.
        offset: The position of `stream` in its file. A BOM is skipped only at offset 0.
        scale: The approximate block size in megabytes.
        lone_cr: Whether a CR without an LF ends a line. None detects it from the first bytes read, so a caller that
            starts in the middle of a file must pass it.
    """
    chunks = read_chunks(stream, encoding, head=head, size=size, scale=scale)
    pending: list[bytes] = []
    line = 1

    def get_line_number(valid_prefix: bytes) -> int:
        return line + len((_ANY_BREAK if lone_cr else _LF_BREAK).findall(b"".join([*pending, valid_prefix])))

    with translate_decoding_errors(path, encoding, get_line_number):
        if lone_cr is None:
            head_chunks = _take_detection_chunks(chunks)
            lone_cr, chunks = has_cr_line_endings(b"".join(head_chunks)), chain(head_chunks, chunks)
        for chunk in chunks:
            # A CR at the very end may be half of a CRLF, so it stays pending until the next chunk.
            split_offset = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1) if lone_cr else -1) + 1
            if split_offset or not chunk:
                data = b"".join([*pending, memoryview(chunk)[:split_offset]])
                bom_size = len(codecs.BOM_UTF8) if offset == 0 and data.startswith(codecs.BOM_UTF8) else 0
                lines, pending = Strings.from_lines(np.frombuffer(data, np.uint8)[bom_size:], lone_cr), []
                if len(data) > MAX_LINE_BYTES and lines.sizes[0] > MAX_LINE_BYTES:
                    raise LineError(path, line, format_too_long_message())
                if len(lines):
                    yield LineBlock(lines, line, offset + bom_size, lone_cr)
                line, offset = line + len(lines), offset + len(data)
            pending.append(chunk[split_offset:])
            if sum(map(len, pending)) > MAX_LINE_BYTES + 1:
                raise LineError(path, line, format_too_long_message())


@contextlib.contextmanager
def translate_decoding_errors(path: str, encoding: str, get_line_number: Callable[[bytes], int]) -> Iterator[None]:
    """Converts a decompression or decoding error to a LineError.

    `get_line_number` receives the valid bytes that were not yet yielded, and returns the number of the line after them.
    """
    try:
        yield
    except TranscodeError as error:
        problem = f"this is not {encoding} text. Specify the file's actual encoding."
        raise LineError(path, get_line_number(error.valid_prefix), problem) from None
    except Exception as error:
        if not (io.get_compression(path) and io.is_archive_error(error)):
            raise
        problem = f"at or soon after this line, {io.format_archive_error(error)}"
        raise LineError(path, get_line_number(b""), problem) from error


def read_chunks(
    stream: BinaryIO, encoding: str, *, head: bytes = b"", size: int | None = None, scale: int = 1
) -> Iterator[bytes]:
    """Yields UTF-8 like `read_lines`, but in chunks that may end inside a line. The last chunk is empty."""
    chunks = _read_raw_chunks(stream, head, size, scale * _BLOCK_BYTES)
    return chunks if is_utf8(encoding) else _transcode(chunks, encoding)


def _read_raw_chunks(stream: BinaryIO, head: bytes, size: int | None, chunk_size: int) -> Iterator[bytes]:
    """Yields `head`, then up to `size` bytes of `stream` in chunks of at most `chunk_size`, then one empty chunk."""
    if head:
        yield head
    # read1 returns the bytes available in a pipe without waiting for more.
    read: Any = getattr(stream, "read1", stream.read) if not stream.seekable() else stream.read
    while chunk := read(chunk_size if size is None else min(size, chunk_size)):
        size = None if size is None else size - len(chunk)
        yield chunk
    yield b""


class TranscodeError(Exception):
    """The input is invalid in its encoding. `valid_prefix` is the UTF-8 of the chunk's text before the error."""

    def __init__(self, valid_prefix: bytes) -> None:
        self.valid_prefix = valid_prefix


def _transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Converts `chunks` from `encoding` to UTF-8. Only the last chunk is empty. Raises TranscodeError."""
    decoder = codecs.getincrementaldecoder(encoding)()
    for index, chunk in enumerate(chunks):
        if index == 0 and chunk.startswith(codecs.BOM_UTF8):  # The BOM contradicts `encoding`.
            raise TranscodeError(b"")
        try:
            text = decoder.decode(chunk, final=not chunk).encode()
        except UnicodeError as error:
            valid_bytes = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise TranscodeError(valid_bytes.decode(encoding, "ignore").encode(errors="ignore")) from None
        if text:
            yield text
    yield b""


def find_invalid_utf8(data: ByteArray) -> int | None:
    """Returns the offset of the first invalid UTF-8 sequence in `data`, or None if all of it is valid."""
    try:
        # Small chunks stay in the cache, and one wide character does not widen a whole block.
        offset = 0
        while offset < len(data):
            chunk = data[offset : offset + (1 << 15)]
            offset += codecs.utf_8_decode(chunk.data, "strict", offset + len(chunk) == len(data))[1]
    except UnicodeDecodeError as error:
        return offset + error.start
    return None


def find_line_start(stream: BinaryIO, position: int, limit: int, lone_cr: bool) -> int:
    """Returns the first line start at or after `position`, or else the end of `stream`, but at most `limit`."""
    if position == 0:
        return 0
    position = stream.seek(position - 1)
    while position < limit and (chunk := stream.read(1 << 16)):
        if match := (_ANY_BREAK if lone_cr else _LF_BREAK).search(chunk):
            is_split_crlf = match.end() == len(chunk) and chunk[-1] == CR and stream.read(1) == b"\n"
            return min(position + match.end() + is_split_crlf, limit)
        position += len(chunk)
    return min(position, limit)
