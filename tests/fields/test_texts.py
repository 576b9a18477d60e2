"""Pairs, targets, values and tags. All the text here is model-written."""

import json
import random
from collections import Counter

import pytest

import tfpipe
from tests.support import (
    UNK,
    make_corpus,
    read_examples_by_row,
    read_files,
    sort_by_frequency,
    split_nfc_words,
    write_lines,
)
from tfpipe import Error
from tfpipe.commands.inspect import inspect_path
from tfpipe.commands.report import write_report
from tfpipe.commands.verify import verify_path
from tfpipe.summary.text import format_summary


def read_all_examples(data):
    return {row: example for split in data.splits for row, example in read_examples_by_row(data, split).items()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"split_by": "position", "min_count": 2},
        {"tokenizer": "unigram", "max_vocab_size": 90},
        {"tokenizer": "char"},
    ],
)
def test_fields_stay_aligned_with_rows(build, tiny_tasks, tmp_path, options):
    rng = random.Random(0)
    columns = {
        "a": make_corpus(200),
        "b": make_corpus(200, 1),
        "c": make_corpus(200, 2),
        "v": [rng.random() for _ in range(200)],
    }
    columns["a"][3], columns["b"][4], columns["c"][5] = " ", "", ""
    fields = {"text_field": "a", "pair_field": "b", "target_field": "c", "value_field": "v"}
    data = build(columns, **fields, splits="train=.8,test=.2", num_shards=3, **options)
    examples = read_all_examples(data)
    assert sorted(examples) == [i for i in range(200) if i not in (3, 5)]
    assert data.manifest.blank_document_count == 2
    for row, example in examples.items():
        texts = [example[name] for name in ("tokens", "pair_tokens", "target_tokens")]
        assert texts == [data.encode(columns[name][row]) for name in "abc"]
        assert example["value"] == [pytest.approx(columns["v"][row])]
    train = read_examples_by_row(data)
    lengths, counts = data.read_joint_lengths()
    expected = Counter(tuple(len(example[name]) for name in lengths) for example in train.values())
    assert dict(zip(zip(*lengths.values(), strict=True), counts, strict=True)) == expected
    token_count = sum(sum(text_lengths) * count for text_lengths, count in expected.items())
    assert data.get_split("train").token_count == data.counts().sum() == token_count
    assert data.column("value").tolist() == [example["value"][0] for example in train.values()]
    assert data.read_document_lengths()["pair_tokens"].tolist() == [len(e["pair_tokens"]) for e in train.values()]
    if not options:
        assert data.vocab[4:] == sort_by_frequency(
            word for row in train for name in "abc" for word in split_nfc_words(columns[name][row])
        )
        text_only = build(columns, text_field="a", splits="train=.8,test=.2")
        assert read_examples_by_row(text_only, "test").keys() - {5} == read_examples_by_row(data, "test").keys()
    assert verify_path(data.path)[:7] == "OK: 198"
    assert data.manifest.format_version == 2
    assert {"pair", "target", "value"} <= json.loads(inspect_path(data.path, as_json=True))["samples"][0].keys()
    write_report(data, tmp_path / "r.html")
    assert all(title in (tmp_path / "r.html").read_text() for title in ("Pair lengths", "Target lengths", "Values"))


def test_aligned_files_equal_table(tiny_tasks, tmp_path):
    sources, targets = make_corpus(300), make_corpus(300, 1, max_words=30)
    targets[7] = ""
    for name, lines in (("src", sources), ("tgt", targets)):
        write_lines(tmp_path / f"{name}0", lines[:100])
        write_lines(tmp_path / f"{name}1", lines[100:] + ([""] if name == "tgt" else []))
    options = {"splits": "train=.5,test=.5"}
    aligned = tfpipe.build(text=tmp_path / "src*", target=tmp_path / "tgt*", output_dir=tmp_path / "a", **options)
    table = {"s": sources, "t": targets}
    assert read_files(aligned) == read_files(
        tfpipe.build(text=table, text_field="s", target_field="t", output_dir=tmp_path / "b", **options)
    )


def test_aligned_files_unequal_row_counts_raise(build):
    with pytest.raises(Error, match="text0.txt has 3 rows and .*target0.txt has 2, so row 3.*target="):
        build(["a", "b", "c"], target=["x", "y"])
    assert sorted(read_examples_by_row(build(["a", "b", "", ""], target=["x", "y"]))) == [0, 1]


def test_held_out_files_may_omit_predicted_fields(build):
    data = build(["a"], target=["x"], validation_text=["b"], test_text=["c", "d"], test_target=["", ""])
    assert [(data.get_split(name).missing_fields, data.num_documents(name)) for name in data.splits] == [
        ([], 1),
        (["target_tokens"], 1),
        (["target_tokens"], 2),
    ]
    assert verify_path(data.path).startswith("OK: 4")
    options = {"text_field": "t", "value_field": "v", "test_text": {"t": ["b"], "v": ["-1.000"]}}
    assert build({"t": ["a"], "v": [2.5]}, **options).get_split("test").missing_fields == ["value"]
    assert build({"t": ["a"], "v": [-0.5]}, **options).column("value", "test").tolist() == [-1]


@pytest.mark.parametrize("second", [["t", "c", "d"], ["t,y", "c,", "d,"]])
def test_one_held_out_file_without_targets_raises(build, tmp_path, second):
    write_lines(tmp_path / "test1.csv", ["t,y", "a,x", "b,"])
    write_lines(tmp_path / "test2.csv", second)
    options = {"text_field": "t", "target_field": "y", "test_text": tmp_path / "test*.csv"}
    with pytest.raises(Error, match='test2.csv has nothing for target_field="y", but other files of test_text= do'):
        build({"t": ["e"], "y": ["z"]}, **options)
    write_lines(tmp_path / "test2.csv", ["t,y", "c,", "d,x"])
    assert build({"t": ["e"], "y": ["z"]}, **options).num_documents("test") == 2


def test_encoding_without_file_input_raises(build):
    options = {"text_field": "t", "encoding": "cp1252"}
    with pytest.raises(Error, match="encoding= is for files"):
        build({"t": ["a"]}, **options)
    assert build({"t": ["a"]}, target=["b"], **options).num_documents("train") == 1


@pytest.mark.parametrize("cell", ["", "abc", "nan", "inf", "1e60", "3,500", "1_0"])
def test_value_not_finite_number_raises(build, cell):
    with pytest.raises(Error, match='row 2: the value .*value_field="v"'):
        build({"t": ["a", "b"], "v": ["1", cell]}, text_field="t", value_field="v")


def test_value_accepts_common_number_formats(build):
    data = build(
        {"t": list("abcd"), "v": [" 1.5 ", "+2", "-.5", "1E2"]}, text_field="t", value_field="v", shuffle=False
    )
    assert data.column("value").tolist() == [1.5, 2, -0.5, 100]
    assert "-0.5 to 100" in format_summary(data)


CONLL_LINES = ["-DOCSTART- O", "", "Anna B-PER", "visits O", "\u200b O", "St.Ives B-LOC", "", "hello O"]


def test_tags_with_word_tokenizer(build, tmp_path):
    data = build(CONLL_LINES, test_text=["Anna", "sings"], tokenizer="script", replace="\u200b", replace_with="")
    first = read_examples_by_row(data)[0]
    assert list(data.tags) == ["O", "B-LOC", "B-PER"]
    assert data.tags.decode(first["tags"]) == ["B-PER", "O", "O", "B-LOC"]
    assert data.vocab.decode(first["tokens"]) == ["Anna", "visits", "UNK", "St", ".", "Ives"]
    assert first["word_lengths"] == [1, 1, 1, 3]
    assert "" not in data.vocab
    assert data.counts()[UNK] == 1
    assert read_examples_by_row(data, "test") == {
        0: {"row": [0], "tokens": [data.encode("Anna")[0], UNK], "word_lengths": [1, 1]}
    }
    assert verify_path(data.path).startswith("OK: 3")
    assert build(["plain text"], reuse=data.path).manifest.format_version == 2  # It has tags.json.
    unlabeled = build(["Anna", "", "hello"], format="conll", reuse=data.path)
    assert sorted(read_examples_by_row(unlabeled, "test")[1]) == ["row", "tokens", "word_lengths"]
    words, tags = [["Anna", "visits", "\u200b", "St.Ives"], ["hello"]], [["B-PER", "O", "O", "B-LOC"], ["O"]]
    assert read_files(build({"w": words, "t": tags}, text_field="w", tags_field="t")) == read_files(build(CONLL_LINES))
    assert list(build(CONLL_LINES, classes="B-PER,B-LOC,I-LOC,O").tags) == ["B-PER", "B-LOC", "I-LOC", "O"]


def test_tags_with_subword_tokenizer(build, tmp_path):
    pieces = write_lines(tmp_path / "v", ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "an", "##na", "visits", "hello"])
    first = read_examples_by_row(build(CONLL_LINES, tokenizer="wordpiece", vocab_file=pieces))[0]
    assert first["tokens"] == [4, 5, 6, UNK, UNK, UNK, UNK]
    assert first["word_lengths"] == [2, 1, 1, 3]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([["O"], ["O"]], "row 2: there are 2 words and 1 tags"),
        ([["O"], ["O", None]], "row 2: a tag is empty"),
        ([["O"], ["O", "O"], ["O"]], "row 3: there are 0 words and 1 tags"),
    ],
)
def test_invalid_tags_raise_with_row(build, tags, message):
    with pytest.raises(Error, match=message):
        build({"w": [["a"], ["b", "c"], []][: len(tags)], "t": tags}, text_field="w", tags_field="t")


def test_tag_missing_from_train_raises(build):
    with pytest.raises(Error, match="test_text0.txt, row 2: train never has the tag 'B-ORG'"):
        build(CONLL_LINES, test_text=["a O", "", "b O", "c B-ORG"])


@pytest.mark.parametrize("options", [{}, {"max_vocab_size": 90}, {"tokenizer": "unigram", "max_vocab_size": 90}])
def test_mask_token_is_appended_to_new_vocabulary(build, options):
    data = tfpipe.load(build([*make_corpus(300), "[MASK]"], mask_token="[MASK]", **options).path)
    assert data.vocab.mask_id == len(data.vocab) - 1
    assert data.vocab[len(data.vocab) - 1] == "[MASK]"
    assert len(data.vocab) == options.get("max_vocab_size", len(data.vocab))
    assert not any(data.vocab.mask_id in example["tokens"] for example in read_examples_by_row(data).values())
    assert data.decode([data.vocab.mask_id]) == "[MASK]"
    assert data.manifest.format_version == 2


def test_mask_token_has_embedding_row(build, tmp_path):
    data = build(["a b"], vectors=write_lines(tmp_path / "v", ["a 1 2", "b 3 4"]), mask_token="MASK")
    assert data.embeddings.shape == (7, 2)
    assert data.embeddings[5].tolist() == [3, 4]
    assert data.embeddings[6].all()


def test_allow_special_controls_special_tokens_in_text(build, tmp_path):
    pieces = write_lines(tmp_path / "v", ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "a", "[", "]", "sep"])
    options = {"tokenizer": "wordpiece", "vocab_file": pieces, "shuffle": False}
    lines = ["a [SEP] a", "a [SEP]", "a"]
    with pytest.raises(Error, match="2 of the 3 documents.*allow_special="):
        build(lines, **options)
    for allowed, ids in (("none", [4, 5, 7, 6]), ("all", [4, 2]), ("[SEP]", [4, 2])):
        data = tfpipe.load(build(lines, allow_special=allowed, **options).path)
        assert read_examples_by_row(data)[1]["tokens"] == data.encode(lines[1]) == ids
        assert "in 2 documents, as" in format_summary(data)
    assert "in 2 documents, as" in format_summary(build(["[UNK]", "a [UNK]"], **options))
