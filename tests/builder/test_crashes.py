"""Atomicity and resumption under real faults: signals, a file-size limit that acts like a full disk, and locks."""

import itertools
import logging
import os
import shutil
from pathlib import Path

import pytest

import tfpipe
from tests.support import make_corpus, make_keyword_lines, read_files, run_python, write_lines
from tfpipe import Error
from tfpipe.builder.runtime.lock import lock_directory

# Forks one build for each N, which sends itself the signal before its Nth rename or removal.
KILL_AT_EACH_STEP_SCRIPT = """
import os, shutil, sys, tfpipe
from tfpipe.cli.main import main
signal, template, *flags = sys.argv[1:]
tfpipe.build(text=flags[0][7:], keywords=flags[1][11:], output_dir=template + "-warm", workers=1)
for step in range(1, 1000):
    shutil.copytree(template, f"{template}-{step}")
    if not (child := os.fork()):
        remaining = [step]
        def count_event(event, _):
            if event in ("os.rename", "os.remove", "os.rmdir"):
                remaining[0] -= 1
                if not remaining[0]:
                    os.kill(os.getpid(), int(signal))
        sys.addaudithook(count_event)
        main(["build", *flags, "--workers=1", f"--output_dir={template}-{step}"])
    if not os.waitpid(child, 0)[1]:
        break
"""


@pytest.fixture
def inputs(tmp_path):
    return {
        "text": write_lines(tmp_path / "t.txt", make_corpus(400)),
        "keywords": write_lines(tmp_path / "k.txt", make_keyword_lines(400)),
    }


def to_flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


@pytest.mark.process
@pytest.mark.parametrize(("signal", "overwrite"), [(9, False), (9, True), (2, True)])
def test_build_killed_at_any_step_resumes(inputs, tmp_path, signal, overwrite):
    output_directory, options = tmp_path / "out", inputs | {"num_shards": 2, "overwrite": overwrite}
    output_directory.mkdir()
    (output_directory / "notes.txt").write_text("mine")
    if overwrite:
        tfpipe.build(text=inputs["text"], num_shards=3, splits="train=.5,old=.5", output_dir=output_directory)
    old = read_files(output_directory, include_manifest=True)
    new = read_files(tfpipe.build(**options, output_dir=tmp_path / "new"), include_manifest=True)
    new["notes.txt"] = b"mine"
    run_python("-c", KILL_AT_EACH_STEP_SCRIPT, signal, output_directory, *to_flags(options))
    states = []
    for killed in itertools.takewhile(Path.exists, (tmp_path / f"out-{step}" for step in itertools.count(1))):
        actual = read_files(killed, include_manifest=True)
        states.append("old" if actual == old else "new" if actual == new else "swapping")
        if states[-1] == "swapping":
            with pytest.raises(Error, match="not a finished build"):
                tfpipe.load(killed)
        tfpipe.build(**options, output_dir=killed)
        assert read_files(killed, include_manifest=True) == new
        assert sorted(path.name for path in killed.iterdir()) == sorted(new)
    assert [state for state, _ in itertools.groupby(states)] == ["old", "swapping", "new"]


@pytest.mark.process
def test_full_disk_keeps_old_dataset_and_finished_tasks(inputs, tmp_path, monkeypatch):
    old = read_files(tfpipe.build(text=inputs["text"], output_dir=tmp_path / "out"))
    vectors = write_lines(tmp_path / "v", [f"w{i} " + "1 " * 300 for i in range(200)])
    options = inputs | {"vectors": vectors, "overwrite": True}
    expected = read_files(tfpipe.build(**options, output_dir=tmp_path / "expected"))
    size_limited_script = (
        "import resource as r; from tfpipe.cli.main import main; r.setrlimit(r.RLIMIT_FSIZE, (200_000,) * 2); main()"
    )
    result = run_python(
        "-c", size_limited_script, "build", *to_flags(options), f"--output_dir={tmp_path / 'out'}", check=False
    )
    assert result.returncode == 1
    assert "Cannot write" in result.stderr
    assert "Traceback" not in result.stderr
    assert read_files(tmp_path / "out") == old
    monkeypatch.setattr("tfpipe.builder.stages.staging.stage_input_split", None)  # Calling either would fail.
    monkeypatch.setattr("tfpipe.builder.stages.tokenize.tokenize_block", None)
    assert read_files(tfpipe.build(**options, output_dir=tmp_path / "out")) == expected


def test_rebuild_needs_overwrite_unless_up_to_date(inputs, tmp_path, caplog):
    caplog.set_level(logging.INFO, "tfpipe")
    options = inputs | {"output_dir": tmp_path / "out"}
    tfpipe.build(**options)
    modification_time = (tmp_path / "out/manifest.json").stat().st_mtime_ns
    tfpipe.build(**options, workers=1)
    assert "up to date" in caplog.text
    assert (tmp_path / "out/manifest.json").stat().st_mtime_ns == modification_time
    with pytest.raises(Error, match="seed=0.*overwrite=True"):
        tfpipe.build(**options, seed=1)
    old = read_files(tmp_path / "out")
    write_lines(inputs["text"], ["changed"])
    with pytest.raises(Error, match="has changed.*overwrite=True"):
        tfpipe.build(**options)
    with pytest.raises(Error, match="rows"):
        tfpipe.build(**options, overwrite=True)
    assert read_files(tmp_path / "out") == old


def test_rebuild_detects_other_path_with_same_size_and_version(tmp_path, monkeypatch):
    for name in ("tfpipe.io.stat_file", "tfpipe.io.listing.stat_file"):
        monkeypatch.setattr(name, lambda path: tfpipe.io.InputFile(path, 2, "the same instant"))
    for name in "ab":
        (tmp_path / name).mkdir()
        write_lines(tmp_path / name / "t.txt", [name])
    tfpipe.build(text=tmp_path / "a/t.txt", output_dir=tmp_path / "out")
    with pytest.raises(Error, match="overwrite=True"):
        tfpipe.build(text=tmp_path / "b/t.txt", output_dir=tmp_path / "out")


def test_rebuild_with_missing_shard_raises(inputs, tmp_path):
    options = inputs | {"output_dir": tmp_path / "out"}
    expected = read_files(tfpipe.build(**options))
    next((tmp_path / "out").glob("*.tfrecord")).unlink()
    with pytest.raises(Error, match="missing"):
        tfpipe.build(**options)
    assert read_files(tfpipe.build(**options, overwrite=True)) == expected


@pytest.mark.parametrize("name", ["vocab.json", "manifest.json", "train-00000-of-00001.tfrecord"])
def test_overwrite_never_replaces_foreign_file(inputs, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(Error, match=name):
        tfpipe.build(**inputs, output_dir=tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "{}"


def test_concurrent_build_raises(inputs, tmp_path):
    with lock_directory(str(tmp_path / "out")), pytest.raises(Error, match="Another build"):
        tfpipe.build(**inputs, output_dir=tmp_path / "out")


def test_input_changed_during_build_raises(inputs, tmp_path, monkeypatch):
    tokenize_block = tfpipe.builder.stages.tokenize.tokenize_block

    def modify_and_tokenize(*arguments):
        shutil.copy(inputs["keywords"], inputs["text"])
        return tokenize_block(*arguments)

    monkeypatch.setattr("tfpipe.builder.stages.tokenize.tokenize_block", modify_and_tokenize)
    with pytest.raises(Error, match="changed during the build"):
        tfpipe.build(**inputs, output_dir=tmp_path / "out")


def test_input_read_in_place_is_verified_by_checksum(inputs, tmp_path, monkeypatch, tiny_tasks):
    tokenize_block, size = tfpipe.builder.stages.tokenize.tokenize_block, Path(inputs["text"]).stat().st_size

    def modify_and_tokenize(*arguments):
        Path(inputs["text"]).write_bytes(b"\xf7" * size)
        return tokenize_block(*arguments)

    monkeypatch.setattr("tfpipe.builder.stages.tokenize.tokenize_block", modify_and_tokenize)
    monkeypatch.setattr("tfpipe.builder.build.check_unchanged", None)  # The task itself must detect the change.
    with pytest.raises(Error, match="t.txt changed during the build"):
        tfpipe.build(**inputs, output_dir=tmp_path / "out", workers=1)


def interrupt_build(monkeypatch, function_path, **options):
    """Runs a build until it calls `function_path`, which leaves the files that a crash there would leave."""
    with monkeypatch.context() as patched:
        patched.setattr(f"tfpipe.builder.{function_path}", None)
        with pytest.raises(TypeError):
            tfpipe.build(**options)


INTERRUPTED_FUNCTIONS = [
    "stages.tokenize.tokenize_block",
    "stages.sharding.encode_block",
    "stages.sharding.write_split_shard",
    "build.write_manifest",
]


@pytest.mark.parametrize("function_path", INTERRUPTED_FUNCTIONS)
def test_resume_recomputes_zeroed_files(inputs, tmp_path, monkeypatch, function_path):
    options = inputs | {"output_dir": tmp_path / "out", "dedupe": True}
    expected = read_files(tfpipe.build(**options), include_manifest=True)
    shutil.rmtree(tmp_path / "out")
    interrupt_build(monkeypatch, function_path, **options)
    (tmp_path / "out").rename(tmp_path / "stopped")
    remaining_files = [
        path.relative_to(tmp_path / "stopped") for path in (tmp_path / "stopped").rglob("*") if path.is_file()
    ]
    assert len(remaining_files) > 8
    for name in remaining_files:
        shutil.copytree(tmp_path / "stopped", tmp_path / "out")
        size = (tmp_path / "out" / name).stat().st_size
        with (tmp_path / "out" / name).open("r+b") as file:
            file.seek(size // 2)
            file.write(bytes(min(4096, size - size // 2)))
        assert read_files(tfpipe.build(**options), include_manifest=True) == expected, name
        assert sorted(os.listdir(tmp_path / "out")) == sorted(expected)
        shutil.rmtree(tmp_path / "out")


def test_split_order_is_part_of_build_identity(inputs, tmp_path, monkeypatch):
    train_first, test_first = ({**inputs, "splits": splits} for splits in ("train=0.9,test=0.1", "test=0.1,train=0.9"))
    interrupt_build(monkeypatch, "stages.sharding.encode_block", **train_first, output_dir=tmp_path / "out")
    expected = read_files(tfpipe.build(**test_first, output_dir=tmp_path / "expected"))
    assert read_files(tfpipe.build(**test_first, output_dir=tmp_path / "out")) == expected
    with pytest.raises(Error, match="splits="):
        tfpipe.build(**train_first, output_dir=tmp_path / "out")


@pytest.mark.parametrize("via_symlink", [False, True])
def test_temp_dir_cleanup_keeps_user_files(inputs, tmp_path, monkeypatch, via_symlink):
    disk, output_directory = tmp_path / "disk", tmp_path / "out"
    (disk / "staged").mkdir(parents=True)
    (disk / "staged/mine.txt").write_text("mine")
    output_directory.mkdir()
    if via_symlink:
        (output_directory / ".tfpipe-work").symlink_to(disk)
    options = inputs | {"output_dir": output_directory} | ({} if via_symlink else {"temp_dir": disk})
    interrupt_build(monkeypatch, "stages.sharding.encode_block", **options)
    assert list(disk.glob("tfpipe-*/tokenized/0"))
    tfpipe.build(**options, seed=1)
    assert sorted(disk.rglob("*")) == [disk / "staged", disk / "staged/mine.txt"]


def test_overwrite_syncs_new_files_before_removing_old(inputs, tmp_path, monkeypatch):
    old, synced = read_files(tfpipe.build(**inputs, output_dir=tmp_path / "out"), include_manifest=True), set()

    def fsync(descriptor):
        if read_files(tmp_path / "out", include_manifest=True) == old:
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr("os.fsync", fsync)
    tfpipe.build(**inputs, output_dir=tmp_path / "out", seed=1, overwrite=True)
    assert {path.stat().st_ino for path in (tmp_path / "out").iterdir()} <= synced


def test_overwrite_replaces_truncated_manifest(inputs, tmp_path):
    expected = read_files(tfpipe.build(**inputs, output_dir=tmp_path / "out"))
    os.truncate(tmp_path / "out/manifest.json", 100)
    with pytest.raises(Error, match="manifest.json is .*JSON.*overwrite=True"):
        tfpipe.build(**inputs, output_dir=tmp_path / "out")
    assert read_files(tfpipe.build(**inputs, output_dir=tmp_path / "out", overwrite=True)) == expected


def test_output_dir_through_symlink(inputs, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a/b")
    tfpipe.build(**inputs, output_dir=f"{tmp_path}/link/../x")
    assert tfpipe.load(tmp_path / "a/x").num_documents() == 400


def test_resume_discards_work_of_other_version(inputs, tmp_path, monkeypatch):
    options = inputs | {"output_dir": tmp_path / "out"}
    with monkeypatch.context() as patched:
        patched.setattr("tfpipe.builder.plan.VERSION", "")
        interrupt_build(monkeypatch, "stages.tokenize.tokenize_block", **options)
    interrupt_build(monkeypatch, "stages.staging.stage_input_split", **options)  # Reached only after a restart.
