import os
import sys

import pytest

import tfpipe
from tests.support import read_files
from tfpipe import io
from tfpipe.io import bulk
from tfpipe.io.directories import read_small_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fast path requires Linux")
FILE_COUNT = bulk.MIN_FILES + 3


@pytest.fixture
def file_contents(tmp_path):
    """Each file's path and bytes. One is empty, and one has a name that is not UTF-8."""
    (tmp_path / "in").mkdir()
    names = [os.fsdecode(b"caf\xe9.txt"), *(f"文{i}.txt" for i in range(1, FILE_COUNT))]
    file_contents = {str(tmp_path / "in" / name): f"é{i}\n".encode() * i for i, name in enumerate(names)}
    for path, content in file_contents.items():
        with open(path, "wb") as stream:
            stream.write(content)
    return file_contents


def get_sizes(file_contents):
    return list(map(len, file_contents.values()))


def test_stat_files_matches_os_stat(file_contents):
    paths = list(file_contents)
    os.utime(paths[1], ns=(0, -1_500_000_001))
    expected = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in map(os.stat, paths)]
    assert list(zip(*bulk.stat_files(paths), strict=True)) == expected


def test_stat_files_matches_stat_file(file_contents, tmp_path):
    paths = list(file_contents)
    os.symlink(paths[2], tmp_path / "link")
    os.utime(paths[3], (0, 10**10))  # In 2286.
    os.mkfifo(tmp_path / "pipe")
    paths = [*paths, str(tmp_path / "link"), str(tmp_path / "in")] * 9
    *files, pipe = io.stat_files([*paths, str(tmp_path / "pipe")])
    assert files == list(map(io.stat_file, paths))
    assert pipe.size is None
    with pytest.raises(tfpipe.Error, match="gone"):
        list(io.stat_files([*file_contents, str(tmp_path / "gone")]))


def test_read_files_returns_contents_and_closes_descriptors(file_contents):
    before = os.listdir("/proc/self/fd")
    assert bulk.read_files(list(file_contents), get_sizes(file_contents)).to_bytes() == list(file_contents.values())
    assert bulk.read_files(list(file_contents), [1] * FILE_COUNT) is None
    assert len(os.listdir("/proc/self/fd")) <= len(before)


@pytest.mark.parametrize("index", [0, 7, -1])
@pytest.mark.parametrize("new_content", [b"x", b"x" * 9999])
def test_read_small_files_resized_file_is_complete(file_contents, index, new_content):
    sizes, path = get_sizes(file_contents), list(file_contents)[index]
    with open(path, "wb") as stream:
        stream.write(new_content)
    assert read_small_files(list(file_contents), sizes).to_bytes() == list(
        (file_contents | {path: new_content}).values()
    )


def test_read_small_files_deleted_file_raises(file_contents):
    os.remove(list(file_contents)[9])
    with pytest.raises(tfpipe.Error, match="文9.txt"):
        read_small_files(list(file_contents), get_sizes(file_contents))


def test_read_small_files_expands_tilde(tmp_path, monkeypatch):
    for directory in ("home", "~"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "a").write_text(directory[0])
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert read_small_files(["~/a"] * FILE_COUNT, [1] * FILE_COUNT).to_bytes() == [b"h"] * FILE_COUNT


@pytest.mark.parametrize(("text", "options"), [("in/*.txt", {}), ("in", {"format": "files", "label_field": "@folder"})])
def test_build_is_identical_without_fast_path(file_contents, tmp_path, monkeypatch, text, options):
    fast = tfpipe.build(text=tmp_path / text, output_dir=tmp_path / "fast", **options)
    monkeypatch.setattr(bulk, "MIN_FILES", FILE_COUNT + 1)
    fallback = tfpipe.build(text=tmp_path / text, output_dir=tmp_path / "fallback", **options)
    assert read_files(fast) == read_files(fallback)
    assert fast.manifest.fingerprint == fallback.manifest.fingerprint
