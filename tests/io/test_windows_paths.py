"""Windows paths, simulated by giving the modules that parse paths Windows's separator."""

import ntpath
import os
from types import SimpleNamespace

import pytest

from tests.readers.support import encode_tar, encode_zip, read_documents
from tfpipe import io
from tfpipe.io import globbing


@pytest.fixture
def windows_separator(monkeypatch, tmp_path):
    monkeypatch.setattr("tfpipe.io.paths.os", SimpleNamespace(**vars(os) | {"sep": ntpath.sep}))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/sub").mkdir(parents=True)
    (tmp_path / "data/a.txt").write_text("first")
    (tmp_path / "data/sub/b.txt").write_text("second")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [(r"data\*.txt", ["first"]), (r".\data\**\*.txt", ["first", "second"]), (r"d*/sub\?.txt", ["second"])],
)
def test_pattern_with_backslashes_matches(windows_separator, pattern, expected):
    assert read_documents(pattern) == expected


@pytest.mark.parametrize("drive", ["C:\\", "C:", "\\\\server\\share\\", "\\\\?\\C:\\"])
def test_pattern_drive_is_not_a_wildcard(windows_separator, monkeypatch, drive):
    listed = []
    monkeypatch.setattr(globbing, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(globbing, "_list_entries", lambda directory: listed.append(directory) or {})
    globbing.expand_glob(f"{drive}*.txt")
    assert listed == [drive.replace("\\", "/")]


@pytest.mark.parametrize(("name", "encode_archive"), [("a.zip", encode_zip), ("a.tar", encode_tar)])
def test_archive_member_with_backslashes_is_read(windows_separator, tmp_path, name, encode_archive):
    (tmp_path / "data" / name).write_bytes(encode_archive({"x/a.txt": "first", "y/b.txt": "second"}))
    assert read_documents(rf"data\{name}\x\a.txt") == ["first"]
    assert read_documents(rf"data\{name}\y", format="files") == ["second"]


@pytest.mark.parametrize(
    "path", [r"C:\Users\me\model", "C:\\Users\\me\\model\\", r"\\server\share\model", "C:/Users/me/model/"]
)
def test_get_basename_matches_ntpath(windows_separator, path):
    assert io.get_basename(path) == ntpath.basename(ntpath.normpath(path))


def test_manifest_settings_omit_directories(windows_separator, build):
    assert build(r"data\sub\*.txt").manifest.settings["text"] == ["*.txt"]
    assert build("data\\sub\\", format="files").manifest.settings["text"] == ["sub"]


def test_url_keeps_backslashes(windows_separator):
    assert io.get_basename(r"s3://bucket/a\b.txt") == r"a\b.txt"


@pytest.mark.skipif(os.sep != "/", reason="POSIX names")
def test_posix_backslash_is_part_of_name(tmp_path):
    (tmp_path / r"a\b.txt").write_text("text")
    assert read_documents(rf"{tmp_path}/a\*.txt") == ["text"]
