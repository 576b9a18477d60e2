"""Archives as Windows, macOS and `tar -u` write them."""

import shutil
import subprocess
import tarfile
import unicodedata
import warnings
import zipfile
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.support import create_pipe, read_documents
from tfpipe import Error, io

COMPOSED = "négatif"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


class UnflaggedZipInfo(zipfile.ZipInfo):
    """Stores its name in `encoding` without the UTF-8 flag."""

    encoding = "utf-8"

    def _encodeFilenameFlags(self):
        return self.filename.encode(self.encoding), self.flag_bits & ~0x800


def write_zip(path, members, encoding=None):
    with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, text in members:
            info = UnflaggedZipInfo(name) if encoding else zipfile.ZipInfo(name)
            if encoding:
                info.encoding = encoding
            archive.writestr(info, text)
    return path


def write_tar(path, members):
    """A member whose text is None is a symbolic link."""
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, text in members:
            info = tarfile.TarInfo(name)
            if text is None:
                info.type, info.linkname = tarfile.SYMTYPE, "elsewhere"
            else:
                info.size = len(text)
            archive.addfile(info, BytesIO((text or "").encode()))
    return path


def write_archive(path, members):
    return (write_zip if path.suffix == ".zip" else write_tar)(path, members)


def test_zip_backslashes_separate_directories(tmp_path, build):
    members = [("r\\neg\\", ""), ("r\\neg\\a.txt", "bad"), ("r\\pos\\b.txt", "good"), ("r\\pos\\Thumbs.db", "x")]
    path = write_zip(tmp_path / "a.zip", members)
    assert read_documents(path, None, "@folder", "@file", format="files") == [("bad", "neg", "a"), ("good", "pos", "b")]
    assert read_documents(f"{path}/r/pos", format="files") == ["good"]
    assert read_documents(f"{path}/r/pos/b.txt") == ["good"]
    assert list(build(path, format="files", label_field="@folder").labels) == ["neg", "pos"]


def test_zip_backslash_directory_entry_is_not_a_file(tmp_path):
    assert io.read_bytes(write_zip(tmp_path / "a.zip", [("r\\", ""), ("r\\a.txt", "only")])) == b"only"


@pytest.mark.parametrize(
    ("name", "encoding"), [(COMPOSED, None), (COMPOSED, "utf-8"), (DECOMPOSED, "utf-8"), (COMPOSED, "cp437")]
)
def test_zip_name_encodings_give_one_label(tmp_path, build, name, encoding):
    path = write_zip(tmp_path / "a.zip", [(f"{name}/a.txt", "bad"), ("z/b.txt", "good")], encoding)
    assert list(build(path, format="files", label_field="@folder").labels) == [COMPOSED, "z"]
    assert io.read_bytes(f"{path}/{COMPOSED}/a.txt") == b"bad"


def test_zip_flagged_name_with_invalid_utf8_raises(tmp_path):
    path = write_zip(tmp_path / "a.zip", [("é.txt", "x")])
    path.write_bytes(path.read_bytes().replace("é.txt".encode(), b"\xff\xff.txt"))
    with pytest.raises(Error, match="a.zip.*corrupt"):
        read_documents(path, format="files")


def test_zip_flagged_name_is_not_decoded_twice(tmp_path):
    name = COMPOSED.encode().decode("cp437")
    assert read_documents(write_zip(tmp_path / "a.zip", [(f"{name}/a", "x")]), "@folder", format="files") == [name]


@pytest.mark.parametrize("archive_name", ["a.zip", "a.tar"])
@pytest.mark.parametrize("stored", [COMPOSED, DECOMPOSED])
@pytest.mark.parametrize("requested", [COMPOSED, DECOMPOSED])
def test_member_selection_ignores_normalization_form(tmp_path, archive_name, stored, requested):
    path = write_archive(tmp_path / archive_name, [(f"{stored}/a.txt", "bad"), ("positif/b.txt", "good")])
    assert read_documents(f"{path}/{requested}/a.txt") == ["bad"]
    assert read_documents(f"{path}/{requested}", format="files") == ["bad"]
    assert read_documents(f"{path}/{requested}/*.txt", format="files") == ["bad"]


@pytest.mark.parametrize("archive_name", ["a.zip", "a.tar"])
def test_names_in_both_normalization_forms_are_distinct_files(tmp_path, archive_name):
    path = write_archive(tmp_path / archive_name, [(COMPOSED, "composed"), (DECOMPOSED, "decomposed")])
    assert sorted(read_documents(path, format="files")) == ["composed", "decomposed"]
    assert read_documents(f"{path}/{COMPOSED}") == ["composed"]
    assert read_documents(f"{path}/{DECOMPOSED}") == ["decomposed"]


@pytest.mark.parametrize("archive_name", ["a.zip", "a.tar", "a.tgz"])
@given(names=st.lists(st.sampled_from(["x/a.txt", "./x/a.txt", "x/b.txt", "c.txt"]), min_size=1, max_size=6))
def test_duplicate_members_match_extraction(tmp_path_factory, archive_name, names):
    directory = tmp_path_factory.mktemp("duplicates")
    path = write_archive(directory / archive_name, [(name, f"version {index}") for index, name in enumerate(names)])
    shutil.unpack_archive(path, directory / "extracted")
    extracted = sorted((directory / "extracted").rglob("*.txt"))
    assert read_documents(path, format="files") == [file.read_text() for file in extracted]
    for file in extracted:
        assert read_documents(f"{path}/{file.relative_to(directory / 'extracted')}") == [file.read_text()]


@pytest.mark.parametrize("archive_name", ["a.zip", "a.tar"])
def test_updated_only_member_needs_no_name(tmp_path, archive_name):
    assert read_documents(write_archive(tmp_path / archive_name, [("a.txt", "old"), ("a.txt", "new")])) == ["new"]


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
def test_tar_command_append_replaces_member(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    subprocess.run(["tar", "-cf", "a.tar", "a.txt", "a.txt"], cwd=tmp_path, check=True)
    assert read_documents(tmp_path / "a.tar/a.txt") == ["old"]
    (tmp_path / "a.txt").write_text("new")
    subprocess.run(["tar", "-rf", "a.tar", "a.txt"], cwd=tmp_path, check=True)
    assert read_documents(tmp_path / "a.tar/a.txt") == ["new"]
    assert read_documents(tmp_path / "a.tar", format="files") == ["new"]


@pytest.mark.parametrize("settings", [{}, {"format": "files"}])
def test_tar_link_raises_only_as_last_member(tmp_path, settings):
    assert read_documents(write_tar(tmp_path / "a.tar", [("a.txt", None), ("a.txt", "new")]), **settings) == ["new"]
    with pytest.raises(Error, match="b.tar/a.txt is a link"):
        read_documents(write_tar(tmp_path / "b.tar", [("a.txt", "old"), ("a.txt", None)]), **settings)


def test_tar_pipe_with_duplicate_member_raises(tmp_path):
    content = write_tar(tmp_path / "a.tar", [("a.txt", "old"), ("b.txt", "other"), ("a.txt", "new")]).read_bytes()
    assert read_documents(create_pipe(tmp_path / "first.tar", content) / "b.txt") == ["other"]
    with pytest.raises(Error, match="second.tar is a pipe.*'a.txt'"):
        read_documents(create_pipe(tmp_path / "second.tar", content) / "a.txt")
