"""--on_invalid and the table of dropped rows. The sample data is model-written."""

import json
import random
from collections import Counter

import pytest

import tfpipe
from tests.support import ROOT, read_examples_by_row, read_files, run_python, write_lines
from tfpipe import Error
from tfpipe.commands.verify import verify_path

RELEASED_DIRECTORY = ROOT / "tests/storage/released"
LABELED = {"text_field": "t", "label_field": "y"}


def get_drops(data, *columns):
    return [tuple(row[column] for column in columns) for row in data.dropped_rows().to_pylist()]


@pytest.mark.parametrize(
    ("options", "valid", "invalid", "detail"),
    [
        ({"label_field": "y"}, "a", None, "the label is missing"),
        ({"label_field": "y", "classes": "a,b"}, "a", "c", "the label 'c' is none of"),
        ({"value_field": "y"}, "1", "", "the value is missing"),
        ({"value_field": "y"}, "1", "high", "the value 'high' is not a number"),
        ({"value_field": "y"}, "1", "-Infinity", "the value '-Infinity' is not finite"),
        ({"value_field": "y"}, "1", "1e39", "the value '1e39' is not finite as a float32"),
        ({"keyword_columns": "y"}, "1", "2", "the column 'y' holds '2'"),
        ({"tags_field": "y"}, ["O"], ["O", "O"], "there are 1 words and 2 tags"),
        ({"tags_field": "y"}, ["O"], [None], "a tag is empty"),
        ({"tags_field": "y", "classes": "O,B"}, ["O"], ["I"], "the tag 'I' is none of"),
    ],
)
def test_on_invalid_field(build, options, valid, invalid, detail):
    table = {"t": list("abcde"), "y": [valid, invalid, valid, invalid, valid]}
    with pytest.raises(Error, match=f'row 2: {detail}.*on_invalid="skip"'):
        build(table, text_field="t", **options)
    data = build(table, text_field="t", on_invalid="skip", **options)
    assert sorted(read_examples_by_row(data)) == [0, 2, 4]
    assert data.vocab[4:] == ["a", "c", "e"]
    assert get_drops(data, "source", "row", "reason") == [("text", 1, "invalid"), ("text", 3, "invalid")]
    assert get_drops(data, "detail")[1][0].startswith(detail)
    assert "left out 2 documents" in data.summary()


def test_on_invalid_word_without_token(build, tmp_path):
    tokenizer = {
        "model": {"type": "BPE", "vocab": {"</s>": 0, "a": 1}, "merges": []},
        "added_tokens": [{"id": 0, "content": "</s>", "special": True, "normalized": False}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
        "decoder": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    }
    tokenizer["added_tokens"][0] |= {"single_word": False, "lstrip": False, "rstrip": False}
    path = write_lines(tmp_path / "tokenizer.json", [json.dumps(tokenizer)])
    options = {"text_field": "w", "tags_field": "t", "tokenizer": "huggingface", "vocab_file": path}
    table = {"w": ["a", "a b", "aa", "c", "aaa"], "t": ["O", "O X", "O", "X", "O"]}
    with pytest.raises(Error, match="row 2: the word 'b' has no token.*on_invalid=\"skip\""):
        build(table, **options)
    data = build(table, **options, on_invalid="skip", min_tokens=2)
    assert get_drops(data, "row", "reason") == [(0, "min_tokens"), (1, "invalid"), (3, "invalid")]
    assert list(data.tags) == ["O"]
    with pytest.raises(Error, match="most rows of text="):
        build({"w": [f"b{i}" for i in range(99)], "t": ["O"] * 99}, **options, on_invalid="skip", sample=0.2)


def test_on_invalid_label_unknown_to_reused_dataset(build):
    first = build({"t": ["a", "b"], "y": ["x", "y"]}, **LABELED)
    data = build({"t": list("abc"), "y": list("xzy")}, **LABELED, reuse=first.path, on_invalid="skip")
    assert get_drops(data, "row", "reason") == [(1, "invalid")]


def test_on_invalid_precedes_dedupe_and_position_split(build):
    table = {"t": list("aabcde"), "y": [None, "x", None, "x", "x", "x"]}
    data = build(table, **LABELED, on_invalid="skip", dedupe=True, splits="train=.5,test=.5", split_by="position")
    assert sorted(read_examples_by_row(data)) == [1, 3]
    assert sorted(read_examples_by_row(data, "test")) == [4, 5]


def test_on_invalid_most_rows_raises(build):
    valid, invalid = {"t": list("abcd"), "y": list("xxxx")}, {"t": list("abc"), "y": ["x", None, None]}
    with pytest.raises(Error, match=r"on_invalid=\"skip\" would drop most rows of text= \(66.7%\).*row 2: the label"):
        build(invalid, **LABELED, on_invalid="skip")
    with pytest.raises(Error, match="most rows of test_text="):
        build(valid, test_text=invalid, **LABELED, on_invalid="skip")
    assert build({"t": ["a", "b"], "y": ["x", None]}, **LABELED, on_invalid="skip").num_documents() == 1


def test_on_invalid_file_without_column_raises(build, tmp_path):
    paths = [write_lines(tmp_path / "a.csv", ["t,y", "a,x", "b,x"]), write_lines(tmp_path / "b.csv", ["t", "c"])]
    with pytest.raises(Error, match="b.csv has nothing for label_field="):
        build({"t": ["a"], "y": ["x"]}, test_text=paths, **LABELED, on_invalid="skip")


def test_on_invalid_plain_text_raises(build):
    with pytest.raises(Error, match="on_invalid= needs"):
        build(["a"], on_invalid="skip")


def write_noisy_csv(path, row_count, seed):
    rng = random.Random(seed)
    texts = ["", *(" ".join([f"w{i}"] * (i % 5 + 1)) for i in range(row_count // 2))]
    rows = [(rng.choice(texts[: rng.choice([3, 9999, 9999])]), rng.choice([*"aabbb-", ""])) for _ in range(row_count)]
    write_lines(path, ["id,t,y", *(f"{i},{text},{label}" for i, (text, label) in enumerate(rows))])
    return rows


def test_dropped_rows_matches_reference(build, tiny_tasks, tmp_path):
    rows, test_rows = write_noisy_csv(tmp_path / "a.csv", 900, 0), write_noisy_csv(tmp_path / "b.csv", 60, 1)
    options = {"on_invalid": "skip", "skip_labels": "-", "dedupe": True, "min_tokens": 2, "max_tokens": 4}
    data = build(tmp_path / "a.csv", test_text=tmp_path / "b.csv", **LABELED, **options)
    expected, first_copies = {"text": [], "test": []}, {}
    for source, source_rows in (("test", test_rows), ("text", rows)):
        for row, (text, label) in enumerate(source_rows):
            if reason := "blank" if not text else {"-": "skip_labels", "": "invalid"}.get(label):
                expected[source].append((source, row, reason, None, False, False))
                continue
            kept_source, kept_row, kept_label = first_copies.setdefault(text, (source, row, label))
            if source == "text" and (kept_source, kept_row) != (source, row):
                expected[source].append((source, row, "dedupe", kept_row, kept_source == "test", kept_label != label))
            elif source == "text" and (reason := {1: "min_tokens", 5: "max_tokens"}.get(len(text.split()))):
                expected[source].append((source, row, reason, None, False, False))
    actual = [
        (*columns, "in test" in (detail or ""), "labels differ" in (detail or ""))
        for *columns, detail in get_drops(data, "source", "row", "reason", "kept_row", "detail")
    ]
    assert actual == expected["text"] + expected["test"]
    manifest_counts = data.manifest.drop_counts | {"blank": data.manifest.blank_document_count}
    assert Counter(drop[2] for drop in actual) == manifest_counts
    assert len(data.manifest.drop_counts) == 5
    assert f"of which {sum(drop[5] for drop in actual)} had other labels" in data.summary()
    assert verify_path(data.path).startswith("OK")


def test_dropped_rows_independent_of_blocks_and_workers(build, request, tmp_path):
    write_noisy_csv(tmp_path / "a.csv", 900, 0)
    options = {**LABELED, "on_invalid": "skip", "dedupe": True, "sample": 0.2}
    data = build(tmp_path / "a.csv", **options, workers=1)
    assert sorted([*data.dropped_rows()["row"].to_pylist(), *read_examples_by_row(data)]) == list(range(900))
    request.getfixturevalue("tiny_tasks")
    assert read_files(build(tmp_path / "a.csv", **options, workers=3)) == read_files(data)


def test_dropped_rows_stores_runs(build, tiny_tasks):
    data = build(["a", *[""] * 5000, "b"])
    assert data.dropped_rows()["row"].to_pylist() == list(range(1, 5001))
    assert data.manifest.files["dropped_rows.bin"]["size"] < 100


def test_dropped_rows_not_listed_under_files_key(build, tmp_path):
    """Version 0.3.0 rejects a manifest with an unknown name under that key."""
    manifests = [
        json.loads(read_files(build(lines), include_manifest=True)["manifest.json"]) for lines in (["a"], ["a", ""])
    ]
    assert manifests[1]["files"].keys() == manifests[0]["files"].keys()
    assert manifests[1]["format_version"] == 1


def test_dropped_rows_removed_by_overwrite(build, tmp_path):
    build(["a", ""], output_dir=tmp_path / "out")
    data = build(["a"], output_dir=tmp_path / "out", overwrite=True)
    assert "dropped_rows.bin" not in read_files(data)
    assert data.dropped_rows().num_rows == 0


def test_dropped_rows_released_dataset_without_drops():
    table = tfpipe.load(RELEASED_DIRECTORY / "0.1.0").dropped_rows()
    assert table.column_names == ["source", "row", "reason", "detail", "kept_row"]
    assert table.num_rows == 0


@pytest.mark.process
def test_dropped_rows_plain_text_build_does_not_import_pyarrow(tmp_path):
    path = write_lines(tmp_path / "t.txt", ["a", "", "a"])
    script = "import sys, tfpipe; tfpipe.build(text=sys.argv[1], output_dir=sys.argv[2], dedupe=True)"
    assert run_python("-c", f"{script}; print('pyarrow' in sys.modules)", path, tmp_path / "out").stdout == "False\n"


@pytest.mark.process
def test_dropped_rows_on_beam(build, tmp_path):
    write_noisy_csv(tmp_path / "a.csv", 200, 0)
    options = {"text": tmp_path / "a.csv", **LABELED, "on_invalid": "skip", "dedupe": True, "classes": "a,b"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    run_python("-m", "tfpipe", "build", *flags, f"--output_dir={tmp_path / 'beam'}", "--runner=beam")
    assert read_files(tmp_path / "beam") == read_files(build(**options))
