import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.support import make_corpus, make_keyword_lines, read_examples_by_row, write_lines
from tfpipe import Error


def test_encode_and_decode(build):
    data = build(["the cat sat", "the END"], keywords=["cat pet", "pet"])
    assert data.encode("the dog END") == [4, 3, 5]
    assert data.decode(np.array([1, 4, 6, 2, 7, 0])) == "the cat"
    assert data.decode(data.encode("the\ncat\n", end="\n"), end="\n") == "the\ncat\n"
    assert data.encode_keywords(["cat"]).tolist() == [0, 1]
    assert data.encode_keywords(["cat", "dog"], ignore_unknown=True).tolist() == [0, 1]
    assert data.num_documents("train") == 2
    assert data.steps_per_epoch("train", batch_size=64) == 1
    assert data.embeddings is None
    assert data.labels is None
    with pytest.raises(Error, match="'dog' is unknown"):
        data.encode_keywords(["dog"])
    with pytest.raises(Error, match="no split 'tarin'; it has train"):
        data.num_documents("tarin")


@pytest.mark.parametrize("method", ["counts", "unknown_words"])
def test_statistics_of_unknown_vocabulary_raise(build, method):
    with pytest.raises(Error, match="space must be one of vocab; got 'typo'"):
        getattr(build(["a"]), method)("typo")


def test_moved_dataset_is_readable(build, tmp_path):
    data = build(make_corpus(20))
    assert str(tmp_path) not in Path(data.path, "manifest.json").read_text()
    assert len(list(tfpipe.input_fn(shutil.move(data.path, tmp_path / "moved [x]"), batch_size=8))) == 3


@pytest.mark.parametrize("name", ["vocab.json", "embeddings.npy", "keywords.json"])
def test_load_file_from_another_build_raises(build, tmp_path, name):
    first = build(["a b"], keywords=["x"], vectors=write_lines(tmp_path / "1", ["a 1", "b 2"]))
    second = build(["a b"], keywords=["y"], vectors=write_lines(tmp_path / "2", ["b 2", "a 1"]))
    shutil.copy(Path(second.path, name), first.path)
    with pytest.raises(Error, match=f"{name} is not the file that this build wrote"):
        tfpipe.load(first.path)
    with pytest.raises(Error, match=name):
        first.read_file(name)


def test_load_invalid_directory_raises(build, tmp_path):
    with pytest.raises(Error, match="no such directory"):
        tfpipe.load(tmp_path / "nothing")
    with pytest.raises(Error, match="no manifest.json"):
        tfpipe.load(tmp_path)
    path = Path(build(["a"]).path, "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    with pytest.raises(Error, match="format version 4"):
        tfpipe.load(path.parent)


def test_load_mutated_manifest_is_unchanged_or_raises(build):
    data = build(make_corpus(5))
    path = Path(data.path, "manifest.json")
    original = path.read_bytes()

    @given(
        st.integers(0, len(original)),
        st.integers(0, 3),
        st.binary(max_size=3) | st.sampled_from([b"1", b" ", b"[" * 9999]),
    )
    def check_mutation(offset, deleted_count, inserted):
        path.write_bytes(original[:offset] + inserted + original[offset + deleted_count :])
        try:
            manifest = tfpipe.load(data.path).manifest
        except Error:
            return
        assert manifest == data.manifest

    check_mutation()


def test_tfds_reads_dataset_with_exact_counts(build):
    import tensorflow_datasets as tfds

    data = build(make_corpus(200), keywords=make_keyword_lines(200), splits="train=0.8,validation=0.2", num_shards=3)
    builder = tfds.builder_from_directory(data.path)
    for split in data.splits:
        assert builder.info.splits[split].num_examples == data.num_documents(split)
        actual = {
            int(row["row"]): (row["tokens"].tolist(), row["keywords"].tolist())
            for row in tfds.as_numpy(builder.as_dataset(split))
        }
        assert actual == {
            row: (example["tokens"], example["keywords"]) for row, example in read_examples_by_row(data, split).items()
        }
    assert len(list(builder.as_dataset("train[5:75]"))) == 70


def test_used_dataset_supports_deepcopy_and_pickle(build, tmp_path):
    vocab = write_lines(tmp_path / "vocab.txt", ["[UNK]", "[SEP]", "a", "##b"])
    data = build(["a ab"], tokenizer="wordpiece", vocab_file=vocab)
    expected = data.encode_batch(["ab a"]).to_list()
    assert copy.deepcopy(data).encode_batch(["ab a"]).to_list() == expected == [[2, 3, 2]]
    assert pickle.dumps(data)
