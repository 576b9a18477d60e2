"""Datasets of preferences and of retrieval lists, through every build option and command that loops over fields."""

import shlex

import pytest

from tests.pretrained.support import TOOL_TEMPLATE, write_model
from tests.support import ROOT, read_examples, read_files
from tfpipe.commands.inspect import inspect_batch, inspect_path
from tfpipe.commands.report import write_report
from tfpipe.commands.verify import verify_path

TASKS = ROOT / "examples/data/tasks"
PREFERENCES = {"text": TASKS / "preferences.jsonl", "chosen_field": "chosen", "rejected_field": "rejected"}
RETRIEVAL = {"text": TASKS / "retrieval.jsonl", "text_field": "query", "pair_field": "pos", "negatives_field": "neg"}


@pytest.fixture(params=["texts", "chats", "retrieval"])
def options(request, tmp_path):
    if request.param == "chats":
        model = write_model(tmp_path / "model", chat_template=TOOL_TEMPLATE, eos_token="<eos>")
        return PREFERENCES | {"messages_field": "prompt", "pretrained": model}
    return RETRIEVAL if request.param == "retrieval" else PREFERENCES | {"text_field": "prompt"}


@pytest.mark.slow
def test_beam_reuse_and_dedupe_give_same_records(build, options, tmp_path):
    data = build(**options)
    assert read_files(build(runner="beam", **options)) == read_files(data)
    copy = tmp_path / "twice.jsonl"
    copy.write_text(options["text"].read_text() * 2)
    fields = {name: value for name, value in options.items() if name.endswith("_field")}
    assert read_examples(build(copy, reuse=data.path, splits="train=1", dedupe=True, **fields)) == read_examples(data)


@pytest.mark.slow
def test_commands_show_every_text(build, options, tmp_path):
    import tensorflow_datasets as tfds

    data, is_retrieval = build(**options), "pair_field" in options
    text, name = (". | Look in the", "negative_tokens") if is_retrieval else ("Nobody cares", "rejected_tokens")
    assert data.manifest.format_version == 3
    assert f"target='{'contrastive' if is_retrieval else 'preference'}'" in data.summary()
    assert f"{data.num_documents()} records" in verify_path(data.path)
    assert text in inspect_path(data.path, sample_count=10)
    assert ("negative_input" if is_retrieval else "row 2 of the batch (rejected)") in inspect_batch(
        data.path, None, 2, None
    )
    write_report(data, tmp_path / "report.html")
    assert text in (tmp_path / "report.html").read_text()
    examples = tfds.builder_from_directory(data.path).as_dataset("train").as_numpy_iterator()
    assert [example[name].tolist() for example in examples] == [example[name] for example in read_examples(data)]


@pytest.mark.parametrize("expected", [RETRIEVAL, PREFERENCES | {"text_field": "prompt"}])
def test_inspect_suggests_fields(expected):
    [command] = (line for line in inspect_path(expected["text"]).splitlines() if "tfpipe build" in line)
    assert {f"--{name}={value}" for name, value in expected.items()} <= set(shlex.split(command))
