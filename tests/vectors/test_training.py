import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from gensim.models import FastText, Word2Vec

import tfpipe
from tests.support import ROOT, read_files, write_lines
from tfpipe.vectors.training import compute_default_epochs

RELEASED = ROOT / "tests/storage/released/0.3.0/trained_vectors"
DOCUMENTS = (ROOT / "examples/data/docs.txt").read_text().splitlines()


def get_unit_vectors(data):
    matrix = data.embeddings[4:]
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def compute_mean_cosine(data):
    vectors = get_unit_vectors(data)[:1000]
    return (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean()


@pytest.mark.parametrize(
    ("token_count", "expected"), [(1, 200), (100_000, 200), (123_000, 163), (10**6, 20), (4 * 10**6, 5), (10**10, 5)]
)
def test_compute_default_epochs(token_count, expected):
    assert compute_default_epochs(token_count) == expected


def test_train_vectors_default_epochs_follow_corpus_size(build):
    default, explicit = (build(DOCUMENTS, train_vectors="word2vec", train_epochs=epochs) for epochs in (None, 200))
    assert np.array_equal(default.embeddings, explicit.embeddings)


def train_with_gensim(model_type, data, path, **parameters):
    """Returns the vectors that gensim alone trains on the text file `path`, for the words of `data`."""
    model = model_type(vector_size=8, min_count=1, seed=0, workers=1, **parameters)
    counts = dict(zip(data.vocab[4:], data.counts()[4:].tolist(), strict=True))
    model.build_vocab_from_freq(counts)
    model.train(corpus_file=str(path), total_words=int(data.counts().sum()), epochs=3)
    return model.wv[data.vocab[4:]]


@pytest.mark.parametrize(
    ("method", "train_options", "model_type", "implied_parameters"),
    [
        ("word2vec", {}, Word2Vec, {}),
        ("cbow", {"hs": 1, "negative": 0, "cbow_mean": False}, Word2Vec, {}),
        ("skipgram", {"window": 10, "negative": 3, "sample": 1e-2, "ns_exponent": -0.5}, Word2Vec, {"sg": 1}),
        ("skipgram", {"alpha": 0.05, "min_alpha": 0.01, "shrink_windows": False}, Word2Vec, {"sg": 1}),
        ("fasttext", {"bucket": 500}, FastText, {}),
        ("fasttext", {"sg": 1, "min_n": 2, "max_n": 4, "bucket": 300}, FastText, {}),
    ],
)
def test_train_vectors_equal_those_of_gensim(build, tmp_path, method, train_options, model_type, implied_parameters):
    path = write_lines(tmp_path / "docs.txt", DOCUMENTS)
    options = {"train_vectors": method, "train_options": train_options, "dim": 8, "train_epochs": 3}
    data = build(path, test_text=DOCUMENTS[:20], max_vocab_size=30, **options)
    assert data.counts()[3] > 0  # Some words are UNK.
    expected = train_with_gensim(model_type, data, path, **train_options, **implied_parameters)
    assert np.array_equal(data.embeddings[4:], expected)


def test_train_vectors_train_whitespace_tokens(build):
    options = {"tokenizer": "char", "train_vectors": "skipgram", "dim": 8, "train_epochs": 2}
    with_whitespace = build(["a a\tb b\tb a"] * 20 + ["ab\t"], train_options="sample=0", **options)
    with_letters = build(["aYaXbYbXbYa"] * 20 + ["abX"], train_options="sample=0", **options)
    assert np.array_equal(with_whitespace.embeddings, with_letters.embeddings)


def test_train_vectors_do_not_depend_on_blocks(build, request):
    options = {"train_vectors": "cbow", "dim": 4, "train_epochs": 1}
    expected = build(DOCUMENTS * 8, **options).embeddings
    request.getfixturevalue("tiny_tasks")
    assert np.array_equal(build(DOCUMENTS * 8, **options).embeddings, expected)


def test_train_vectors_with_remote_output_leave_no_files(build, tmp_path, monkeypatch):
    options = {"train_vectors": "skipgram", "dim": 4, "train_epochs": 1}
    local = build(DOCUMENTS, **options)
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    remote = build(DOCUMENTS, output_dir=f"memory://{tmp_path.name}", **options)
    assert np.array_equal(remote.embeddings, local.embeddings)
    assert not list(Path(tempfile.gettempdir()).iterdir())
    assert {path.name for path in Path(local.path).iterdir()} == {*local.manifest.files, "manifest.json"}


@pytest.mark.parametrize(("lines", "options"), [(["a", "b"], {}), (["a a a"], {}), (["a b", "a c"], {"min_count": 2})])
def test_train_vectors_without_context_raises(build, lines, options):
    with pytest.raises(tfpipe.Error, match="no context to train on"):
        build(lines, train_vectors="cbow", **options)


def test_train_options_in_another_form_are_up_to_date(build, tmp_path):
    options = {"text": write_lines(tmp_path / "docs.txt", DOCUMENTS), "train_vectors": "cbow", "train_epochs": 1}
    data = build(train_options="window=2, sample=1e-5", **options)
    files = read_files(data, include_manifest=True)
    assert data.manifest.settings["train_options"] == "sample=1e-05,window=2"
    same = build(train_options={"sample": 0.00001, "window": 2}, output_dir=data.path, **options)
    assert read_files(same, include_manifest=True) == files
    with pytest.raises(tfpipe.Error, match="holds another build: it has train_options"):
        build(train_options={"window": 3}, output_dir=data.path, **options)


def test_train_vectors_over_released_default_names_train_epochs(tmp_path):
    directory = shutil.copytree(RELEASED, tmp_path / "dataset")
    text = write_lines(tmp_path / "docs.txt", DOCUMENTS[:40])
    with pytest.raises(tfpipe.Error, match="it has train_epochs=5. Pass overwrite=True"):
        tfpipe.build(text=text, train_vectors="word2vec", dim=4, output_dir=directory)


def test_reuse_keeps_released_trained_vectors(build):
    data = build(DOCUMENTS[40:], reuse=RELEASED, train_vectors="word2vec", dim=4)
    assert np.array_equal(data.embeddings, tfpipe.load(RELEASED).embeddings)


def test_train_vectors_on_small_real_corpus_are_usable(build, real_data):
    data = build(real_data / "banking/train.csv", text_field="text", train_vectors="word2vec")
    assert compute_mean_cosine(data) < 0.1
    assert "charge" in dict(data.find_neighbors("fee"))
