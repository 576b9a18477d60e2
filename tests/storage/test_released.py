"""Each dataset under released/ was written by the release in its path. Its manifest has the settings."""

import json
from pathlib import Path

import numpy as np
import pytest

import tfpipe
from tests.support import ROOT, UNK, read_examples, read_examples_by_row, read_files
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.plan import create_build_plan
from tfpipe.commands.inspect import inspect_path
from tfpipe.commands.report import write_report
from tfpipe.commands.verify import verify_path
from tfpipe.storage.manifest import EmbeddingMetadata, Manifest
from tfpipe.summary.text import infer_target

RELEASED = Path(__file__).with_name("released")
DATASET_DIRECTORIES = sorted(path.parent for path in RELEASED.rglob("manifest.json"))
EXAMPLE_DATA = ROOT / "examples/data"


@pytest.mark.parametrize("directory", DATASET_DIRECTORIES, ids=lambda directory: str(directory.relative_to(RELEASED)))
def test_released_dataset_works_with_all_readers(directory, tmp_path):
    data = tfpipe.load(directory)
    assert verify_path(directory).startswith(f"OK: {sum(map(data.num_documents, data.splits))} records")
    assert data.column("row").tolist() == [example["row"][0] for example in read_examples(data)]
    batches = tfpipe.input_fn(data, batch_size=50, target=infer_target(data))
    assert sum(len(weights) for _, _, weights in batches) == data.num_documents()
    assert "train, row" in inspect_path(directory)
    write_report(directory, tmp_path / "report.html")
    assert "Sample documents" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("directory", DATASET_DIRECTORIES, ids=lambda directory: str(directory.relative_to(RELEASED)))
def test_released_dataset_supports_reuse(directory, build):
    data, line = tfpipe.load(directory), "the harbour was quiet"
    reused = build([line], reuse=directory, dedupe=True)
    assert reused.vocab == data.vocab
    assert read_examples(reused, "test")[0]["tokens"] == data.encode(line)
    assert np.array_equal(reused.counts(), data.counts())
    assert verify_path(reused.path).startswith("OK: 1 record")


def test_released_dataset_matches_source_texts():
    data, lines = tfpipe.load(RELEASED / "0.1.0"), (EXAMPLE_DATA / "docs.txt").read_text().splitlines()
    examples = read_examples_by_row(data) | read_examples_by_row(data, "validation")
    assert [examples[row]["tokens"] for row in range(len(lines))] == list(map(data.encode, lines))
    assert len(data.embeddings) == len(data.vocab)
    assert len(data.counts("keywords")) == len(data.keywords)


def test_load_format_1_matrix_without_counts():
    """For trained or reused vectors, format 1 stores only the dimension."""
    assert EmbeddingMetadata.from_json({"dim": 8}) == EmbeddingMetadata(dim=8)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("0.3.0/*/manifest.json")), ids=lambda path: path.parent.name)
def test_manifest_round_trip_keeps_released_keys(path):
    expected = json.loads(path.read_text())
    del expected["checksum"]
    actual = json.loads(json.dumps(Manifest.from_json(expected).to_json()))
    assert {key: actual[key] for key in expected} == expected


def test_released_format_2_fields_match_source():
    pairs, tagged, chats = (tfpipe.load(RELEASED / "0.3.0" / name) for name in ("pairs", "tags", "chats"))
    example = read_examples_by_row(pairs)[0]
    texts = [pairs.decode(example[name]) for name in ("tokens", "pair_tokens", "target_tokens")]
    assert texts == ["A dog runs", "A dog is running", "4.8"]
    assert example["value"] == [pytest.approx(4.8)]
    assert tagged.tags.decode(read_examples_by_row(tagged)[0]["tags"]) == ["B-PER", "I-PER", "O", "B-LOC"]
    example = read_examples_by_row(chats)[0]
    assert chats.vocab.decode(example["tokens"][slice(*example["answers"])]) == ["hello", ".", "[SEP]"]
    assert {data.manifest.format_version for data in (pairs, tagged, chats)} == {2}


def test_released_dataset_counts_unknown_tokens():
    data = tfpipe.load(RELEASED / "0.2.0/words")
    assert data.counts()[UNK] == sum(example["tokens"].count(UNK) for example in read_examples(data)) > 0


def test_build_reproduces_released_files(build):
    inputs = {name: EXAMPLE_DATA / f"{name}.txt" for name in ("keywords", "vectors")}
    data = build(EXAMPLE_DATA / "docs.txt", **inputs, prune_vectors=True, splits="train=0.9,validation=0.1")
    assert read_files(data) == read_files(RELEASED / "0.1.0")


def test_build_with_older_unicode_version_stays_up_to_date(build, monkeypatch, tmp_path):
    options = {"text": EXAMPLE_DATA / "docs.txt", "output_dir": tmp_path / "old"}
    for module in ("plan", "stages.driver"):
        monkeypatch.setattr(f"tfpipe.builder.{module}.UNICODE_VERSION", "14.0.0")
    old_data = build(**options)
    monkeypatch.undo()
    assert build(**options).manifest == old_data.manifest


def test_fingerprint_matches_released_value(monkeypatch):
    """A dataset from an earlier release must stay up to date, although it lacks the settings added since."""
    monkeypatch.setattr("tfpipe.readers.find_inputs", lambda *_: [tfpipe.io.InputFile("/a.txt", 2, "1 1")])
    monkeypatch.setattr("tfpipe.readers.detect_format", lambda *_: "lines")
    plan = create_build_plan(BuildOptions(text=("/a.txt",), output_dir="/out"), write_shards=True)
    released_settings = tfpipe.load(RELEASED / "0.2.0/words").manifest.settings
    assert plan.compute_fingerprint(released_settings, "15.0.0") == "4ae21f374eb2949641541ffbee463dd2"  # From 0.2.0.
