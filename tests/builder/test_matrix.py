import re
import sys

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.models.fasttext import load_facebook_vectors
from gensim.test.utils import datapath

import tfpipe
from tests.support import UNK, read_examples, read_files, write_lines
from tfpipe import Error
from tfpipe.commands.export import export_embeddings
from tfpipe.summary.text import format_summary

TEXT = ["the cat the café END the cat dog"]


@pytest.fixture
def vectors(tmp_path):
    return write_lines(
        tmp_path / "v.txt", ["zebra 1 1", "cat 2 2", "cafe\u0301 3 3", "END 4 4", "the 5 5", "new york 6 6"]
    )


def test_vectors_keep_file_order_and_rows(build, vectors):
    data = build(TEXT, vectors=vectors)
    assert data.vocab[4:] == ["zebra", "cat", "café", "END", "the", "new york"]
    assert data.embeddings[read_examples(data)[0]["tokens"], 0].tolist() == [5, 2, 5, 3, 4, 5, 2, 0]
    assert "80.00% of 5 words, 87.50% of tokens" in format_summary(data)
    assert data.unknown_words() == [("dog", 1)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prune_vectors": True}, ["cat", "café", "END", "the"]),
        ({"min_count": 2}, ["cat", "the"]),
        ({"max_vocab_size": 5}, ["the"]),
    ],
)
def test_vector_pruning_keeps_words_within_limits(build, vectors, options, words):
    unpruned, data = build(TEXT, vectors=vectors), build(TEXT, vectors=vectors, **options)
    assert data.vocab[4:] == words
    assert np.array_equal(data.embeddings[4:], unpruned.embeddings[unpruned.vocab.encode(words)])


def test_vector_pruning_skips_parsing_but_detects_truncation(build, tmp_path):
    rows = ["the 1 2", "other 3 x", *(f"w{i} 1 2" for i in range(9))]
    assert build(TEXT, vectors=write_lines(tmp_path / "v", rows), prune_vectors=True).vocab[4:] == ["the"]
    with pytest.raises(Error, match="line 12"):
        build(TEXT, vectors=write_lines(tmp_path / "v", [*rows, "cut 1.25"]), prune_vectors=True)


def test_added_rows_are_seeded_and_match_vector_scale(build, tmp_path):
    rows = np.random.default_rng(0).normal(0, 3, (2, 400))
    path = write_lines(
        tmp_path / "v", [f"{word} {' '.join(map(str, row))}" for word, row in zip(["cat", "x"], rows, strict=True)]
    )
    options = {"vectors": path, "add_missing_words": True, "distinct_specials": True, "min_count": 2}
    data = build(TEXT, **options)
    assert data.vocab[4:] == ["cat", "the"]
    assert not data.embeddings[0].any()
    assert data.embeddings[1:].std(axis=1) == pytest.approx([3] * 5, rel=0.2)
    assert len(np.unique(data.embeddings, axis=0)) == 6
    assert read_files(build(TEXT, **options)) == read_files(data) != read_files(build(TEXT, **options, seed=1))


def test_fasttext_missing_words_use_subword_vectors(build):
    data = build(
        ["the governmenting"], vectors=datapath("lee_fasttext.bin"), prune_vectors=True, add_missing_words=True
    )
    assert np.array_equal(data.embeddings[4:], load_facebook_vectors(datapath("lee_fasttext.bin"))[data.vocab[4:]])


@pytest.mark.parametrize(
    ("text", "flag"), [("The Cat the", "--normalize=casefold"), ("cat, the. the", "--tokenizer=script")]
)
def test_summary_names_cause_of_missing_words(build, vectors, text, flag):
    summary = format_summary(build([text], vectors=vectors, prune_vectors=True))
    [note] = [line for line in summary.split("\n") if "note" in line]
    assert flag in note
    assert "note" not in format_summary(build(TEXT, vectors=vectors))


@pytest.mark.parametrize("method", ["skipgram", "word2vec", "fasttext"])
def test_trained_vectors_are_reproducible_and_separate_topics(build, method):
    rng = np.random.default_rng(0)
    topics = [[f"{letter * 3}{i}" for i in range(30)] for letter in "xy"]
    lines = [" ".join(rng.choice(topics[i % 2], 12)) for i in range(1500)]
    options = {"test_text": ["unseen"], "train_vectors": method, "dim": 8, "train_epochs": 5}
    data = build(lines, **options)
    assert read_files(build(lines, **options, workers=1)) == read_files(data)
    assert data.embeddings.shape == (64, 8)
    assert not data.embeddings[:4].any()
    assert data.encode("unseen") == [UNK]
    x, y = (data.embeddings[data.vocab.encode(topic)] for topic in topics)
    assert (x @ x.T).min() > (x @ y.T).max()


def test_build_embeddings_from_file_and_keyed_vectors(tmp_path, vectors):
    from_file = tfpipe.build_embeddings(vectors=vectors, output_dir=tmp_path / "a")
    assert len(from_file.vocab) == 10
    assert from_file.splits == []
    assert from_file.embedding_layer().get_weights()[0].tolist() == from_file.embeddings.tolist()
    keyed_vectors = KeyedVectors(2)
    keyed_vectors.add_vectors(["dog", "cat", "emu"], np.arange(6).reshape(3, 2))
    pruned = tfpipe.build_embeddings(
        vectors=keyed_vectors, text=write_lines(tmp_path / "t", TEXT), min_count=2, output_dir=tmp_path / "b"
    )
    assert pruned.vocab[4:] == ["cat"]
    assert pruned.embeddings[4:].tolist() == [[2, 3]]


def test_export_embeddings_round_trip(tmp_path):
    data = tfpipe.build_embeddings(vectors=datapath("euclidean_vectors.bin"), output_dir=tmp_path / "data")
    for name in ("word2vec", "word2vec_binary"):
        loaded = KeyedVectors.load_word2vec_format(export_embeddings(data, name, tmp_path)[0], binary="binary" in name)
        assert loaded.index_to_key == data.vocab[4:]
        assert loaded.vectors.tobytes() == data.embeddings[4:].tobytes()
    values, labels, _ = export_embeddings(data, "projector", tmp_path)
    assert np.array_equal(np.loadtxt(values, np.float32, delimiter="\t"), data.embeddings[4:])
    assert (tmp_path / labels).read_text().split("\n")[:-1] == data.vocab[4:]
    with pytest.raises(Error, match="--overwrite"):
        export_embeddings(data, "projector", tmp_path)


def test_export_escapes_spaces_in_words(build, vectors, tmp_path):
    loaded = KeyedVectors.load_word2vec_format(export_embeddings(build(TEXT, vectors=vectors), "word2vec", tmp_path)[0])
    assert loaded[r"new\x20york"].tolist() == [6, 6]


@pytest.mark.parametrize("options", [{"train_vectors": "word2vec"}, {"vectors": datapath("lee_fasttext.bin")}])
def test_missing_gensim_error_has_install_hint(build, monkeypatch, options):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    with pytest.raises(tfpipe.Error, match=f"needs gensim.*{re.escape(sys.executable)} -m tfpipe install_gensim$"):
        build(["a b"], **options)
