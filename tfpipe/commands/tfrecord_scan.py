"""Reads TFRecord files from any source, compressed or not, and verifies the CRCs of every record."""

import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.strings import Strings
from tfpipe.storage import file_names, records

_CHUNK_BYTES = 4 << 20
_TFRECORD_NAME_PATTERN = re.compile(r"(?i)record|-of-|\.tfrec$")
_MAX_PROBED_FILES = 100  # A directory of documents may have millions.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
MAX_RECORD_BYTES = 2 << 30  # Protobuf's message size limit.


def detect_compression(path: str) -> str:
    """Returns "GZIP", "ZLIB" or "", from the content, since the name of a TFRecord file rarely shows it."""
    with io.open_raw(path) as stream:
        head = stream.read(records.HEADER_BYTES)
    if not _has_bad_length_crc(head):
        return ""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = head[0] & 0x0F == zlib.DEFLATED and int.from_bytes(head[:2]) % 31 == 0  # The zlib header check.
    return "ZLIB" if is_zlib else ""


class _ZlibReader:
    """Decompresses a zlib stream, and raises if it is truncated or followed by other data."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._decompressor = stream, zlib.decompressobj()

    def read(self, size: int) -> bytes:
        while not self._decompressor.eof:
            compressed = self._decompressor.unconsumed_tail or self._stream.read(1 << 16)
            if data := self._decompressor.decompress(compressed, size):
                return data
            if not compressed:
                raise EOFError("the stream has no end marker")
        if self._decompressor.unused_data or self._stream.read(1):
            raise zlib.error("there is data after the end of the stream")
        return b""


def _open_decompressed(raw_stream: BinaryIO, compression: str) -> Any:
    if compression == "GZIP":
        return gzip.GzipFile(fileobj=raw_stream)
    return _ZlibReader(raw_stream) if compression == "ZLIB" else raw_stream


def read_records(path: str, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[tuple[Strings, int]]:
    """Yields blocks of record payloads, each with the offset of its buffer in the uncompressed file."""
    compression = detect_compression(path)
    pending = b""  # The start of a record that is not yet complete.
    offset = record_count = 0

    def make_error(problem: str) -> Error:
        return Error(f"{io.redact_path(path)}, record {record_count + 1:,} at offset {offset:,}: {problem}.")

    with io.open_raw(path) as raw_stream:
        stream = _open_decompressed(raw_stream, compression)
        while True:
            try:
                # Doubling the buffer keeps the time linear in the size of a huge record.
                chunk = stream.read(max(chunk_bytes, len(pending)))
            except EOFError:
                raise make_error("the file is truncated at or after this record") from None
            except (gzip.BadGzipFile, zlib.error) as error:
                raise make_error(f"the file is corrupt at or after this record ({error})") from None
            data = np.frombuffer(pending + chunk, np.uint8)
            payloads, end, status = records.find_records(data)
            if len(payloads):
                yield payloads, offset
            pending = data[end:].tobytes()
            offset += end
            record_count += len(payloads)
            if status == records.BAD_LENGTH_CRC and record_count == 0:
                raise make_error("this is not a TFRecord file, or its first bytes are corrupt")
            if status == records.BAD_LENGTH_CRC:
                raise make_error("the file is corrupt; the record's length fails its CRC")
            if status == records.BAD_DATA_CRC:
                raise make_error("the file is corrupt; the record's data fails its CRC")
            if len(pending) > MAX_RECORD_BYTES:
                raise make_error("the record exceeds the limit of 2 GB")
            if not chunk:
                if pending:
                    raise make_error("the file is truncated inside this record")
                return


def find_record_files(path: io.PathLike) -> list[str]:
    """Returns the files that `path` matches or, for a directory, those with a TFRecord's name or first frame.

    Dot files are skipped, because Hadoop and macOS write one with a similar name beside each file.
    """
    entries = io.list_directory(path)
    if not entries:
        return [file.path for file in io.find_files(path)]
    paths = {name: io.join_path(path, name) for name in sorted(entries) if not name.startswith(".")}
    matches = [
        path
        for name, path in paths.items()
        if io.stat_file(path) and (_TFRECORD_NAME_PATTERN.search(name) or _starts_with_frame(path))
    ]
    if not matches:
        raise Error(f"{io.redact_path(path)} is not a finished dataset, and contains no TFRecord file.")
    return matches


def has_record_files(path: io.PathLike, source_extensions: Collection[str]) -> bool:
    """Returns whether `path` is, matches or directly contains a TFRecord file, even an empty or a corrupt one.

    A name with one of `source_extensions`, such as train-00000-of-00001.parquet, is no evidence of a TFRecord file.
    """
    if entries := io.list_directory(path):
        paths = [io.join_path(path, name) for name in sorted(entries) if not name.startswith(".")]
    else:
        paths = [file.path for file in io.find_files(path)]

    def is_record_file(file_path: str, reads_content: bool) -> bool:
        has_source_name = io.get_extension(file_path) in source_extensions
        has_record_name = not has_source_name and _TFRECORD_NAME_PATTERN.search(io.get_basename(file_path))
        if not (has_record_name or reads_content) or not (file := io.stat_file(file_path)):
            return False
        is_pipe = file.size is None and not io.is_url(file_path)  # Probing it would consume its first bytes.
        if has_record_name or is_pipe or _starts_with_frame(file_path):
            return True
        if has_source_name or entries or io.get_compression(file_path):
            return False
        with io.open_raw(file_path) as stream:  # The high bytes of a record's length are zero, which text never is.
            return file.size == 0 or stream.read(8)[4:] == bytes(4)

    return any(is_record_file(file_path, index < _MAX_PROBED_FILES) for index, file_path in enumerate(paths))


def _starts_with_frame(path: str) -> bool:
    """Returns whether the file, once decompressed, starts with a TFRecord length that has a valid CRC."""
    with io.open_raw(path) as stream:
        head = stream.read(1 << 12)
    try:
        head = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, 1 << 12) if detect_compression(path) else head
    except zlib.error:
        return False
    return len(head) >= records.HEADER_BYTES and not _has_bad_length_crc(head)


def _has_bad_length_crc(head: bytes) -> bool:
    return records.find_records(np.frombuffer(head[: records.HEADER_BYTES], np.uint8))[2] == records.BAD_LENGTH_CRC


def is_dataset_directory(path: io.PathLike) -> bool:
    """Returns whether `path` is a dataset, including an unfinished build or a copy without its manifest."""
    marker_names = {
        file_names.MANIFEST,
        file_names.WORK_DIRECTORY,
        file_names.STAGING_DIRECTORY,
        file_names.get_counts_name("vocab"),
    }
    return not marker_names.isdisjoint(io.list_directory(path))
