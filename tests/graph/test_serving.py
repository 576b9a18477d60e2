"""`features` gives new texts the same rows that they would have in a dataset."""

import pytest
import tensorflow as tf

from tests.pipeline.support import build_table, input_fn, to_python
from tests.pretrained.support import make_byte_level_config, write_model
from tests.support import write_lines
from tfpipe import Error

SENTENCES = [["hi", "a", "hi"], ["a", "\u200b", "U.S."]]
TAGGED = [{"words": words, "tags": ["O", "B", "O"]} for words in SENTENCES]


@pytest.mark.parametrize("token_type", ["words", "pieces", "bytes"])
def test_features_tagged_words_are_encoded_separately(tmp_path, token_type):
    pieces = write_lines(tmp_path / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "hi", "a", "u", "s", "."])
    options = {
        "words": {"replace": "\u200b", "replace_with": ""},
        "pieces": {"tokenizer": "wordpiece", "vocab_file": pieces},
        "bytes": {"pretrained": write_model(tmp_path / "model", eos_token="<eos>")},
    }[token_type]
    data = build_table(tmp_path, TAGGED, text_field="words", tags_field="tags", shuffle=False, **options)
    [(stored, _, weights)] = input_fn(data, batch_size=2, target="tags", shuffle=False, padding_mask=True)
    texts, feature_options = list(map(" ".join, SENTENCES)), {"target": "tags", "padding_mask": True}
    assert to_python(data.features(texts, **feature_options)) == to_python(stored)
    assert to_python(data.features(SENTENCES, **feature_options)) == to_python(stored)
    assert list(map(data.encode, texts)) == data.encode_batch(SENTENCES).to_list()
    word_starts = tf.where(weights[1])[:, 0].numpy()
    assert (word_starts[1:] - word_starts[:-1]).tolist() == data.encode_batch(SENTENCES[1]).lengths[:-1].tolist()
    if token_type != "bytes":
        assert to_python(data.encoder_layer(**feature_options)(tf.constant(texts))) == to_python(stored)


def test_input_fn_unsupported_type_ids_raise(tmp_path):
    def make_item(item_type, name, type_id):
        return {item_type: {"id": name, "type_id": type_id}}

    first, last = [make_item("Sequence", "A", 0)], [make_item("SpecialToken", "<eos>", 2)]
    tokenizer = make_byte_level_config()
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": first + last,
        "pair": [*first, make_item("Sequence", "B", 1), *last],
        "special_tokens": {"<eos>": {"id": "<eos>", "ids": [tokenizer["added_tokens"][-1]["id"]], "tokens": ["<eos>"]}},
    }
    model = write_model(tmp_path / "model", tokenizer, eos_token="<eos>")
    data = build_table(tmp_path, [{"a": "a", "b": "b"}], text_field="a", pair_field="b", pretrained=model)
    with pytest.raises(Error, match="type ids are not"):
        input_fn(data, batch_size=1, target=None)
    assert data.features(["a"], pairs=["b"], target=None, features=["input_ids"])["input_ids"].shape == (1, 3)


def test_features_longest_without_train_split(build):
    data = build(["a b c"], reuse=build(["a b"]).path)
    assert data.features(["a"], num_steps="longest")["input_data"].shape == (1, 4)


def test_conflicting_options_raise(tmp_path):
    data = build_table(tmp_path, [{"t": "a", "k": "x"}], text_field="t", keywords_field="k")
    with pytest.raises(Error, match="keywords= has no effect"):
        data.features(["a"], [["x"]], features=["input_ids"])
    with pytest.raises(Error, match="bucket=True reorders"):
        input_fn(data, batch_size=1, target=None, bucket=True)
    with pytest.raises(Error, match="shuffle must be one of"):
        input_fn(data, batch_size=1, shuffle="no")
