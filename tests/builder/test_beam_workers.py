"""Beam workers whose view of the filesystem differs from the driver's."""

import contextlib
import os
import pickle
import secrets
from pathlib import Path

import pytest

import tfpipe
from tests.readers.support import encode_tar, encode_zip
from tests.support import make_corpus, read_files, run_python, write_lines
from tfpipe import Error
from tfpipe.builder.runtime import beam
from tfpipe.core.errors import StorageError

# Starts real worker processes in another working directory. The first argument is a statement to run before each stage.
DRIVER_SCRIPT = """
import contextlib, sys
from tfpipe.builder.runtime import runners
from tfpipe.cli.main import main
run_on_beam = runners.run_on_beam
def run_in_other_directory(job, *arguments):
    exec(sys.argv[1])
    with contextlib.chdir("../elsewhere"):
        return run_on_beam(job, *arguments)
runners.run_on_beam = run_in_other_directory
main(["build", *sys.argv[2:], "--runner=beam", "--", "--direct_running_mode=multi_processing"])
"""


@pytest.fixture(autouse=True)
def driver_directory(tmp_path, monkeypatch):
    directory = tmp_path / "driver[1]"
    directory.mkdir()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(directory))
    write_lines(Path("t.txt"), make_corpus(60))


@pytest.fixture
def simulated_workers(tmp_path, monkeypatch):
    """Runs each task from a serialized copy, with another working directory and home directory."""

    def run_pipeline(job, title, task, calls):
        with contextlib.chdir(tmp_path / "elsewhere"), monkeypatch.context() as patched:
            patched.setenv("HOME", str(tmp_path / "elsewhere"))
            for call in calls:
                beam._run_task_on_worker(*pickle.loads(pickle.dumps((call, job, task))), secrets.token_hex())

    monkeypatch.setattr(beam, "_run_pipeline", run_pipeline)
    return run_pipeline


@pytest.mark.parametrize(
    "options",
    [
        {"text": "t.txt", "keywords": "./t.txt", "temp_dir": "temporary"},
        {"text": "~/t.txt", "validation_text": "a.tar/pos/a.txt"},
        {"text": "t.*", "vectors": "v*.vec"},
        {"text": "a.zip", "format": "files", "label_field": "@folder"},
        {"text": "a.tar", "format": "files", "label_field": "@folder", "reuse": "old"},
        {"text": "t.txt", "format": "lines", "label_field": "@folder"},
        {"text": [{"text": "in memory"}], "text_field": "text"},
    ],
)
def test_beam_relative_paths_give_same_dataset(simulated_workers, tiny_tasks, tmp_path, options):
    members = {"pos/a.txt": "w0 good", "neg/b.txt": "w1 bad"}
    Path("a.zip").write_bytes(encode_zip(members))
    Path("a.tar").write_bytes(encode_tar(members))
    write_lines(Path("v.vec"), [f"{word} 1 2" for word in dict.fromkeys(Path("t.txt").read_text().split()[:200])])
    tfpipe.build(text="a.zip", format="files", label_field="@folder", output_dir="old")
    expected = read_files(tfpipe.build(**options, output_dir="threads"), include_manifest=True)
    assert read_files(tfpipe.build(**options, output_dir="beam", runner="beam"), include_manifest=True) == expected
    assert os.listdir(tmp_path / "elsewhere") == []


@pytest.mark.parametrize(
    "options",
    [
        {"text": "bad.txt"},
        {"text": "./bad.zip/x", "format": "files"},
        {"text": "bad.zip/*/a.txt", "format": "files"},
        {"text": "t.txt", "vectors": "bad.vec"},
        {"text": "t.txt", "keywords": "bad.vec"},
    ],
)
def test_worker_error_equals_thread_error(simulated_workers, options):
    Path("bad.txt").write_bytes(b"ok\n\xff\n")
    Path("bad.zip").write_bytes(encode_zip({"x/a.txt": b"\xff"}))
    write_lines(Path("bad.vec"), ["w0 1 2", "w1 1 2", "w2 1"])
    with pytest.raises(Error, match="bad") as expected:
        tfpipe.build(**options, output_dir="threads")
    with pytest.raises(Error) as actual:
        tfpipe.build(**options, output_dir="beam", runner="beam")
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("fault", ["missing", "corrupt", "late error"])
def test_unreadable_marker_keeps_finished_work(simulated_workers, monkeypatch, fault):
    expected = read_files(tfpipe.build(text="t.txt", output_dir="threads"))
    markers = []

    def run_and_break_marker(job, title, task, calls):
        simulated_workers(job, title, task, calls)
        if title == "Writing shards":
            markers.append(Path(calls[0].marker_path))
            if fault == "corrupt":
                markers[0].write_bytes(b"")
            else:
                markers[0].unlink()

    with monkeypatch.context() as patched:
        patched.setattr(beam, "_run_pipeline", run_and_break_marker)
        with pytest.raises(StorageError, match="cannot read .*writing-shards/0"):
            tfpipe.build(text="t.txt", output_dir="beam", runner="beam")
    if fault == "late error":
        markers[0].with_suffix(".error").write_text("An error of the first run.")
    monkeypatch.setattr("tfpipe.builder.stages.tokenize.tokenize_block", None)  # Calling it would fail.
    assert read_files(tfpipe.build(text="t.txt", output_dir="beam", runner="beam")) == expected


def test_input_missing_on_worker_keeps_finished_work(simulated_workers, monkeypatch):
    def hide_vectors(job, title, task, calls):
        if title == "Making vocabularies":
            os.rename("v.vec", "hidden")
        simulated_workers(job, title, task, calls)

    write_lines(Path("v.vec"), ["w0 1 2", "w1 3 4"])
    monkeypatch.setattr(beam, "_run_pipeline", hide_vectors)
    with pytest.raises(StorageError, match="On a worker, /.*/v.vec: no such file"):
        tfpipe.build(text="t.txt", vectors="v.vec", output_dir="beam", runner="beam")
    assert list(Path("beam").glob(".tfpipe-work/*/done/tokenizing/0"))


@pytest.mark.process
def test_worker_process_in_other_directory_reports_input_error():
    Path("bad.txt").write_bytes(b"ok\n\xff\n")
    result = run_python("-c", DRIVER_SCRIPT, "pass", "--text=bad.txt", "--output_dir=beam", check=False)
    assert result.returncode == 1
    assert " bad.txt, line 2: the byte 0xFF" in result.stderr


@pytest.mark.process
def test_worker_process_without_work_directory_reports_it():
    result = run_python(
        "-c",
        DRIVER_SCRIPT,
        "job.workspace.work_directory += '-unshared'",
        "--text=t.txt",
        "--output_dir=beam",
        check=False,
    )
    _, prefix, message = result.stderr.rpartition("Beam failed in the ")
    assert prefix
    assert result.returncode == 1
    assert "A worker cannot find the directory /" in message
    assert 'File "' not in message
    assert Path("beam/.tfpipe-new/state.json").exists()
