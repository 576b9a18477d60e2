import json
import zlib
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.support import make_corpus, write_lines
from tfpipe import Error
from tfpipe.commands.inspect import inspect_batch, inspect_path
from tfpipe.commands.report import compute_sequence_length_costs, write_report
from tfpipe.commands.verify import verify_path
from tfpipe.core.ragged import Ragged
from tfpipe.storage.records import encode_records
from tfpipe.summary.notes import collect_notes
from tfpipe.summary.text import compute_percentiles, format_summary, infer_target

UNSAFE_TEXT = "<script>alert(1)</script> \x1b[31m \x9b \x7f \u202e 猫"


def test_verify_error_names_file_record_and_offset(build):
    data = build(["a", "b", "c"], shuffle=False)
    [shard] = Path(data.path).glob("*.tfrecord")
    original, record_size = shard.read_bytes(), shard.stat().st_size // 3
    out_of_range = encode_records({"row": Ragged.from_lists([[1]]), "tokens": Ragged.from_lists([[99]])}, np.arange(1))
    corruptions = {
        original[:record_size]: "truncated",
        original[: record_size + 20]: "truncated",
        original[: record_size + 20] + b"?" + original[record_size + 21 :]: "corrupt.*data",
        original[:record_size] + b"?" + original[record_size + 1 :]: "corrupt.*length",
        original[:record_size] + out_of_range.get_bytes(0) + original[2 * record_size :]: "id 99.*out of range",
    }
    assert verify_path(data.path).startswith("OK: 3 records")
    for content, message in corruptions.items():
        shard.write_bytes(content)
        with pytest.raises(Error, match=f"{shard.name}, record 2 at offset {record_size}: .*{message}"):
            verify_path(data.path)
    shard.write_bytes(original[record_size:] + original[:record_size])
    Path(data.path, "vocab.json").unlink()
    with pytest.raises(Error, match=f"(?s){shard.name}.*checksum.*vocab.json is missing"):
        verify_path(data.path)


def count_records_with_generated_code(path):
    output = inspect_path(path)
    scope = {"tf": tf}
    exec(output[output.index("dataset = tf.data") :], scope)
    return len(list(scope["dataset"]))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_inspect_and_verify_external_records(tmp_path, compression):
    path = tmp_path / "records"
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for i in range(5):
            features = {
                "x": {"float_list": {"value": [0.5, i]}},
                UNSAFE_TEXT: {"bytes_list": {"value": [UNSAFE_TEXT.encode(), b"\xff"][:i]}},
            }
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    description = json.loads(inspect_path(path, as_json=True))
    assert description["records"] == 5
    assert description["compression"] == compression
    assert description["samples"][1]["x"] == [0.5, 1]
    assert description["features"]["x"]["spec"] == "tf.io.FixedLenFeature([2], tf.float32)"
    assert inspect_path(path).replace("\n", "").isprintable()
    assert count_records_with_generated_code(path) == 5
    assert verify_path(path) == "OK: 5 records, 1 file."
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(Error, match="truncated"):
        verify_path(path)


@pytest.mark.parametrize(
    ("name", "record_count", "record_type"),
    [
        ("ranking.tfrecord", 40, "Example"),
        ("penguins.gz", 234, "Example"),
        ("sequence_examples.gz", 4500, "SequenceExample"),
        ("not_examples.tfrecord", 5, "bytes"),
    ],
)
def test_inspect_real_records(real_data, name, record_count, record_type):
    path = real_data / "tfrecords" / name
    description = json.loads(inspect_path(path, as_json=True))
    assert description["records"] == record_count
    assert description["kind"] == record_type
    assert count_records_with_generated_code(path) == record_count


@given(st.sampled_from([b"", b"\x1f\x8b\x08", zlib.compress(b"x" * 50)[:6]]), st.binary(max_size=80), st.booleans())
def test_inspect_arbitrary_bytes_describes_or_raises(tmp_path, prefix, suffix, is_framed):
    (tmp_path / "f").write_bytes(prefix + suffix)
    if is_framed:
        with tf.io.TFRecordWriter(str(tmp_path / "f")) as writer:
            writer.write(suffix)
    try:
        output = inspect_path(tmp_path / "f")
    except Error:
        assert not is_framed
    else:
        assert output.startswith(f"{is_framed:d} ") or (not is_framed and "tfpipe build" in output)


def test_inspect_dataset_decodes_samples_and_escapes_control_characters(build):
    data = build([UNSAFE_TEXT, UNSAFE_TEXT, "\x1b[2J"], keywords=["\x1b]0;x", "", ""], min_count=2, shuffle=False)
    sample = json.loads(inspect_path(data.path, as_json=True))["samples"][0]
    assert sample["text"] == UNSAFE_TEXT
    assert sample["keywords"] == ["\x1b]0;x"]
    assert "猫" in inspect_path(data.path)
    for output in (inspect_path(data.path), inspect_path(data.path, as_json=True), format_summary(data)):
        assert output.replace("\n", "").isprintable()


def test_report_percentiles_and_length_costs(build):
    data = build(["a " * n for n in (1, 2, 3, 9)])
    assert compute_percentiles(*data.length_histogram()) == [2, 9, 9, 9]
    row = compute_sequence_length_costs(data, "train")["input_data"][0]
    assert row["num_steps"] == "4"
    assert row["documents_truncated"] == "25.00%"
    assert row["tokens_dropped"] == "31.58%"
    assert row["padding"] == "18.75%"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"label_field": "label"},
        {"pair_field": "other", "label_field": "label"},
        {"target_field": "other"},
        {"pair_field": "label", "target_field": "other"},
        {"target_field": "other", "pretrained": "distilbert/distilgpt2"},
        {"target_field": "other", "pretrained": "facebook/bart-base"},
        {"pair_field": "other", "label_field": "label", "pretrained": "FacebookAI/roberta-base"},
        {"text_field": None, "messages_field": "turns", "pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    ],
    ids=lambda fields: " ".join(map(str, fields.values())),
)
def test_report_max_lengths_match_inferred_target(fields, tmp_path, hub):
    if "pretrained" in fields:
        hub(fields["pretrained"], "tokenizer.json")
    texts, others = ["a b c d e", "a"], ["b", "c c c"]
    turns = [[{"role": "user", "content": text}, {"role": "assistant", "content": "b"}] for text in texts]
    table = {"text": texts, "other": others, "label": ["x", "y"], "turns": turns}
    data = tfpipe.build(text=table, output_dir=tmp_path, **{"text_field": "text"} | fields)
    [(features, _, _)] = tfpipe.input_fn(data, batch_size=2, target=infer_target(data))
    max_lengths = {
        name: int(rows[-1]["num_steps"]) for name, rows in compute_sequence_length_costs(data, "train").items()
    }
    assert max_lengths == {name: tensor.shape[1] for name, tensor in features.items() if name != "type_ids"}


def test_summary_of_unlabeled_reuse_suggests_no_target(tmp_path):
    table = {"text": ["a b", "c"], "label": ["x", "y"]}
    labeled = tfpipe.build(text=table, text_field="text", label_field="label", output_dir=tmp_path / "labelled")
    unlabeled = tfpipe.build(text=table, text_field="text", reuse=labeled.path, output_dir=tmp_path / "new")
    assert format_summary(labeled).endswith("batch_size=64, target='label')")
    assert format_summary(unlabeled).endswith("'test', batch_size=64, target=None)")
    with pytest.raises(Error, match="add --splits=train=1"):
        tfpipe.input_fn([labeled, unlabeled], batch_size=1)


def test_report_is_self_contained_and_escapes_text(build, tmp_path):
    data = build(
        [UNSAFE_TEXT, *make_corpus(30)],
        keywords=['"><img/src=猫>'] * 31,
        min_count=2,
        shuffle=False,
        splits="train=.999,test=.001",
    )
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = text.append
    write_report(data.path, tmp_path / "report.html")
    parser.feed((tmp_path / "report.html").read_text())
    assert not {"script", "img", "link", "src", "href"} & set(tags)
    assert {"<script>alert(1)</script>", '"><img/src=猫>', "Shard balance", "Text lengths"} <= set(text)
    with pytest.raises(Error, match="part of the dataset"):
        write_report(data.path, Path(data.path, "manifest.json"))


def test_report_and_inspect_dataset_without_documents(tmp_path):
    data = tfpipe.build_embeddings(vectors=write_lines(tmp_path / "v", ["a 1 2"]), output_dir=tmp_path / "out")
    write_report(data, tmp_path / "report.html")
    assert "5 x 2" in inspect_path(data.path)
    assert "5 x 2" in (tmp_path / "report.html").read_text()


def test_verify_directory_detects_records_by_content(tmp_path):
    (tmp_path / "records").mkdir()
    (tmp_path / "notes.txt").write_text("These are about the data.")
    for name, compression in (("a.tfrecord", ""), ("b.gz", "GZIP"), ("c", "ZLIB"), ("d.bin", "")):
        with tf.io.TFRecordWriter(str(tmp_path / name), compression) as writer:
            writer.write(b"record")
    assert verify_path(tmp_path) == "OK: 4 records, 4 files."
    assert "4 files of different formats" in inspect_path(tmp_path)
    (tmp_path / "b.gz").write_bytes((tmp_path / "b.gz").read_bytes()[:-6])
    with pytest.raises(Error, match="b.gz.*truncated"):
        verify_path(tmp_path)


def test_verify_dataset_without_manifest_raises(build):
    data = build(["a"])
    Path(data.path, "manifest.json").unlink()
    with pytest.raises(Error, match="no manifest.json"):
        verify_path(data.path)


@pytest.mark.parametrize(
    ("labels", "options", "note"),
    [
        (["2.5", "10.0"], {}, "2.5 are classes here"),
        (["good", "label"], {}, "header repeated"),
        (["200", "404"], {}, "403 of the 405 label ids"),
        (["a", "b"], {"splits": "trian=1"}, "No split is named train"),
        (["a;b", "c;d"], {"keywords_field": "label"}, "--keyword_separator=';'"),
        (["1", "2"], {"keywords_field": "text"}, None),
    ],
)
def test_collect_notes_detects_likely_errors(build, tmp_path, labels, options, note):
    table = write_lines(tmp_path / "a.csv", ["text,label", *(f"word,{label}" for label in labels)])
    notes = collect_notes(build(table, text_field="text", label_field="label", **options))
    assert len(notes) == (1 if note else 0)
    assert all(note in line for line in notes)


def test_inspect_batch_aligns_tokens_targets_and_weights(build):
    data = build(["END 猫"], target=["b"])
    lines = inspect_batch(data.path, None, 1, "completion", num_steps=9).splitlines()
    assert "It trains on 2 of its 4 tokens" in lines[1]
    assert lines[3:] == [
        "row 1 of the batch",
        "  input_data  START  'END'  猫  b    PAD  PAD",
        "  target      'END'  猫     b   END  PAD  PAD",
        "  weights     0      0      1   1    0    0",
        "  ... and 3 more of padding",
    ]
    assert "  decoder_input  START  b\n  target         b      END" in inspect_batch(data.path, None, 1, None)
    assert "target" not in inspect_batch(data.path, "train", 1, "none").partition("\n")[2]
    data = build({"t": ["a\x1b[2J"], "k": ["x"], "l": ["pos"]}, text_field="t", keywords_field="k", label_field="l")
    assert inspect_batch(data.path, None, 1, None).splitlines()[3:] == [
        "  input_data  START  a\\x1b[2J  END",
        "  key_words: x",
        "  target: 0 (pos)",
        "  weight: 1",
    ]
