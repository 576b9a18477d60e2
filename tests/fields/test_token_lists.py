import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfpipe
from tests.support import read_examples, write_lines

pytestmark = pytest.mark.filterwarnings("ignore::tfpipe.DataWarning")

TOKENS = [["New York", "is", "\n", "猫"], ["cafe\u0301", "is", "."]]
NORMALIZED_TOKENS = [TOKENS[0], ["café", "is", "."]]


def read_tokens(data, split="train"):
    return [data.vocab.decode(example["tokens"]) for example in read_examples(data, split)]


@pytest.mark.parametrize("source", ["dict", "jsonl", "parquet"])
def test_list_items_are_tokens(build, tmp_path, source):
    text = {"tokens": TOKENS}
    if source == "jsonl":
        text = write_lines(tmp_path / "docs.jsonl", [json.dumps({"tokens": row}) for row in TOKENS])
    elif source == "parquet":
        pq.write_table(pa.table({"tokens": TOKENS}), text := tmp_path / "docs.parquet")
    data = build(text, text_field="tokens", shuffle=False)
    assert read_tokens(data) == NORMALIZED_TOKENS
    assert list(map(data.vocab.decode, data.encode_batch(TOKENS).to_list())) == NORMALIZED_TOKENS
    assert data.vocab.decode(data.encode("is  猫")) == ["is", "猫"]
    assert data.manifest.format_version == 3


@pytest.mark.parametrize("is_tiny", [False, True])
def test_strings_and_nulls_among_lists(build, tmp_path, request, is_tiny):
    if is_tiny:
        request.getfixturevalue("tiny_tasks")
    rows = [None, ["a b", "c"], [], ["c", None], *["c  d"] * 300]
    path = write_lines(tmp_path / "docs.jsonl", [json.dumps({"tokens": row}) for row in rows])
    assert read_tokens(build(path, text_field="tokens", shuffle=False)) == [
        ["a b", "c"],
        ["c", "UNK"],
        *[["c", "d"]] * 300,
    ]


def test_reuse_and_extend_keep_tokens(build):
    old = build({"tokens": TOKENS}, text_field="tokens")
    new = build({"tokens": [["New York", "San Jose"]]}, text_field="tokens", reuse=old.path, extend_vocab=True)
    assert read_tokens(new) == [["New York", "San Jose"]]


def test_other_tokenizer_splits_each_item(build):
    data = build({"tokens": [["a,b", "c"]]}, text_field="tokens", tokenizer="script")
    assert read_tokens(data) == [["a", ",", "b", "c"]]


def test_features_and_predict_take_lists(build):
    table = {"tokens": TOKENS, "label": ["x", "y"]}
    data = build(table, text_field="tokens", label_field="label", vocab=["", "<unk>", "is", "New York"])
    assert data.features(TOKENS)["input_data"].numpy().tolist() == [[3, 2, 1, 1], [1, 2, 1, 0]]
    predictions = data.predict(lambda x: (x["input_data"][:, :1] == [3, 1]) * 9.0, TOKENS, target="label")
    assert predictions["prediction"].to_pylist() == ["x", "y"]


def test_lists_with_target_text(build):
    table = {"tokens": TOKENS, "target": ["a b", "c"]}
    assert read_tokens(build(table, text_field="tokens", target_field="target", shuffle=False)) == NORMALIZED_TOKENS
    with pytest.raises(tfpipe.Error, match='only under tokenizer="whitespace"'):
        build(table, text_field="tokens", target_field="target", tokenizer="char")


def test_lists_of_sentences_raise(build):
    with pytest.raises(tfpipe.Error, match=r"items have 4\.0 words on average"):
        build({"text": [["This is a sentence.", "This is another one."]]}, text_field="text")
