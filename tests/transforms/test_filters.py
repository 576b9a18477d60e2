"""Deduplication, split overlap, sampling and length limits, compared with plain-Python oracles."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.support import (
    WHITE_SPACE,
    make_corpus,
    read_examples_by_row,
    sort_by_frequency,
    split_nfc_words,
    split_words,
    texts,
    write_lines,
)
from tfpipe.core.strings import Strings
from tfpipe.summary.text import format_summary
from tfpipe.transforms.digests import compute_document_digests


def get_dedupe_key(*texts):
    return tuple(" ".join(split_nfc_words(text)) for text in texts)


def make_duplicated_lines(count, seed):
    rng, pool = random.Random(seed), make_corpus(150, max_words=4)
    return [rng.choice(pool).replace(" ", rng.choice([" ", "  ", "\u3000"])) for _ in range(count)]


@given(st.lists(st.tuples(texts, texts), max_size=12))
def test_digests_equal_exactly_for_equal_texts(pairs):
    pairs += [("ab", "c"), ("a", "bc"), ("a b", "\xa0c"), (" a\u3000\tb ", "c"), ("a\0", ""), ("a", ""), ("", "a")]
    digests = compute_document_digests([Strings.from_texts(column) for column in zip(*pairs, strict=True)], WHITE_SPACE)
    collapsed = [tuple(" ".join(split_words(text)) for text in pair) for pair in pairs]
    digest_bytes = [digests.get_bytes(i) for i in range(len(pairs))]
    assert list(map(digest_bytes.index, digest_bytes)) == list(map(collapsed.index, collapsed))


def test_dedupe_keeps_first_copy_not_in_held_out_split(build, tiny_tasks):
    lines, test = make_duplicated_lines(900, 0), make_duplicated_lines(40, 1)
    data = build(lines, test_text=test, dedupe=True)
    keys, held_out = list(map(get_dedupe_key, lines)), set(map(get_dedupe_key, test))
    kept = [row for row in range(900) if keys.index(keys[row]) == row and keys[row] not in held_out]
    assert sorted(read_examples_by_row(data)) == kept
    assert data.num_documents("test") == 40
    assert data.vocab[4:] == sort_by_frequency(word for row in kept for word in split_nfc_words(lines[row]))
    assert data.manifest.drop_counts == {"dedupe": 900 - len(kept)}
    assert data.get_split("test").counters["in_train"] == 0
    split_data = build(lines, dedupe=True, splits="train=.5,test=.5", split_by="position")
    first_rows = [row for row in range(900) if keys.index(keys[row]) == row]
    assert sorted(read_examples_by_row(split_data)) == first_rows[: split_data.num_documents()]
    assert abs(split_data.num_documents() - split_data.num_documents("test")) <= 1


def test_dedupe_compares_texts_present_in_both_splits(build):
    options = {"text": ["a", "a", "a", "b", "c"], "target": ["x", "y", "x", "x", "x"], "dedupe": True}
    assert sorted(read_examples_by_row(build(**options, test_text=["b", "c"], test_target=["x", "y"]))) == [0, 1, 4]
    assert sorted(read_examples_by_row(build(**options, test_text=["b", "c"]))) == [0, 1]


@pytest.mark.parametrize("options", [{}, {"splits": "train=.6,dev=.4", "split_by": "position"}, {"max_tokens": 2}])
def test_overlap_counts_documents_also_in_train(build, tiny_tasks, options):
    lines, test = make_duplicated_lines(300, 0), make_duplicated_lines(200, 1)
    data = build(lines, test_text=test, **options)
    train = {get_dedupe_key(lines[row]) for row in read_examples_by_row(data)}
    for split in data.splits[1:]:
        overlap_count = sum(
            get_dedupe_key((test if split == "test" else lines)[row]) in train
            for row in read_examples_by_row(data, split)
        )
        assert 0 < data.get_split(split).counters["in_train"] == overlap_count < data.num_documents(split)
    assert "also in train" in format_summary(data)


def test_samples_are_nested_and_unbiased_across_splits(build):
    lines, options = make_corpus(4000), {"splits": "train=.5,test=.5"}
    small, large, unsampled = (build(lines, sample=fraction, **options) for fraction in (0.1, 0.3, 1))
    for split in unsampled.splits:
        assert (
            read_examples_by_row(small, split).keys()
            < read_examples_by_row(large, split).keys()
            < read_examples_by_row(unsampled, split).keys()
        )
        assert 160 < small.num_documents(split) < 240
    assert small.manifest.drop_counts == {"sample": 4000 - sum(map(small.num_documents, small.splits))}


def test_length_limits_apply_to_total_tokens_in_train(build, tiny_tasks):
    lines, targets = make_corpus(300), make_corpus(300, 1)
    data = build(lines, target=targets, test_text=["a", "b " * 50], test_target=["x", "y"], min_tokens=5, max_tokens=15)
    words = [split_nfc_words(f"{line} {target}") for line, target in zip(lines, targets, strict=True)]
    kept = [row for row in range(300) if 5 <= len(words[row]) <= 15]
    assert sorted(read_examples_by_row(data)) == kept
    assert data.num_documents("test") == 2
    assert data.vocab[4:] == sort_by_frequency(word for row in kept for word in words[row])
    assert sum(data.manifest.drop_counts.values()) == 300 - len(kept)


def test_sample_keeps_classes_missing_from_train(tmp_path):
    train, test = ({"t": [f"{split} {i}" for i in range(60)], "y": [f"c{i}" for i in range(60)]} for split in "ab")
    data = tfpipe.build(text=train, test_text=test, text_field="t", label_field="y", sample=0.3, output_dir=tmp_path)
    assert len(data.labels) > data.num_documents("train")
    assert data.labels.decode(data.column("label", "test")) == [f"c{row}" for row in data.column("row", "test")]


def test_dedupe_subword_compares_in_nfc(build, tmp_path):
    pieces = write_lines(tmp_path / "v", ["[PAD]", "[CLS]", "[SEP]", "[UNK]"])
    data = build(["café", "tea"], test_text=["cafe\u0301"], tokenizer="wordpiece", vocab_file=pieces, dedupe=True)
    assert list(read_examples_by_row(data)) == [1]
