from itertools import product
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors

import tfpipe
from tfpipe.commands.export import export_embeddings

FRAGMENTS = ["", " ", "\\", "x20", "x5c", "x00", "\0", "\n", "\xa0", "xa0", "'", "\ufeff", "ufeff"]


def build_dataset(words, directory):
    keyed_vectors = KeyedVectors(1)
    keyed_vectors.add_vectors(words, np.arange(len(words))[:, None])
    return tfpipe.build_embeddings(vectors=keyed_vectors, normalize="none", output_dir=directory / "data")


def export_words(data, format, directory):
    paths = export_embeddings(data, format, directory)
    if format == "projector":
        return Path(paths[1]).read_text("utf-8").split("\n")[:-1]
    return KeyedVectors.load_word2vec_format(paths[0], binary="binary" in format).index_to_key


@pytest.mark.parametrize("format", ["word2vec", "word2vec_binary", "projector"])
def test_export_escapes_words_without_collisions(tmp_path, format):
    expected_escapes = {"a b": r"a\x20b", r"a\x20b": r"a\x5cx20b", r"\o/": r"\o/", r"\xe4": r"\xe4"}
    words = [*expected_escapes, *sorted({"".join(fragments) for fragments in product(FRAGMENTS, repeat=3)})]
    exported_words = export_words(build_dataset(words, tmp_path), format, tmp_path)
    assert exported_words[: len(expected_escapes)] == list(expected_escapes.values())
    assert len(set(exported_words) - {None}) == len(words)
    assert format != "projector" or all(label.replace("\ufeff", "").strip() for label in exported_words)


def test_export_over_dataset_file_raises(tmp_path):
    data = build_dataset(["a"], tmp_path)
    (tmp_path / "vectors.txt").symlink_to("data/vocab.json")
    with pytest.raises(tfpipe.Error, match="vocab.json, which is an input"):
        export_embeddings(data, "word2vec", tmp_path, overwrite=True)
