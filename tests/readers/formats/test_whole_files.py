import gzip
import io
import tarfile

import fsspec
import pytest

from tests.readers.support import encode_tar, encode_zip, read_documents, to_bytes
from tfpipe import Error

MEMBERS = {
    "pos/b.txt": "two\nlines\n",
    "pos/a.txt": "\ufeffcafé",
    "pos/.DS_Store": b"\0\1",
    ".git/config": "hidden",
    "neg/deep/c": "",
    "neg/d.txt": "kept\r\nas it is",
}
EXPECTED = [("kept\r\nas it is", "neg", "d"), ("", "deep", "c"), ("café", "pos", "a"), ("two\nlines\n", "pos", "b")]


@pytest.fixture(
    params=["directory", "url", "a.zip", "a.tar", "a.tgz", "a.tar.gz", "a.tar.xz", "remote.zip", "remote.tar"]
)
def create_source(request, write_file, tmp_path):
    container, remote = request.param, f"memory://{tmp_path.name}"

    def create(members):
        if container == "directory":
            for name, content in members.items():
                write_file(f"data/{name}", content)
            return f"{tmp_path}/data"
        if container == "url":
            fsspec.filesystem("memory").pipe({f"{remote}/{name}": to_bytes(data) for name, data in members.items()})
            return remote
        compression = "gz" if container.endswith("gz") else "xz" if container.endswith("xz") else ""
        archive = encode_zip(members) if container.endswith("zip") else encode_tar(members, compression)
        if container.startswith("remote"):
            fsspec.filesystem("memory").pipe(f"{remote}/{container}", archive)
            return f"{remote}/{container}"
        return str(write_file(container, archive))

    yield create
    if fsspec.filesystem("memory").exists(remote):
        fsspec.filesystem("memory").rm(remote, recursive=True)


def read_whole_files(path, **settings):
    return read_documents(path, None, "@folder", "@file", format="files", **settings)


@pytest.mark.parametrize(
    ("suffix", "expected_rows"), [("", slice(4)), ("/", slice(4)), ("/pos", slice(2, 4)), ("/*/[ab].txt", slice(2, 4))]
)
def test_read_sorts_by_name_and_skips_hidden_files(create_source, suffix, expected_rows):
    assert read_whole_files(create_source(MEMBERS) + suffix) == EXPECTED[expected_rows]


def test_read_many_input_splits(create_source, small_input_splits):
    members = {f"x/{i:03}.txt": f"text {i}\n" * (i % 9) for i in range(120)}
    assert read_documents(create_source(members), format="files") == list(members.values())


def test_read_utf16(create_source):
    assert read_whole_files(create_source({"x/a": "café\r\n".encode("utf-16")}), encoding="utf-16") == [
        ("café\r\n", "x", "a")
    ]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"x/a": "fine", "x/b": b"one\ncaf\xe9"}, "x/b, line 2: .*0xE9.*--encoding"),
        ({"x/a": b"caf\xc3", "x/b": b"\xa9"}, "x/a, line 1: .*0xC3"),
        ({"x/a": "fine", "x/b": gzip.compress(b"a")}, "x/b is not text"),
        ({"x/a": "plain text here".encode("utf-16")}, "x/a, line 1: .*UTF-16"),
    ],
)
def test_read_invalid_file_names_path(create_source, members, message):
    with pytest.raises(Error, match=message):
        read_whole_files(create_source(members))


def test_read_absent_path_raises(create_source):
    with pytest.raises(Error, match="no such file|has no 'train'.*'pos/b.txt'"):
        read_whole_files(create_source(MEMBERS) + "/train")


def test_read_without_format_suggests_flag(create_source):
    with pytest.raises(Error, match="--format=files"):
        read_documents(create_source(MEMBERS))


def test_read_directory_with_gzip_and_symlinks(write_file, tmp_path):
    write_file("x/a.txt.gz", gzip.compress(b"packed"))
    (tmp_path / "x/b.txt").symlink_to(write_file("elsewhere", "linked"))
    (tmp_path / "x/loop").symlink_to(tmp_path / "x")
    assert read_whole_files(tmp_path / "x") == [("packed", "x", "a"), ("linked", "x", "b")]


@pytest.mark.parametrize(("name", "encode_archive"), [("a.zip", encode_zip), ("a.tar", encode_tar)])
def test_read_archive_extracts_no_files(write_file, tmp_path, name, encode_archive):
    path = write_file(f"in/{name}", encode_archive({"../out.txt": "a", f"{tmp_path}/absolute.txt": "b"}))
    assert read_documents(path, format="files") == ["a", "b"]
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_read_archive_symlink_raises(write_file):
    stream, link = io.BytesIO(), tarfile.TarInfo("b.txt")
    link.type, link.linkname = tarfile.SYMTYPE, str(write_file("private.txt", "private"))
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(link)
    with pytest.raises(Error, match="a.tar/b.txt is a link"):
        read_whole_files(write_file("a.tar", stream.getvalue()))


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("a.tar", lambda data: data[:1024]),
        ("a.tar", lambda data: data[:1024] + b"x" + data[1025:]),
        ("a.tar", lambda data: data[:1024] + bytes(512) + data[1536:]),
        ("a.tgz", lambda data: gzip.compress(data)[:-4]),
        ("a.zip", lambda _: encode_zip({"a": "one"})[:-9]),
    ],
)
def test_read_corrupt_archive_raises(write_file, name, corrupt):
    with pytest.raises(Error, match=f"{name}.*corrupt"):
        read_whole_files(write_file(name, corrupt(encode_tar({"a": "one", "b": "two"}))))
