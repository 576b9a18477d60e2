"""BPE, WordPiece and Unigram models that a build trains. The sample data is model-written."""

import os
import subprocess
import sys
import warnings
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.support import make_corpus, texts, write_lines
from tfpipe import Error
from tfpipe.text.huggingface.native import NativePipeline
from tfpipe.text.training.merges import learn_pieces

CORPUS = make_corpus(300)
SIZES = {"bpe": 400, "wordpiece": 200}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    options = {
        "text": write_lines(root / "text.txt", CORPUS),
        "test_text": write_lines(root / "test.txt", ["ΩΩΩ"] * 99),
    }
    return {
        name: tfpipe.build(**options, tokenizer=name, max_vocab_size=size, mask_token="<mask>", output_dir=root / name)
        for name, size in SIZES.items()
    }


@pytest.mark.parametrize("name", SIZES)
def test_trained_model_has_size_and_special_ids(datasets, name):
    dataset = datasets[name]
    assert len(dataset.vocab) == SIZES[name]
    assert list(dataset.vocab.special_token_ids.values()) == [0, 1, 2, 3, SIZES[name] - 1]
    assert isinstance(dataset.encoder.tokenizer.pipeline, NativePipeline)


def test_training_ignores_held_out_text(datasets):
    assert len(datasets["bpe"].encode("ΩΩΩ")) == len("ΩΩΩ".encode())
    assert datasets["wordpiece"].encode("ΩΩΩ") == [3]


def test_wordpiece_covers_train(datasets):
    assert not datasets["wordpiece"].get_split("train").counters["unknown_tokens"]


@given(texts | st.sampled_from(["<s>a</s><unk><mask>", "\tif x:\r\n    y  \n"]))
def test_bpe_is_lossless(datasets, text):
    ids = datasets["bpe"].encode(text)
    assert datasets["bpe"].decode(ids) == text
    assert set(ids).isdisjoint(datasets["bpe"].encoder.tokenizer.special_ids)


def test_learn_pieces_merges_most_frequent_pair():
    counts = {"lower": 2, "lowest": 7, "newest": 19, "wider": 41, "new": 97}
    words, expected = {tuple(word): count for word, count in counts.items()}, []
    pieces = learn_pieces(list(counts), list(counts.values()), 8)
    for piece in pieces:
        pair_counts = Counter()
        for word, count in words.items():
            pair_counts.update({left + right: count for left, right in pairwise(word)})
        expected.append(pair_counts[piece] == max(pair_counts.values()))
        pattern = next(f" {a} {b} " for word in words for a, b in pairwise(word) if a + b == piece)
        words = {tuple(f" {' '.join(w)} ".replace(pattern, f" {piece} ").split()): n for w, n in words.items()}
    assert expected == [True] * 8


@pytest.mark.beside
@pytest.mark.parametrize("name", SIZES)
def test_token_count_is_close_to_that_of_tokenizers_trainer(datasets, name):
    import tokenizers

    oracle = tokenizers.ByteLevelBPETokenizer() if name == "bpe" else tokenizers.BertWordPieceTokenizer(lowercase=False)
    oracle.train_from_iterator(CORPUS, SIZES[name], min_frequency=0, special_tokens=["[UNK]", *"αβγδ"])
    expected = sum(len(row.ids) for row in oracle.encode_batch(CORPUS, add_special_tokens=False))
    assert datasets[name].get_split("train").token_count == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("name", SIZES)
def test_model_is_independent_of_tasks_and_order(datasets, build, tiny_tasks, name):
    dataset = build(CORPUS[::-1], tokenizer=name, max_vocab_size=SIZES[name], mask_token="<mask>", workers=3)
    assert dataset.encoder.to_config() == datasets[name].encoder.to_config()


@pytest.mark.process
def test_model_is_equal_in_another_process(datasets, tmp_path):
    script = f"""
import sys, tfpipe
for name, size in {SIZES}.items():
    options = dict(tokenizer=name, max_vocab_size=size, mask_token="<mask>")
    tfpipe.build(text=sys.argv[1], output_dir=sys.argv[2] + name, **options)
"""
    command = [sys.executable, "-c", script, write_lines(tmp_path / "text.txt", CORPUS), f"{tmp_path}/"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "12345"})
    for name, dataset in datasets.items():
        assert tfpipe.load(tmp_path / name).encoder.to_config() == dataset.encoder.to_config()


@pytest.mark.parametrize(
    ("options", "kept_count"),
    [
        ({"tokenizer": "bpe"}, 3),
        ({"tokenizer": "wordpiece"}, 2),
        ({"tokenizer": "wordpiece", "lower_case": True}, 1),
    ],
)
def test_dedupe_before_training_follows_model(build, options, kept_count):
    lines = ["é a", "é  a", "e\u0301 a", "é a"]
    dataset = build(lines, dedupe=True, max_vocab_size=300, **options)
    assert dataset.num_documents() == kept_count
    assert len(set(map(tuple, dataset.encode_batch(lines).to_list()))) == kept_count


def test_bpe_joins_prompt_and_target_as_its_reuse_does(build):
    options = {"text": pa.table({"q": ["Answer: "] * 3, "a": ["Oslo"] * 3}), "text_field": "q", "target_field": "a"}
    dataset = build(**options, tokenizer="bpe", max_vocab_size=300)
    assert dataset.schema == build(**options, reuse=dataset.path).schema


@pytest.mark.parametrize("name", SIZES)
@pytest.mark.parametrize("line", ["a", "ab" * 3000 + " ab"])
def test_small_corpus_gives_smaller_vocabulary(build, name, line):
    assert len(build([line], tokenizer=name, max_vocab_size=1 << 40).vocab) < 300


def test_bpe_reads_vocab_file(datasets, build, tmp_path):
    for name, dataset in datasets.items():
        (tmp_path / name).write_text(dataset.encoder.tokenizer.to_config()["tokenizer_json"])
    assert build(["w1"], tokenizer="bpe", vocab_file=tmp_path / "bpe").encode("w1") == datasets["bpe"].encode("w1")
    with pytest.raises(Error, match="WordPiece model, not BPE"):
        build(["w1"], tokenizer="bpe", vocab_file=tmp_path / "wordpiece")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "bpe"}, "or max_vocab_size= to train"),
        ({"tokenizer": "bpe", "max_vocab_size": 259}, "at least 260, for 4 special tokens and 256 bytes"),
        ({"tokenizer": "wordpiece", "max_vocab_size": 6}, "at least 7,"),
        ({"tokenizer": "bpe", "max_vocab_size": 300, "mask_token": "ab"}, "already a piece"),
    ],
)
def test_invalid_training_options_raise(build, options, message):
    with pytest.raises(Error, match=message):
        build(["ab"], **options)


@pytest.mark.parametrize(
    ("tokenizer", "documents", "note"),
    [
        ("unigram", ["a\nb", "\ta", "  b", "a b"], "indentation of 3 documents"),
        ("unigram", ["a b\n", " a"], None),
        ("bpe", ["a\nb", "\ta"], None),
    ],
)
def test_collapsed_whitespace_note(build, tokenizer, documents, note):
    with warnings.catch_warnings(action="ignore"):
        size = 7 if tokenizer == "unigram" else 300
        summary = build(pa.table({"t": documents}), text_field="t", tokenizer=tokenizer, max_vocab_size=size).summary()
    assert note in summary if note else "collapses" not in summary
