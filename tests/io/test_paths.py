import os
import zipfile

import pytest

import tfpipe
from tests.support import write_lines
from tfpipe import Error, io


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """The working and home directory, in which `link` points to `far/away`."""
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/away")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    "path",
    ["link/../x", "link/..//x/", "./link/../../x", "link/../away/../x", "..", "../x", "/..", "a..b/..c"],
)
def test_to_local_path_matches_realpath(working_directory, path):
    assert io.to_local_path(path) == os.path.realpath(path)


def test_build_resolves_parent_of_symlink(working_directory):
    write_lines(working_directory / "far/t.txt", ["right"])
    write_lines(working_directory / "t.txt", ["wrong"])
    tfpipe.build(text="link/../t.txt", output_dir="link/../x")
    assert not (working_directory / "x").exists()
    assert "right" in tfpipe.load("link/../x").vocab
    tfpipe.build(text=f"file://{working_directory}/link/../t.*", output_dir=f"file://{working_directory}/y")
    assert "right" in tfpipe.load("y").vocab


def test_check_not_input_rejects_path_aliases(working_directory):
    with zipfile.ZipFile("far/a.zip", "w") as archive:
        archive.writestr("member.txt", "text")
    os.link("far/a.zip", "hard")
    os.symlink("far/a.zip", "soft")
    (working_directory / "a.zip").write_text("another file")
    aliases = [
        "hard",
        "soft",
        "link/../a.zip",
        "~/far//a.zip",
        f"file://{working_directory}/far/a.zip",
        "far/a.zip/member.txt",
    ]
    for path in aliases:
        assert io.is_same_file(path, working_directory / "far/a.zip")
        assert not io.is_same_file(path, "a.zip")
        io.check_not_input("a.zip", [path], "--output_file")
        with pytest.raises(Error, match="--output_file would write over .*, which is an input"):
            io.check_not_input("far/a.zip", ["a.zip", path], "--output_file")
    assert io.is_same_file("link/not-yet", "far/away/not-yet")
    assert io.is_same_file("memory://bucket//a/./b/", "memory://bucket/a/b")
    assert not io.is_same_file("memory://bucket/a", "memory://bucket/b")
    io.check_not_input("/dev/null", ["/dev/null"], "--output_file")


@pytest.mark.parametrize("path", ["link", "link/", "holder"])
def test_remove_path_does_not_follow_symlink(working_directory, path):
    (working_directory / "far/away/mine").write_text("mine")
    (working_directory / "holder").mkdir()
    (working_directory / "holder/link").symlink_to(working_directory / "far/away")
    io.remove_path(path)
    assert not os.path.lexists(working_directory / path)
    assert (working_directory / "far/away/mine").read_text() == "mine"


def test_read_ranges_are_writable_and_truncated_at_end(tmp_path):
    (tmp_path / "a.gz").write_bytes(b"0123456789")
    arrays = io.read_ranges(tmp_path / "a.gz", [(7, 2), (0, 3), (4, 0), (8, 5), (20, 5)])
    assert [array.tobytes() for array in arrays] == [b"78", b"012", b"", b"89", b""]
    assert all(array.flags.writeable for array in arrays)
