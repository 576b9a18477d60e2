import bz2
import gzip
import lzma
import os
import zipfile
from compression import zstd
from io import SEEK_END, BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import Error, io
from tfpipe.core.errors import StorageError

ZSTD_CHECKSUM = {zstd.CompressionParameter.checksum_flag: 1}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: zstd.compress(data, options=ZSTD_CHECKSUM),
}


@pytest.fixture
def read_compressed(tmp_path):
    def write_and_read(extension, compressed):
        (tmp_path / f"a.{extension}").write_bytes(compressed)
        return io.read_bytes(tmp_path / f"a.{extension}")

    return write_and_read


def corrupt_each_byte(compressed, start=0):
    for position in range(start, len(compressed)):
        for byte in {0, compressed[position] ^ 0x80, compressed[position] ^ 1}:
            yield compressed[:position] + bytes([byte]) + compressed[position + 1 :]


def assert_complete_or_error(read_compressed, extension, variants, expected):
    error_types = []
    for compressed in variants:
        try:
            assert read_compressed(extension, compressed) == expected
        except Error as error:
            error_types.append(type(error))
    assert set(error_types) == {Error}


@pytest.mark.parametrize("extension", COMPRESSORS)
@given(parts=st.lists(st.binary(max_size=30), min_size=1, max_size=4), repeats=st.sampled_from([1, 20_000]))
def test_read_concatenated_streams(read_compressed, extension, parts, repeats):
    parts = [parts[0] * (1 if extension == "bz2" else repeats), *parts[1:]]
    assert read_compressed(extension, b"".join(map(COMPRESSORS[extension], parts))) == b"".join(parts)


@pytest.mark.parametrize("extension", ["xz", "gz"])
@pytest.mark.parametrize("padding_size", [4, 1 << 18])
def test_read_skips_stream_padding(read_compressed, extension, padding_size):
    compress = COMPRESSORS[extension]
    assert (
        read_compressed(extension, compress(b"a\n") + bytes(padding_size) + compress(b"b\n") + bytes(padding_size))
        == b"a\nb\n"
    )


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_read_corrupt_later_stream_is_complete_or_raises(read_compressed, extension):
    first, second = map(COMPRESSORS[extension], [b"a\n", b"b\n"])
    truncated = [first + second[:size] for size in range(1, len(second))]
    zeroed = [first + bytes(size) + second[size:] for size in range(1, 12)]
    variants = [*corrupt_each_byte(first + second, len(first)), *truncated, *zeroed]
    assert_complete_or_error(read_compressed, extension, variants, b"a\nb\n")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_read_corrupt_zip_is_complete_or_raises(read_compressed, method):
    compressed = BytesIO()
    with zipfile.ZipFile(compressed, "w", method) as archive:
        archive.writestr("é.txt", "a\nb\n")
    assert_complete_or_error(read_compressed, "zip", corrupt_each_byte(compressed.getvalue()), b"a\nb\n")


@pytest.mark.parametrize("extension", [*COMPRESSORS, "zip"])
def test_read_empty_compressed_file_raises(read_compressed, extension):
    with pytest.raises(Error, match="truncated"):
        read_compressed(extension, b"")


def test_read_zstd_skippable_frames(read_compressed):
    skipped = b"\x50\x2a\x4d\x18\x04\0\0\0size"  # pzstd puts one before each frame.
    assert read_compressed("zst", skipped + zstd.compress(b"a\n") + skipped + zstd.compress(b"b\n")) == b"a\nb\n"


def test_build_reads_concatenated_streams(build, tmp_path):
    (tmp_path / "t.xz").write_bytes(lzma.compress(b"a\n") + bytes(4) + lzma.compress(b"b\n"))
    assert build(tmp_path / "t.xz").vocab[4:] == ["a", "b"]
    (tmp_path / "t.bz2").write_bytes(bz2.compress(b"a\n") + b"?" + bz2.compress(b"b\n")[1:])
    with pytest.raises(Error, match="t.bz2, line .*corrupt"):
        build(tmp_path / "t.bz2")


def test_read_zstd_long_window(read_compressed):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    compressed = compressor.compress(b"a\nb\n") + compressor.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(compressed)
    assert read_compressed("zst", compressed) == b"a\nb\n"


@given(st.lists(st.tuples(st.integers(0, 30_000), st.booleans(), st.integers(0, 10_000)), max_size=5))
def test_seek_in_decompressed_stream(tmp_path, steps):
    data = bytes(range(251)) * 120
    (tmp_path / "a.zst").write_bytes(zstd.compress(data[:9000]) + zstd.compress(data[9000:]))
    with io.open_input(tmp_path / "a.zst") as stream:
        for offset, from_end, size in steps:
            position = stream.seek(-offset, SEEK_END) if from_end else stream.seek(offset)
            assert position == (len(data) - offset if from_end else offset)
            assert stream.read(size) == data[position : position + size]


@pytest.mark.parametrize("size", [-1, 10])
def test_read_disk_failure_raises_storage_error(tmp_path, size):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n"))
    directory_descriptor = os.open(tmp_path, os.O_RDONLY)
    with io.open_input(tmp_path / "a.gz") as stream:
        os.dup2(directory_descriptor, stream.fileno())  # From here on, reading fails.
        with pytest.raises(StorageError, match="Cannot read .*a.gz"):
            stream.read(size)
    os.close(directory_descriptor)
