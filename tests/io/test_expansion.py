import bz2
import gzip
import lzma
import tarfile
import zipfile
from compression import zstd

import pytest

import tfpipe
from tests.support import make_corpus
from tfpipe import Error, io
from tfpipe.io import expansion

REPEATED = b"a b\n" * (1 << 20)
COMPRESSORS = {"bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


@pytest.fixture(autouse=True)
def small_unchecked_size(monkeypatch):
    monkeypatch.setattr(expansion, "UNCHECKED_BYTES", 1 << 16)


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_stream_beyond_limit_raises(tmp_path, extension):
    path = tmp_path / f"a.txt.{extension}"
    path.write_bytes(COMPRESSORS[extension](REPEATED))
    with pytest.raises(Error, match=f"a.txt.{extension}.* more than 1,100 times"):
        tfpipe.build(text=path, output_dir=tmp_path / "out")


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_text_and_small_repetitive_file_are_read(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    for content in ("\n".join(make_corpus(5000)).encode(), REPEATED[: 1 << 16]):
        path.write_bytes(COMPRESSORS[extension](content))
        assert io.read_bytes(path) == content


def test_gzip_cannot_exceed_limit():
    assert len(gzip.compress(bytes(1 << 23))) * expansion.MAX_EXPANSION_RATIO > 1 << 23


@pytest.mark.parametrize("format", ["lines", "files"])
def test_zip_beyond_limit_raises(tmp_path, format):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("a.txt", REPEATED)
    with pytest.raises(Error, match="a.zip: .* expand to 4,194,304"):
        tfpipe.build(text=tmp_path / "a.zip", format=format, output_dir=tmp_path / "out")


def test_sparse_tar_member_beyond_limit_raises(tmp_path):
    entry = tarfile.TarInfo("a.txt")
    entry.pax_headers = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(1 << 30)}
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(entry)
    with pytest.raises(Error, match="a.tar: .* expand to 1,073,741,824"):
        tfpipe.build(text=tmp_path / "a.tar", format="files", output_dir=tmp_path / "out")
