import errno
import glob
import os

import pytest

from tfpipe import Error, io
from tfpipe.core.errors import StorageError

NAMES = [
    "a.txt",
    "b.txt",
    "B.csv",
    ".a.txt",
    "[x].txt",
    "d/c.txt",
    "d/.DS_Store",
    "d/e/a.txt",
    "d-2/a.txt",
    ".git/a.txt",
]
PATTERNS = [
    "*",
    "*.txt",
    "?.*",
    "[!a]*",
    ".*",
    "*/*",
    "**",
    "**/a.txt",
    "**/.*",
    "d/**",
    ".git/*",
    ".*/*",
    "d**/*",
    "[[]*",
]


@pytest.fixture
def local_tree(served_directory):
    for name in NAMES:
        (served_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (served_directory / name).write_text(name)
    return served_directory


@pytest.mark.parametrize(
    "filesystem", ["local_tree", *(pytest.param(name, marks=pytest.mark.slow) for name in ("s3", "sftp")), "arrow"]
)
def test_find_files_matches_python_glob(filesystem, local_tree, request):
    root = request.getfixturevalue(filesystem)
    if filesystem == "s3":
        for name in NAMES:
            root.pipe_file(f"bucket/in/{name}", name.encode())
        root.call_s3("put_object", Bucket="bucket", Key="in/d/")  # A directory marker, as the AWS console creates.
        root = "s3://bucket/in"
    for pattern in PATTERNS:
        if filesystem in ("sftp", "arrow") and pattern.startswith("?"):  # fsspec treats it as the start of a query.
            continue
        names = sorted(set(glob.glob(pattern, root_dir=local_tree, recursive=True)) & set(NAMES))
        files = io.find_files(f"{root}/{pattern}")
        assert [(file.path, file.size) for file in files] == [(f"{root}/{name}", len(name)) for name in names]
    assert files == [io.stat_file(f"{root}/[x].txt")] == io.find_files(f"{root}/[x].txt")


def test_find_files_relative_patterns_and_symlinks(local_tree, monkeypatch):
    monkeypatch.chdir(local_tree)
    (local_tree / "link").symlink_to("d/e")
    assert [file.path for file in io.find_files("**/**/a.txt")] == ["a.txt", "d-2/a.txt", "d/e/a.txt", "link/a.txt"]
    assert [file.path for file in io.find_files("link/../*.txt")] == ["link/../c.txt"]
    with pytest.raises(Error, match=r"d is a directory. To read its files, pass 'd/\*'"):
        io.find_files("d")
    (local_tree / "d/loop").symlink_to(".")
    with pytest.raises(Error, match="symbolic links"):  # Not the same files forty times.
        io.find_files("d/**")


def test_find_files_unlistable_directory_raises(local_tree, monkeypatch):
    def scandir(path, real_scandir=os.scandir):
        if path.rstrip("/").endswith("d-2"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    for operation, path in [(io.find_files, "*/*.txt"), (io.list_directory, "d-2")]:
        with pytest.raises(StorageError, match="d-2/?: Permission denied"):
            operation(local_tree / path)
