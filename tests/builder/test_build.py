import json
import os
import threading
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.support import (
    UNK,
    make_corpus,
    make_keyword_lines,
    read_examples,
    read_examples_by_row,
    read_files,
    sort_by_frequency,
    split_nfc_words,
    texts,
    write_lines,
)
from tfpipe import Error
from tfpipe.commands.verify import verify_path
from tfpipe.summary.text import format_summary


def assert_matches_oracle(data, lines, keywords, min_count=1, keyword_min_count=1):
    splits = {split: read_examples_by_row(data, split) for split in data.splits}
    assert sorted(row for rows in splits.values() for row in rows) == [
        i for i, line in enumerate(lines) if split_nfc_words(line)
    ]
    words = sort_by_frequency((word for row in splits["train"] for word in split_nfc_words(lines[row])), min_count)
    expected_keywords = sort_by_frequency(
        (keyword for row in splits["train"] for keyword in set(split_nfc_words(keywords[row]))), keyword_min_count
    )
    assert data.vocab[4:] == words
    assert list(data.keywords) == expected_keywords
    word_ids, keyword_ids = (
        {word: i for i, word in enumerate(words, 4)},
        {keyword: i for i, keyword in enumerate(expected_keywords)},
    )
    for split, examples in splits.items():
        for row, example in examples.items():
            assert example["tokens"] == [word_ids.get(word, UNK) for word in split_nfc_words(lines[row])]
            assert example["keywords"] == [
                keyword_ids[keyword]
                for keyword in dict.fromkeys(split_nfc_words(keywords[row]))
                if keyword in keyword_ids
            ]
        metadata, rows = data.get_split(split), examples.values()
        assert dict(zip(*data.length_histogram(split), strict=True)) == Counter(len(e["tokens"]) for e in rows)
        assert metadata.counters["unknown_tokens"] == sum(e["tokens"].count(UNK) for e in rows)
        assert metadata.counters["lost_all_keywords"] == sum(
            bool(split_nfc_words(keywords[r])) and not e["keywords"] for r, e in examples.items()
        )
    unknown_counts = Counter(word for line in lines for word in split_nfc_words(line) if word not in word_ids)
    assert data.unknown_words() == [
        (word, unknown_counts[word]) for word in sort_by_frequency(unknown_counts.elements())[:100]
    ]
    counts = Counter(word for row in splits["train"] for word in split_nfc_words(lines[row]))
    known_counts = [counts.pop(word) for word in words]
    assert data.counts().tolist() == [0, 0, 0, counts.total(), *known_counts]
    assert verify_path(data.path).startswith("OK")


single_line_texts = texts.map(lambda text: "".join(char for char in text if char not in "\r\n"))


@settings(max_examples=25)
@given(st.lists(st.tuples(single_line_texts, single_line_texts), max_size=25))
def test_build_generated_text_matches_oracle(build, tiny_tasks, pairs):
    lines, keywords = map(list, zip(("first", "tag"), *pairs, strict=True))
    assert_matches_oracle(build(lines, keywords=keywords), lines, keywords)


def test_build_limits_and_splits_match_oracle(build, tiny_tasks):
    lines, keywords = make_corpus(600), make_keyword_lines(600)
    data = build(
        lines,
        keywords=keywords,
        min_count=3,
        keyword_min_count=9,
        splits="train=.7,validation=.2,test=.1",
        num_shards=11,
    )
    assert_matches_oracle(data, lines, keywords, 3, 9)
    words = sort_by_frequency(word for text in lines for word in split_nfc_words(text))
    for size in (30, 300):
        data = build(lines, max_vocab_size=size)
        assert data.vocab[4:] + [word for word, _ in data.unknown_words()] == words[: size - 4 + 100]


def test_build_commongen_matches_oracle(build, real_data):
    paths = [real_data / "commongen" / name for name in ("text.txt", "keywords.txt")]
    data = build(paths[0], keywords=paths[1], min_count=2, keyword_min_count=2, splits="train=0.9,validation=0.1")
    assert_matches_oracle(data, *(path.read_text().split("\n") for path in paths), 2, 2)


def test_build_output_is_independent_of_workers_and_task_sizes(build, request):
    options = {
        "text": make_corpus(3000),
        "keywords": make_keyword_lines(3000),
        "splits": "train=0.7,test=0.3",
        "num_shards": 10,
    }
    expected = read_files(build(**options, workers=1))
    request.getfixturevalue("tiny_tasks")
    assert read_files(build(**options, workers=5)) == expected


def test_shuffle_is_global_and_seeded(build, tiny_tasks, monkeypatch):
    def get_row_order(split="train", **options):
        data = build(make_corpus(2000), num_shards=4, **options)
        return [example["row"][0] for example in read_examples(data, split)]

    order = get_row_order()
    assert sorted(order) == get_row_order(shuffle=False) == get_row_order("test", splits="test=1") == list(range(2000))
    assert order[:5] == [967, 806, 352, 1901, 1181]  # Pinned: a seed must give this order in every release.
    assert order != get_row_order(seed=1)
    assert abs(np.corrcoef(order, range(2000))[0, 1]) < 0.1
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.1
    monkeypatch.setattr("tfpipe.builder.stages.sharding.PARTITION_BYTES", 4000)
    assert get_row_order() == order


def test_build_more_shards_than_documents(build):
    data = build(["a", "b"], num_shards=5)
    assert sorted(data.get_split("train").shard_document_counts) == [0, 0, 0, 1, 1]
    assert len(read_examples(data)) == 2
    assert len(list(tfpipe.input_fn(data, batch_size=1))) == 2


def test_split_assignment_depends_only_on_text(build):
    def get_test_split_texts(lines, **options):
        return {
            " ".join(lines[row].split())
            for row in read_examples_by_row(build(lines, splits="train=0.5,test=0.5", **options), "test")
        }

    expected = get_test_split_texts(make_corpus(400))
    assert 160 < len(expected) < 240
    modified_lines = [" " + text.replace(" ", "  ") for text in make_corpus(800)[::-1]]
    assert get_test_split_texts(modified_lines, seed=5) & set(make_corpus(400)) == expected
    assert get_test_split_texts(list("abcdefgh")) == set("efh")


def test_split_by_keywords_and_position(build, tiny_tasks):
    keywords = make_keyword_lines(400)
    data = build(make_corpus(400), keywords=keywords, splits="train=0.5,test=0.5", split_by="keywords")
    train, test = (
        [frozenset(keywords[row].split()) for row in read_examples_by_row(data, split)] for split in data.splits
    )
    assert set(train) & set(test) == {frozenset()}
    assert len(set(test)) > 20
    assert 0.3 < test.count(frozenset()) / keywords.count("") < 0.7  # Without keywords, the text decides the split.
    data = build(make_corpus(100) + [""] * 50, splits="train=0.8,validation=0.1,test=0.1", split_by="position")
    assert [sorted(read_examples_by_row(data, split)) for split in data.splits] == [
        [*range(80)],
        [*range(80, 90)],
        [*range(90, 100)],
    ]


def test_build_held_out_files_and_reuse(build):
    data = build(
        ["a b"],
        keywords=["x y, z"],
        keyword_separator=",",
        normalize="casefold",
        test_text=["", "B c"],
        test_keywords=["", "Z,q"],
    )
    assert list(data.keywords) == ["x y", "z"]
    assert read_examples(data, "test") == [{"tokens": [5, UNK], "keywords": [1], "row": [1]}]
    assert "1 of 2" in format_summary(data)
    reusing = build(["", "B c"], keywords=["", "Z,q"], reuse=data.path)
    assert reusing.splits == ["test"]
    assert reusing.vocab == data.vocab
    assert read_examples(reusing, "test") == read_examples(data, "test")
    with pytest.raises(Error, match="tokenizer= cannot change"):
        build(["a"], reuse=data.path, tokenizer="char")
    with pytest.raises(Error, match="tokenizer= cannot change"):
        build(["a"], reuse=build(["a"], tokenizer="char").path, tokenizer="whitespace")


def test_blank_documents_are_dropped_with_keywords(build):
    options = {"text": ["a", "\u3000", "b", "", ""], "keywords": ["x", "lost", "y"]}
    data = build(**options)
    assert list(data.keywords) == ["x", "y"]
    assert sorted(read_examples_by_row(data)) == [0, 2]
    assert data.manifest.blank_document_count == 3
    assert read_examples_by_row(build(**options, keep_empty=True))[4] == {"tokens": [], "keywords": [], "row": [4]}


@pytest.mark.parametrize(
    "options", [{}, {"tokenizer": "script"}, {"tokenizer": "wordpiece"}, {"normalize": "casefold"}]
)
def test_unk_token_maps_to_unk_id(build, tmp_path, options):
    if options.get("tokenizer") == "wordpiece":
        options = options | {"vocab_file": write_lines(tmp_path / "v", ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "a"])}
    lines = ["<UNK> a <UNK> <UNK>", "a a", "<UNK>"]
    data = build(lines, unk_token="<UNK>", shuffle=False, **options)
    expected = [[UNK, 4, UNK, UNK], [4, 4], [UNK]]
    assert [example["tokens"] for example in read_examples(data)] == expected
    assert list(map(data.encode, lines)) == expected
    assert len(data.vocab) == 5


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({"tokenizer": "char", "normalize": "nfd"}, ["A", "e", "\u0301", " ", "1", "2", "北", "京"]),
        ({"tokenizer": "script", "keep_whitespace": True}, ["Aé", " ", "12", "北京"]),
        ({"tokenizer": "regex", "delim_pattern": r"\s|\d+", "keep_delim_pattern": r"\d+"}, ["Aé", "12", "北京"]),
        (
            {"tokenizer": "jieba", "normalize": "casefold", "replace": ["é", r"(\d)\d"], "replace_with": ["", r"\1 "]},
            ["a", "1", "北京"],
        ),
    ],
)
def test_load_restores_normalizers_and_tokenizer(build, options, tokens):
    data = tfpipe.load(build(["Aé 12北京"], **options).path)
    assert data.vocab.decode(read_examples(data)[0]["tokens"]) == data.vocab.decode(data.encode("Aé 12北京")) == tokens


@pytest.mark.parametrize(
    ("tokenizer", "model", "special_token_ids"),
    [
        ("wordpiece", ("google-bert/bert-base-uncased", "vocab.txt"), [0, 101, 102, 100]),
        ("unigram", ("google-t5/t5-small", "spiece.model"), [0, 0, 1, 2]),
        ("huggingface", ("openai-community/gpt2", "tokenizer.json"), [50256, 50256, 50256, None]),
    ],
)
def test_subword_model_keeps_ids(build, hub, tokenizer, model, special_token_ids):
    lines = ["tokenizers differ", "an [SEP] or </s> or <|endoftext|>"]
    data = tfpipe.load(build(lines, tokenizer=tokenizer, vocab_file=hub(*model), shuffle=False).path)
    standalone = tfpipe.text.encoder.TOKENIZERS[tokenizer].from_file(hub(*model))
    assert (
        [example["tokens"] for example in read_examples(data)]
        == list(map(data.encode, lines))
        == list(map(standalone.encode, lines))
    )
    assert list(data.vocab.special_token_ids.values()) == special_token_ids
    features, _, mask = next(iter(tfpipe.input_fn(data, batch_size=2, shuffle=False)))
    assert mask.numpy().sum(axis=1).tolist() == [len(standalone.encode(text)) + 1 for text in lines]
    assert data.decode(features["input_data"][0]) == lines[0]
    assert data.embedding_layer(dim=2).mask_zero == (tokenizer == "wordpiece")
    overridden = build(lines, tokenizer=tokenizer, vocab_file=hub(*model), start_token=standalone.id_to_token(9))
    assert overridden.vocab.start_id == 9


def test_unigram_trains_on_train_split_only(build, tiny_tasks):
    data = build(make_corpus(300), test_text=["ΩΩΩ"], tokenizer="unigram", max_vocab_size=90)
    assert list(data.vocab) == list(tfpipe.text.UnigramTokenizer.train(make_corpus(300), 90).vocab)
    assert data.decode(read_examples_by_row(data)[7]["tokens"]).split() == split_nfc_words(make_corpus(300)[7])


def test_char_tokenizer_round_trip(build, real_data):
    paths = list(real_data.glob("novels/*"))
    assert paths
    for path in paths:
        data = build(path, tokenizer="char", keep_empty=True, shuffle=False)
        ids = [i for example in read_examples(data) for i in [*example["tokens"], 2]]
        assert data.decode(ids, end="\n").rstrip("\n") == path.read_text("utf-8-sig").rstrip("\n")
        assert ("--tokenizer=jieba" in format_summary(build(path))) == ("neko" in path.name)


def test_build_reads_pipe_once(build, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=write_lines, args=(tmp_path / "pipe", make_corpus(50)), daemon=True)
    writer.start()
    assert read_files(build(tmp_path / "pipe")) == read_files(build(make_corpus(50)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "missing.txt"}, "missing.txt: no such file"),
        ({"text": "."}, "is a directory"),
        ({"text": None}, "text= is required"),
        ({"keywords": ["x"]}, "has 2 rows and .* has 1, so row 2"),
        ({"keywords": ["x", "y", "", "z"]}, "has 2 rows and .* has 4"),
        ({"keywords": ["", ""]}, "No keyword"),
        ({"min_count": 5}, "every token would be UNK"),
        ({"min_cont": 5}, "Did you mean min_count"),
        ({"min_count": 0}, "at least 1"),
        ({"splits": "train=0.9,test=0.2"}, "add up to 1.1"),
        ({"splits": "../x=1"}, "splits= takes"),
        ({"splits": "train=.5,test=.5", "test_text": ["c"]}, "Both"),
        ({"prune_vectors": True}, "needs vectors="),
        ({"tokenizer": "wordpiece"}, "needs vocab_file="),
        ({"tokenizer": "regex", "delim_pattern": "("}, "regular expression"),
        ({"split_by": "keywords"}, "needs keywords="),
        ({"split_by": "position"}, "split_by= needs splits="),
        ({"label_field": "x"}, "has no field 'x' .label_field=."),
        ({"classes": "a,b"}, "classes= needs label_field="),
        ({"allow_special": "all"}, "needs a subword model"),
        ({"sample": 1.5}, "a fraction above 0"),
        ({"sample": 1e-9}, "No document of text= is left: sample= drops 2"),
        ({"min_tokens": 2}, "No document of text= is left: min_tokens= drops 2"),
        ({"pretrained": "x", "tokenizer": "whitespace"}, "tokenizer= is taken from pretrained="),
    ],
)
def test_build_invalid_options_raise_and_leave_no_output(build, tmp_path, options, message):
    with pytest.raises(Error, match=message):
        build(**{"text": ["a", "b"], "output_dir": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


def test_manifest_records_unicode_version(build):
    manifest = json.loads(Path(build(["a"]).path, "manifest.json").read_text())
    assert manifest["unicode_version"] == unicodedata.unidata_version


def test_build_with_one_worker_starts_no_threads(build, tiny_tasks, monkeypatch):
    monkeypatch.setattr("tfpipe.text.words.sorting._WORDS_PER_TASK", 50)
    monkeypatch.setattr("tfpipe.core.threads.ThreadPoolExecutor", None)
    assert build(make_corpus(400), workers=1).num_documents() == 400
