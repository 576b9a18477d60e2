import numpy as np
import pytest

import tfpipe
from tests.support import make_corpus, read_examples, sort_by_frequency, split_nfc_words, write_lines
from tfpipe.vectors.alignment import align_vectors

pytestmark = pytest.mark.filterwarnings("ignore::tfpipe.DataWarning")

NEW_TEXTS = ["the fox fox END", "the owl [MASK] fox owl"]


@pytest.fixture
def old(build, tmp_path):
    vectors = write_lines(tmp_path / "old.txt", ["the 1 2", "cat 3 4", "sat 5 6"])
    return build(["the cat sat", "the cat"], keywords=["k1", "k2"], vectors=vectors, mask_token="[MASK]")


def test_extension_appends_after_old_ids(build, old):
    new = build(NEW_TEXTS, keywords=["k3 k1", "k3"], reuse=old.path, extend_vocab=True, shuffle=False)
    assert list(new.vocab) == [*old.vocab, "fox", "owl", "END", "[MASK]"]
    assert new.vocab.special_token_ids == old.vocab.special_token_ids
    assert list(new.keywords) == ["k1", "k2", "k3"]
    assert [example["tokens"] for example in read_examples(new)] == [[4, 8, 8, 10], [4, 9, 11, 8, 9]]
    assert new.encode_batch(NEW_TEXTS).to_list() == [[4, 8, 8, 10], [4, 9, 11, 8, 9]]
    assert new.counts().tolist() == [0, 0, 0, 0, 4, 2, 1, 0, 3, 2, 1, 1]
    assert np.array_equal(new.embeddings[:8], old.embeddings)
    assert len(np.unique(new.embeddings[8:], axis=0)) == 4
    assert "4 after the 8 reused ids: 'fox', 'owl'" in new.summary()
    assert "new words" not in build(["fox"], reuse=new.path).summary()


@pytest.mark.parametrize(
    ("limits", "expected"),
    [({"min_count": 2}, ["fox", "owl"]), ({"min_count": 99}, []), ({"max_vocab_size": 9}, ["fox"])],
)
def test_limits_select_only_new_words(build, old, limits, expected):
    new = build(NEW_TEXTS, reuse=old.path, extend_vocab=True, **limits)
    assert list(new.vocab) == [*old.vocab, *expected]
    assert np.array_equal(new.embeddings[:8], old.embeddings)
    assert len(new.embeddings) == len(new.vocab)


def test_keyword_min_count_selects_new_keywords(build, old):
    new = build(NEW_TEXTS, keywords=["k3 k4", "k3"], reuse=old.path, extend_vocab=True, keyword_min_count=2)
    assert list(new.keywords) == ["k1", "k2", "k3"]


def test_repeated_extension_matches_reference(build, tiny_tasks):
    data = build(make_corpus(30), min_count=3)
    for seed in (1, 2):
        texts, words = make_corpus(150, seed), list(data.vocab)[4:]
        data = build(texts, validation_text=["held out held out"], reuse=data.path, extend_vocab=True, min_count=2)
        ranked = sort_by_frequency([word for text in texts for word in split_nfc_words(text)], 2)
        assert list(data.vocab)[4:] == words + [word for word in ranked if word not in words]


def test_word_list_is_extended(build):
    old = build(["a"], vocab=["", "[UNK]", "a"])
    assert list(build(["b [UNK] a"], reuse=old.path, extend_vocab=True).vocab) == ["", "[UNK]", "a", "b"]


def test_vectors_fill_only_new_rows(build, old, tmp_path):
    vectors = write_lines(tmp_path / "new.txt", ["owl 7 8", "the 0 0", "unseen 1 1"])
    new = build(NEW_TEXTS, reuse=old.path, extend_vocab=True, vectors=vectors, min_count=2)
    assert np.array_equal(new.embeddings[:8], old.embeddings)
    assert new.embeddings[8].any()
    assert new.embeddings[9:].tolist() == [[7, 8]]
    with pytest.raises(tfpipe.Error, match="has 3 values for a word, but the matrix in reuse= has 2"):
        build(NEW_TEXTS, reuse=old.path, extend_vocab=True, vectors=write_lines(vectors, ["owl 1 2 3"]))


def test_trained_rows_are_near_old_words_of_their_topic(build):
    def make_texts(first_index, seed):
        rng = np.random.default_rng(seed)
        return [
            " ".join(f"{topic}{i}" for i in rng.integers(first_index, first_index + 6, 8)) for topic in "abcd" * 150
        ]

    options = {"train_vectors": "word2vec", "train_epochs": 30}
    old = build(make_texts(0, 0), dim=8, **options)
    new = build(make_texts(1, 1), reuse=old.path, extend_vocab=True, seed=5, **options)
    assert np.array_equal(new.embeddings[: len(old.vocab)], old.embeddings)
    for topic in "abcd":
        distances = np.linalg.norm(old.embeddings - new.embeddings[new.vocab.token_to_id(f"{topic}6")], axis=1)
        assert old.vocab[distances.argmin()][0] == topic


def test_align_vectors_recovers_similarity_transform():
    rng = np.random.default_rng(0)
    source, rotation = rng.normal(size=(20, 4)), np.linalg.qr(rng.normal(size=(4, 4)))[0]
    target = 3 * source @ rotation + 1
    np.testing.assert_allclose(align_vectors(source[15:], source[:15], target[:15], rng.random(15)), target[15:], 1e-4)


def test_old_and_extended_datasets_mix(build, old):
    new = build(["fox"], keywords=["k3"], reuse=old.path, extend_vocab=True)
    batches = tfpipe.input_fn([old, new], batch_size=8, features=["input_data", "key_words", "source"], shuffle=False)
    [(features, _, _)] = batches.as_numpy_iterator()
    assert features["input_data"][features["source"] == 1].tolist() == [[1, 8, 0, 0]]
    assert features["key_words"][features["source"] == 1].tolist() == [[0, 0, 1]]
    assert tfpipe.input_fn([old, new], batch_size=8, target="keywords").element_spec[1].shape[1] == 3


def test_two_extensions_of_one_dataset_do_not_mix(build, old):
    first, second = (build([text], reuse=old.path, extend_vocab=True) for text in ("fox", "owl"))
    with pytest.raises(tfpipe.Error, match="differ in their vocabulary.*--extend_vocab"):
        tfpipe.input_fn([old, first, second], batch_size=1, keyword_format=None)


def test_subword_dataset_extends_only_keywords(build, tmp_path):
    path = write_lines(tmp_path / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a"])
    old = build(["a"], keywords=["k1"], tokenizer="wordpiece", vocab_file=path)
    new = build(["b a"], keywords=["k2"], reuse=old.path, extend_vocab=True)
    assert new.vocab == old.vocab
    assert list(new.keywords) == ["k1", "k2"]
    with pytest.raises(tfpipe.Error, match="does not apply to the subword model"):
        build(["b"], reuse=old.path, extend_vocab=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reuse": None}, "needs reuse="),
        ({"max_vocab_size": 8}, "leaves no id for a new word"),
        ({"normalize": "casefold"}, "cannot change under reuse="),
        ({"train_vectors": "word2vec", "dim": 100}, "dim= must be 2"),
        ({"train_vectors": "word2vec"}, "no word with a vector"),
        ({"extend_vocab": False, "min_count": 2}, "To add words, pass extend_vocab=True"),
    ],
)
def test_invalid_extension_raises(build, old, options, message):
    with pytest.raises(tfpipe.Error, match=message):
        build(["fox"], **{"reuse": old.path, "extend_vocab": True} | options)


def test_vectors_without_old_matrix_raise(build):
    with pytest.raises(tfpipe.Error, match="no embedding matrix to extend"):
        build(["b"], reuse=build(["a"]).path, extend_vocab=True, train_vectors="word2vec")
