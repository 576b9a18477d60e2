"""Which documents are duplicates. The sample data is model-written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import WHITE_SPACE, read_examples_by_row, write_lines
from tfpipe.core.strings import Strings
from tfpipe.text import (
    RegexTokenizer,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
    WordPieceTokenizer,
)
from tfpipe.transforms.digests import compute_document_digests
from tfpipe.transforms.equivalence import get_equivalence

TEXTS = ["now here", "nowhere", "now  here", " now\there", "1 23", "12 3", "now here"]
TOKENIZERS = [
    WhitespaceTokenizer(),
    UnicodeCharTokenizer(),
    UnicodeScriptTokenizer(),
    UnicodeScriptTokenizer(keep_whitespace=True),
    RegexTokenizer(" "),
    RegexTokenizer(r"\s+", r"\n\n\n"),
    WordPieceTokenizer(["[UNK]", "a", "##a", "."]),
]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 4, 5]),
        ({"tokenizer": "script"}, [0, 1, 4, 5]),
        ({"tokenizer": "unigram", "max_vocab_size": 16}, [0, 1, 4, 5]),
        ({"tokenizer": "regex", "delim_pattern": " "}, [0, 1, 3, 4, 5]),
        ({"tokenizer": "char"}, [0, 1, 2, 3, 4, 5]),
        ({"tokenizer": "script", "keep_whitespace": True}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_dedupe_whitespace(build, options, expected):
    assert sorted(read_examples_by_row(build(TEXTS, dedupe=True, **options))) == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [("openai-community/gpt2", [0, 1, 2, 3, 4, 5, 7, 8]), ("google-bert/bert-base-uncased", [0, 1, 4, 5, 7])],
)
def test_dedupe_pretrained_tokenizer(build, hub, model, expected):
    options = {"tokenizer": "huggingface", "vocab_file": hub(model, "tokenizer.json")}
    assert sorted(read_examples_by_row(build([*TEXTS, "café", "cafe\u0301"], dedupe=True, **options))) == expected


@given(st.lists(st.text(WHITE_SPACE, max_size=3), min_size=8, max_size=8), st.sampled_from(TOKENIZERS))
def test_digests_equal_only_for_equal_tokens(runs, tokenizer):
    texts = [
        "a a.",
        "aa.",
        *(template.format(run) for run in runs for template in ("a{}a.", "{}a a.", "a a{}.", "a a.{}")),
    ]
    digests = compute_document_digests([Strings.from_texts(texts)], get_equivalence(tokenizer).separators).to_bytes()
    tokens_by_digest = {}
    for text, digest in zip(texts, digests, strict=True):
        assert tokens_by_digest.setdefault(digest, tokenizer.tokenize(text)) == tokenizer.tokenize(text)


@pytest.mark.parametrize(("tokenizer", "expected"), [("whitespace", 1), ("char", 0)])
def test_overlap_uses_same_equality(build, tokenizer, expected):
    data = build(["now here"], test_text=["nowhere", "now  here"], tokenizer=tokenizer)
    assert data.get_split("test").counters["in_train"] == expected


def test_dedupe_keeps_word_boundaries(build):
    table = {"w": [["New York", "City"], ["New", "York City"], ["New", "York City"]], "t": [["B", "I"]] * 3}
    assert sorted(read_examples_by_row(build(table, text_field="w", tags_field="t", dedupe=True))) == [0, 1]


def test_dedupe_keeps_chat_roles(build, tmp_path):
    chats = [
        [{"role": role, "content": "a"}, {"role": "assistant", "content": "a"}] for role in ("user", "system", "user")
    ]
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} [SEP] {% endfor %}"
    options = {
        "chat_template": write_lines(
            tmp_path / "t.jinja", [template + "{% if add_generation_prompt %}assistant {% endif %}"]
        ),
        "vocab_file": write_lines(tmp_path / "v.txt", ["[PAD]", "[UNK]", "[SEP]", "a", "user", "system", "assistant"]),
    }
    data = build({"m": chats}, messages_field="m", tokenizer="wordpiece", dedupe=True, **options)
    assert sorted(read_examples_by_row(data)) == [0, 1]


@pytest.mark.parametrize(
    ("options", "first", "equal", "different"),
    [
        ({"label_field": "y"}, "1", "1.0", "0"),
        ({"label_field": "y", "classes": "pos,neg"}, "pos", "POS", "neg"),
        ({"value_field": "y"}, "0", "-0.0", "0.5"),
        ({"tags_field": "y"}, "B O", "B  O", "O B"),
        ({"keywords_field": "y"}, "x y", "y x y", "x"),
    ],
)
def test_dedupe_counts_conflicting_labels(build, options, first, equal, different):
    data = build({"t": ["a b"] * 3, "y": [first, equal, different]}, text_field="t", dedupe=True, **options)
    assert data.dropped_rows()["detail"].to_pylist() == [None, "labels differ"]
    assert data.dropped_rows()["kept_row"].to_pylist() == [0, 0]
    assert "left out 2 documents, of which 1 had other labels" in data.summary()


def test_dedupe_unlabeled_held_out_copy_is_no_conflict(build):
    table = {"t": ["a", "b"], "y": ["x", "x"]}
    data = build(table, test_text={"t": ["c", "d", "b"]}, text_field="t", label_field="y", dedupe=True)
    assert data.dropped_rows().to_pylist() == [
        {"source": "text", "row": 1, "reason": "dedupe", "detail": "kept_row is in test", "kept_row": 2}
    ]
