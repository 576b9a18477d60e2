import json
import sys

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath

import tfpipe
from tests.support import write_lines
from tfpipe.cli.commands import COMMANDS
from tfpipe.text import Vocabulary, WhitespaceTokenizer
from tfpipe.text.encoder import Encoder
from tfpipe.vectors.neighbors import VectorIndex

GLOVE = datapath("test_glove.txt")
TRAINING_OPTIONS = {"train_vectors": "skipgram", "dim": 8, "train_epochs": 2, "distinct_specials": True}


@pytest.fixture(scope="module")
def glove(tmp_path_factory):
    options = {"distinct_specials": True, "mask_token": "[MASK]", "normalize": "casefold"}
    return tfpipe.build_embeddings(vectors=GLOVE, output_dir=tmp_path_factory.mktemp("glove"), **options)


@pytest.fixture(scope="module")
def oracle():
    return KeyedVectors.load_word2vec_format(GLOVE, no_header=True)


@pytest.fixture
def small(tmp_path):
    rows = ["a 1 0", "zero 0 0", "END 2 0", "new york 0 1", "b 3 0", "\x1b[2J -1 0"]
    return tfpipe.build_embeddings(vectors=write_lines(tmp_path / "v.txt", rows), output_dir=tmp_path / "small")


def assert_same_neighbors(actual, expected):
    assert [word for word, _ in actual] == [word for word, _ in expected]
    assert [cosine for _, cosine in actual] == pytest.approx([cosine for _, cosine in expected], abs=1e-5)


@pytest.mark.parametrize("count", [1, 10, 1000])
def test_find_neighbors_matches_gensim(glove, oracle, count):
    for word in oracle.index_to_key[::7]:
        assert_same_neighbors(glove.find_neighbors(word, count), oracle.most_similar(word, topn=count))


def test_find_neighbors_normalizes_word_without_gensim(glove, oracle, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    assert_same_neighbors(glove.find_neighbors(" He "), oracle.most_similar("he"))


def test_find_neighbors_of_several_tokens_uses_their_mean(glove, oracle):
    expected = [pair for pair in oracle.most_similar([oracle["he"] + oracle["said"]]) if pair[0] not in ("he", "said")]
    assert_same_neighbors(glove.find_neighbors("he said", 8), expected[:8])


def test_find_neighbors_omits_zero_rows_and_orders_ties_by_id(small):
    assert small.find_neighbors("a") == [("END", 1), ("b", 1), ("new york", 0), ("\x1b[2J", -1)]
    assert small.find_neighbors("new york", 2) == [("a", 0), ("END", 0)]
    assert small.find_neighbors("END", 1) == [("a", 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cat"], "'cat' has no vector: it is not in the vocabulary"),
        (["a cat"], "a part of it is not in the vocabulary"),
        (["PAD"], "'PAD' is a special token"),
        (["zero"], "the row of 'zero' is all zeros"),
        ([" "], "it has no tokens"),
        ([4], "str"),
        (["a", 0], "count must be an integer of at least 1"),
    ],
)
def test_find_neighbors_invalid_arguments_raise(small, arguments, message):
    with pytest.raises(tfpipe.Error, match=message):
        small.find_neighbors(*arguments)


def test_dataset_without_matrix_raises(build):
    data = build(["a b"])
    for call in (lambda: data.find_neighbors("a"), data.to_keyed_vectors):
        with pytest.raises(tfpipe.Error, match="has no embedding matrix"):
            call()


@pytest.mark.parametrize(
    ("special_ids", "expected"), [({}, "abcde"), ({"unk_id": 4}, "abcd"), ({"pad_id": 2, "unk_id": 1}, "ade")]
)
def test_vector_index_omits_special_tokens_at_any_id(special_ids, expected):
    matrix = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    index = VectorIndex(Vocabulary(list("abcde"), **special_ids), matrix, Encoder([], WhitespaceTokenizer()))
    vectors = index.to_keyed_vectors(np.arange(5))
    assert vectors.index_to_key == list(expected)
    assert_same_neighbors(index.find_neighbors([0], 10), vectors.most_similar("a"))


def test_find_neighbors_in_wordpiece_matrix(build, tmp_path):
    pieces = ["cat", "##s", "[SEP]", "dog", "[UNK]", "unused", "[CLS]", "run", "[PAD]"]
    vocab_file = write_lines(tmp_path / "vocab.txt", pieces)
    data = build(["cats run", "dogs run ?"] * 9, tokenizer="wordpiece", vocab_file=vocab_file, **TRAINING_OPTIONS)
    vectors = data.to_keyed_vectors()
    assert vectors.index_to_key == ["cat", "##s", "dog", "run"]
    assert_same_neighbors(data.find_neighbors("##s"), vectors.most_similar("##s"))
    assert dict(data.find_neighbors("cats")).keys() == {"dog", "run"}


def test_find_neighbors_prefers_whole_word_to_suffix_piece(build, tmp_path):
    pieces = ["<unk>", "</s>", "▁a", "a", "▁b", "▁c"]
    entries = [{"id": index, "token": piece, "prob": 0.2} for index, piece in enumerate(pieces)]
    normalizer = {"add_dummy_prefix": True, "remove_extra_whitespaces": True, "rules": ""}
    model = {
        "type": "Unigram",
        "unk_id": 0,
        "end_id": 1,
        "special_ids": [0, 1],
        "vocab": entries,
        "normalizer": normalizer,
    }
    vocab_file = write_lines(tmp_path / "unigram.json", [json.dumps(model)])
    data = build(["a ba c", "ca a b"] * 9, tokenizer="unigram", vocab_file=vocab_file, **TRAINING_OPTIONS)
    vectors = data.to_keyed_vectors()
    assert "a" in vectors
    assert_same_neighbors(data.find_neighbors("a"), vectors.most_similar("▁a"))


def test_to_keyed_vectors_equals_source_file(glove, oracle):
    vectors = glove.to_keyed_vectors()
    assert vectors.index_to_key == oracle.index_to_key
    assert np.array_equal(vectors.vectors, oracle.vectors)
    assert not np.shares_memory(vectors.vectors, glove.embeddings)


def test_to_keyed_vectors_supports_counts_and_saving(build, tmp_path):
    vectors = build(["a b a", "c a"], **TRAINING_OPTIONS).to_keyed_vectors()
    assert vectors.get_vecattr("a", "count") == 3
    vectors.save_word2vec_format(tmp_path / "v.bin", binary=True)
    assert tfpipe.read_vectors(tmp_path / "v.bin")[0][4:] == ["a", "b", "c"]


def test_inspect_neighbors_prints_escaped_table(small):
    assert COMMANDS["inspect"].run(small.path, neighbors="a").split("\n") == [
        "word        cosine",
        "END          1.000",
        "b            1.000",
        "'new york'   0.000",
        r"\x1b[2J     -1.000",
    ]


@pytest.mark.parametrize(("flags", "count"), [({}, 10), ({"samples": 3}, 3)])
def test_inspect_neighbors_prints_json(glove, oracle, flags, count):
    rows = json.loads(COMMANDS["inspect"].run(glove.path, neighbors="he", json=True, **flags))
    assert_same_neighbors([(row["word"], row["cosine"]) for row in rows], oracle.most_similar("he", topn=count))


@pytest.mark.parametrize("flags", [{"batch": True}, {"format": "csv"}, {"split": "train"}, {"samples": 0}])
def test_inspect_neighbors_rejects_other_flags(glove, flags):
    with pytest.raises(tfpipe.Error, match=f"--{next(iter(flags))} "):
        COMMANDS["inspect"].run(glove.path, neighbors="he", **flags)
