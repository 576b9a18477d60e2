import io
import pickle

import numpy as np
import pytest

import tfpipe
from tests.support import read_examples, write_lines
from tfpipe.builder.options import BuildOptions
from tfpipe.builder.word_list import resolve_word_list
from tfpipe.text import Vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::tfpipe.DataWarning")

WORDS = ["the", "<unk>", "cat", "<pad>", "sat", "<s>", "</s>", "unused"]
TEXTS = ["the cat sat", "the dog <s>"]
TABLE = {"text": TEXTS, "pair": ["sat", "cat"], "label": ["a", "b"]}


def read_ids(data):
    return [example["tokens"] for example in read_examples(data)]


def read_batch(data, **options):
    return next(iter(tfpipe.input_fn(data, batch_size=8, shuffle=False, **options).as_numpy_iterator()))


def test_word_list_fixes_ids(build):
    data = build(TEXTS, vocab=WORDS, shuffle=False)
    assert list(data.vocab) == WORDS
    assert data.vocab.special_token_ids == {"pad_id": 3, "start_id": None, "end_id": None, "unk_id": 1}
    assert read_ids(data) == [[0, 2, 4], [0, 1, 5]]
    assert data.counts().tolist() == [2, 1, 1, 0, 1, 1, 0, 0]
    assert data.unknown_words() == [("dog", 1)]
    assert data.encode("cat <pad>") == [2, 1]
    assert data.decode([0, 2, 3, 3]) == "the cat"
    assert data.manifest.format_version == 3


def test_summary_reports_special_tokens(build):
    summary = build(TEXTS, vocab=WORDS).summary()
    assert "PAD is '<pad>' (3), no START, no END, UNK is '<unk>' (1)" in summary
    assert "pass --start_token='<s>'" in summary
    assert "target=None" in summary


@pytest.mark.parametrize(
    "content",
    ["\n[UNK]\ncafé\ncat", "\ufeff\r\n[UNK]\r\ncafé \r\n\tcat\r\n\r\n \r\n", "\r[UNK]\rcafe\u0301\rcat\r"],
    ids=["clean", "windows", "mac"],
)
def test_word_file_variants_give_same_ids(build, tmp_path, content):
    (tmp_path / "words.txt").write_bytes(content.encode())
    data = build(["café cat"], vocab_file=tmp_path / "words.txt")
    assert list(data.vocab) == ["", "[UNK]", "café", "cat"]
    assert data.vocab.pad_id == 0


def test_char_list_keeps_space(build, tmp_path):
    path = write_lines(tmp_path / "chars.txt", ["<pad>", "<unk>", "a", " "])
    assert build(["a a"], vocab_file=path, tokenizer="char").encode("a b") == [2, 3, 1]


def test_words_are_normalized_unless_they_collide(build):
    data = build(["Paris The"], vocab=["<PAD>", "<UNK>", "The", "Paris", "the"], normalize="casefold")
    assert list(data.vocab) == ["<PAD>", "<UNK>", "The", "paris", "the"]


def test_vocabulary_object_keeps_special_tokens(build):
    vocab = Vocabulary.with_special_tokens(["END", "cat"])
    assert build(TEXTS, vocab=vocab).vocab == vocab


@pytest.mark.parametrize(("mask_token", "expected_id"), [("unused", 7), ("[MASK]", 8)])
def test_mask_token_is_listed_or_appended(build, mask_token, expected_id):
    matrix = np.ones((8, 2))
    data = build(TEXTS, vocab=WORDS, mask_token=mask_token, vectors=matrix)
    assert data.vocab.mask_id == expected_id
    assert data.embeddings.shape == (expected_id + 1, 2)
    assert np.array_equal(data.embeddings[:8], matrix)


@pytest.mark.parametrize(
    ("tokens", "expected_single", "expected_pair"),
    [
        ({}, [0, 2, 4], [0, 2, 4, 4]),
        ({"start_token": "<s>"}, [5, 0, 2, 4], [5, 0, 2, 4, 4]),
        ({"end_token": "</s>"}, [0, 2, 4, 6], [0, 2, 4, 6, 4, 6]),
    ],
)
def test_rows_have_only_named_tokens(build, tokens, expected_single, expected_pair):
    data = build(TABLE, text_field="text", pair_field="pair", label_field="label", vocab=WORDS, shuffle=False, **tokens)
    assert read_batch(data, target="label")[0]["input_data"][0].tolist() == expected_pair
    features = data.features(TEXTS[:1], pairs=["sat"], features=["input_data", "pair_input"])
    assert features["input_data"].numpy().tolist() == [expected_single]


def test_language_model_rows_use_named_tokens(build):
    data = build(TEXTS, vocab=WORDS, start_token="<s>", end_token="</s>", shuffle=False)
    features, target, _ = read_batch(data, num_steps=5)
    assert features["input_data"].tolist() == [[5, 0, 2, 4, 3], [5, 0, 1, 1, 3]]
    assert target.tolist() == [[0, 2, 4, 6, 3], [0, 1, 1, 6, 3]]
    assert data.decode(target[0]) == "the cat sat"


def test_tags_and_windows_without_special_tokens(build):
    table = {"words": [["the", "cat", "sat"]], "tags": [["O", "B-X", "O"]]}
    data = build(table, text_field="words", tags_field="tags", vocab=WORDS, window=2, shuffle=False)
    features, target, weights = read_batch(data, target="tags")
    assert features["input_data"].tolist() == [[0, 2], [4, 3]]
    assert target.tolist() == [[0, 1], [0, 0]]
    assert weights.tolist() == [[1, 1], [1, 0]]
    assert build(table, text_field="words", reuse=data.path).num_documents("test") == 2
    table = data.predict(lambda x: np.eye(2)[(x["input_data"] == 2).astype(int)], ["sat sat cat"], target="tags")
    assert [entity["text"] for entity in table["prediction"][0].as_py()] == ["cat"]


def test_masked_rows_without_special_tokens(build):
    data = build(["the", "the cat"], vocab=WORDS, mask_token="unused", shuffle=False)
    _, target, weights = read_batch(data, target="masked", pack=True, num_steps=4)
    assert target.tolist() == [[0, 0, 2, 3]]
    assert weights[0, 3] == 0


def test_list_without_pad_pads_with_unk(build):
    data = build(["a b"], vocab=["a", "b", "<unk>"])
    assert data.features(["b a", "b"])["input_data"].numpy().tolist() == [[1, 0], [1, 2]]
    assert "no padding token" in data.summary()


def test_calls_that_need_missing_tokens_raise(build):
    data = build(TEXTS, vocab=WORDS)
    with pytest.raises(tfpipe.Error, match=r'target="next" needs START and END.*--start_token and --end_token'):
        tfpipe.input_fn(data, batch_size=1)
    with pytest.raises(tfpipe.Error, match="stream_fn needs END"):
        tfpipe.stream_fn(data, batch_size=1, num_steps=1)
    with pytest.raises(tfpipe.Error, match="end= needs END"):
        data.encode("a\nb", end="\n")


def test_vectors_follow_list_order(build, tmp_path):
    vectors = write_lines(tmp_path / "vectors.txt", ["dog 9 9", "unused 5 6", "cat 1 2", "the 3 4"])
    expected = [[3, 4], [0, 0], [1, 2], [0, 0], [0, 0], [0, 0], [0, 0], [5, 6]]
    assert build(TEXTS, vocab=WORDS, vectors=vectors).embeddings.tolist() == expected
    assert (
        tfpipe.build_embeddings(vocab=WORDS, vectors=vectors, output_dir=tmp_path / "m").embeddings.tolist() == expected
    )
    filled = build(TEXTS, vocab=WORDS, vectors=vectors, add_missing_words=True).embeddings
    assert filled.any(axis=1).tolist() == [True, False, True, False, True, True, True, True]
    with pytest.raises(tfpipe.Error, match="no vector for any of the 1 words"):
        build(TEXTS, vocab=["<unk>", "x"], vectors=vectors)


def test_npy_matrix_is_stored_by_id(build, tmp_path):
    np.save(tmp_path / "matrix.npy", matrix := np.arange(16.0).reshape(2, 8).T)
    assert np.array_equal(build(TEXTS, vocab=WORDS, vectors=tmp_path / "matrix.npy").embeddings, matrix)


def test_pickled_npy_is_rejected(build, tmp_path):
    np.save(buffer := io.BytesIO(), np.array([[None]]), allow_pickle=True)
    (tmp_path / "matrix.npy").write_bytes(buffer.getvalue())
    with pytest.raises(tfpipe.Error, match="is not a NumPy file of numbers"):
        build(TEXTS, vocab=WORDS, vectors=tmp_path / "matrix.npy")


def test_changed_list_is_not_up_to_date(tmp_path):
    options = {"text": write_lines(tmp_path / "docs.txt", TEXTS), "output_dir": tmp_path / "out"}
    for _ in range(2):
        tfpipe.build(vocab_file=write_lines(tmp_path / "words.txt", WORDS), **options)
    with pytest.raises(tfpipe.Error, match="holds another build"):
        tfpipe.build(vocab_file=write_lines(tmp_path / "words.txt", WORDS[::-1]), **options)


def test_reuse_keeps_list(build):
    data = build(TEXTS, vocab=WORDS, end_token="</s>", vectors=np.ones((8, 2)))
    assert build(["sat"], reuse=data.path).vocab == data.vocab
    assert build(["sat"], reuse=data.path, vocab=WORDS).vocab == data.vocab
    with pytest.raises(tfpipe.Error, match="vocab= cannot change under reuse="):
        build(["sat"], reuse=data.path, vocab=WORDS[::-1])
    with pytest.raises(tfpipe.Error, match="vectors= cannot change under reuse="):
        build(["sat"], reuse=data.path, vocab=WORDS, vectors=np.zeros((8, 2)))


def test_resolved_options_can_be_sent_to_workers():
    options = resolve_word_list(BuildOptions(text="docs.txt", output_dir="out", vocab=iter(WORDS)))
    assert list(pickle.loads(pickle.dumps(options)).vocab.load_vocabulary()) == WORDS


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["<unk>", "a", "b", "a"], "has 'a' twice, at line 2 and line 4"),
        (["a", "b"], "has no unknown token.*unk_token="),
        ([], "has no unknown token"),
        (["<unk>", "", "a"], "line 2 is empty"),
        (["", "<pad>", "<unk>"], "line 1 is empty"),
        (["<unk> 0", "the 1200", "cat\t7"], "has numbers after its words"),
        (["[UNK]", "cat", "##s"], 'needs tokenizer="wordpiece"'),
    ],
)
def test_invalid_word_file_raises(build, tmp_path, lines, message):
    with pytest.raises(tfpipe.Error, match=message):
        build(TEXTS, vocab_file=write_lines(tmp_path / "words.txt", lines))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab": ["<unk>", "a", "a"]}, "twice, at index 1 and index 2"),
        ({"vocab": ["<unk>", 1]}, "at index 1; expected a str"),
        ({"vocab": {"<unk>": 1}}, "must be a list of words in id order"),
        ({"vocab": "words.txt"}, "For a file, pass vocab_file="),
        ({"vocab_file": "words.txt"}, "cannot both give the word list"),
        ({"end_token": "<eos>"}, "end_token= is '<eos>', which is not in"),
        ({"end_token": "<unk>"}, "cannot also be START, END or MASK"),
        ({"min_count": 2}, "does not apply to a word list"),
        ({"tokenizer": "unigram"}, "needs a word tokenizer"),
        ({"target": TEXTS}, "target= needs start_token= and end_token="),
        ({"vectors": np.zeros((7, 2))}, "has 7 rows; expected 8"),
        ({"vectors": np.zeros(8)}, "must be a matrix of numbers"),
        ({"vectors": np.full((8, 2), 1e300)}, "not a finite float32 in the row of id 0"),
        ({"vectors": np.zeros((8, 2)), "vocab": None}, "is a matrix without words"),
    ],
)
def test_invalid_options_raise(build, options, message):
    with pytest.raises(tfpipe.Error, match=message):
        build(TEXTS, **{"vocab": WORDS} | options)
