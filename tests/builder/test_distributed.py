import pickle

import numpy as np
import pytest

import tfpipe
from tests.support import make_corpus, make_keyword_lines, read_files, run_python, write_lines
from tfpipe.builder.runtime import runners
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.core.strings import Strings

BEAM_FLAGS = [
    "--runner=beam",
    "--",
    "--runner=FnApiRunner",
    "--direct_running_mode=multi_processing",
    "--direct_num_workers=2",
]


@pytest.mark.parametrize(("sender_count", "partition_count"), [(1, 1), (5, 3), (11, 10), (2, 28), (30, 27)])
def test_shuffle_delivers_all_items_with_bounded_fan_in(tmp_path, tiny_tasks, sender_count, partition_count):
    workspace, rng = Workspace(str(tmp_path), str(tmp_path)), np.random.default_rng(0)
    shuffle = Shuffle.create("items", sender_count, partition_count, column_count=2)
    partitions_by_sender = rng.integers(0, partition_count, (sender_count, 20))
    for sender, partitions in enumerate(partitions_by_sender):
        strings = Strings.from_texts(f"{sender}:{i}" for i in range(20))
        shuffle.send(workspace, sender, ShuffleItems(strings, (partitions, partitions << 40), partitions))
    for merge_pass in range(1, shuffle.pass_count):
        for task_arguments in shuffle.get_merge_tasks(merge_pass):
            shuffle.merge_files(workspace, *task_arguments)
    assert shuffle.fan_out <= 3
    for partition in range(partition_count):
        strings, numbers, _ = shuffle.receive(workspace, partition)
        assert strings.tolist() == [f"{sender}:{i}" for sender, i in np.argwhere(partitions_by_sender == partition)]
        assert [column.tolist() for column in numbers] == [[partition] * len(strings), [partition << 40] * len(strings)]


def test_tasks_are_idempotent_and_order_independent(build, tiny_tasks, monkeypatch):
    options = {
        "text": make_corpus(300),
        "keywords": make_keyword_lines(300),
        "splits": "train=.8,test=.2",
        "num_shards": 4,
    }
    expected = read_files(build(**options))

    def run_twice(job, _, task, calls):
        return [runners.run_task(call, pickle.loads(pickle.dumps(job)), task) for call in calls[::-1] + calls][
            len(calls) :
        ]

    monkeypatch.setattr(runners, "_run_on_threads", run_twice)
    assert read_files(build(**options)) == expected


@pytest.mark.process
def test_beam_output_equals_local_output(tmp_path):
    options = {
        "text": write_lines(tmp_path / "t.txt", make_corpus(300_000)),
        "keywords": write_lines(tmp_path / "k.txt", make_keyword_lines(300_000)),
        "splits": "train=0.9,test=0.1",
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    expected = read_files(tfpipe.build(**options, output_dir=tmp_path / "local"), include_manifest=True)
    # The driver may open the first input once, to detect its format. Only the workers may open the other inputs.
    driver_script = f"""
import sys
from tfpipe.cli.main import main
remaining_opens = {{{str(options["text"])!r}: 1, {str(options["keywords"])!r}: 0}}
def check_open(event, arguments):
    if event == "open" and str(arguments[0]) in remaining_opens:
        remaining_opens[str(arguments[0])] -= 1
        assert min(remaining_opens.values()) == 0
sys.addaudithook(check_open)
main()
"""
    run_python("-c", driver_script, "build", *flags, f"--output_dir={tmp_path / 'beam'}", *BEAM_FLAGS)
    assert read_files(tmp_path / "beam", include_manifest=True) == expected


@pytest.mark.process
def test_beam_reports_input_error_without_traceback(tmp_path):
    (tmp_path / "t.txt").write_bytes(b"ok\n\xff\n")
    result = run_python(
        "-m", "tfpipe", "build", f"--text={tmp_path}/t.txt", f"--output_dir={tmp_path}/o", "--runner=beam", check=False
    )
    assert result.returncode == 1
    assert "t.txt, line 2" in result.stderr
    assert "Traceback" not in result.stderr
