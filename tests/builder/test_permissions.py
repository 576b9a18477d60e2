"""Temporary files are private to their owner, and the finished dataset follows the umask."""

import os
import stat

import pytest

import tfpipe
from tests.support import make_corpus, run_python, write_lines

pytestmark = pytest.mark.skipif(os.name != "posix", reason="POSIX modes")
KILLED_BUILD_SCRIPT = """
import os, sys
from tfpipe.builder.stages import sharding
from tfpipe.cli.main import main
sharding.write_split_shard = lambda *arguments: os.kill(os.getpid(), 9)
os.umask(0o022)
main(["build", *sys.argv[1:]])
"""


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.process
@pytest.mark.parametrize("has_temp_dir", [False, True])
def test_killed_build_leaves_only_private_files(tmp_path, has_temp_dir):
    text, output = write_lines(tmp_path / "t.txt", make_corpus(50)), tmp_path / "out"
    parent = tmp_path / "shared/new" if has_temp_dir else output / ".tfpipe-work"
    flags = [f"--text={text}", f"--output_dir={output}", *[f"--temp_dir={parent}"] * has_temp_dir]
    assert run_python("-c", KILLED_BUILD_SCRIPT, *flags, check=False).returncode == -9
    [work_directory], [staging_directory] = parent.iterdir(), output.glob(".tfpipe-new/tfpipe-*")
    assert get_mode(work_directory) == 0o700
    assert get_mode(staging_directory) == 0o700
    assert {get_mode(path) for path in work_directory.rglob("*") if path.is_file()} == {0o600}
    assert get_mode(parent) == 0o755


@pytest.mark.parametrize("umask", [0o002, 0o022, 0o077])
def test_finished_dataset_follows_umask(tmp_path, umask):
    text, output = write_lines(tmp_path / "t.txt", make_corpus(50)), tmp_path / "out"
    previous_umask = os.umask(umask)
    try:
        tfpipe.build(text=text, output_dir=output, temp_dir=tmp_path / "shared")
    finally:
        os.umask(previous_umask)
    assert get_mode(output) == 0o777 & ~umask
    assert {get_mode(path) for path in output.iterdir()} == {0o666 & ~umask}
