import string

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras.layers import TextVectorization

import tfpipe
from tests.support import EDGE_CASE_CHARS, read_examples

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tfpipe.DataWarning")]

TEXTS = [
    "The CAT, the\xa0dog… and ÉCOLE école",
    "İ ΣΑΣ Straße cafe\u0301 café don't don’t",
    "a\x1cb\x85c\u3000d\ve\ff\tg\r\nh [UNK] UNK",
    " ".join(f"x{char}y" for char in string.punctuation),
    "?!",
]


def build_from_layer(layer, directory, **options):
    table = {"text": TEXTS, "label": [0, 1, 0, 1, 0]}
    return tfpipe.build(
        text=table, text_field="text", label_field="label", vocab=layer, shuffle=False, output_dir=directory, **options
    )


def create_adapted_layer(layer_class=TextVectorization, **config):
    layer = layer_class(**config)
    layer.adapt(TEXTS)
    return layer


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"standardize": "lower", "max_tokens": 30},
        {"standardize": "strip_punctuation", "split": "character"},
        {"standardize": None},
    ],
    ids=str,
)
def migrated(request, tmp_path_factory):
    layer = create_adapted_layer(ragged=True, **request.param)
    data = build_from_layer(layer, tmp_path_factory.mktemp("layer"))
    return layer, data, data.encoder_layer(padding_mask=True)


def test_stored_ids_equal_layer(migrated):
    layer, data, _ = migrated
    assert [example.get("tokens", []) for example in read_examples(data)] == layer(TEXTS).to_list()


def test_new_text_ids_equal_layer(migrated):
    layer, data, encoder_layer = migrated
    parts = st.sampled_from([*EDGE_CASE_CHARS, *string.punctuation, *string.whitespace, *" ".join(TEXTS).split(" ")])

    @given(st.lists(st.lists(parts, max_size=8).map("".join), min_size=1, max_size=10))
    def check_ids(texts):
        expected = layer(tf.constant(texts)).to_list()
        assert data.encode_batch(texts).to_list() == expected
        assert data.encode(texts[0]) == expected[0]

    check_ids()
    texts = tf.constant([*TEXTS, *(f"The{char}Cat {char}" for char in EDGE_CASE_CHARS), ""])
    features = encoder_layer(texts)
    assert tf.ragged.boolean_mask(features["input_data"], features["padding_mask"]).to_list() == layer(texts).to_list()


def test_large_block_ids_equal_layer(migrated):
    layer, data, _ = migrated  # Large blocks use another regex engine.
    assert data.encode_batch(TEXTS * 400).to_list() == layer(TEXTS).to_list() * 400


def test_trained_model_gets_identical_inputs(tmp_path):
    layer = create_adapted_layer(output_sequence_length=6)
    data, expected = build_from_layer(layer, tmp_path / "out"), layer(TEXTS).numpy()
    embedding = keras.layers.Embedding(layer.vocabulary_size(), 4)
    model = keras.Sequential(
        [keras.Input([6], dtype="int64"), embedding, keras.layers.Flatten(), keras.layers.Dense(2)]
    )
    [(ids, _, _)] = tfpipe.input_fn(data, batch_size=8, target="label", features=model, shuffle=False)
    assert np.array_equal(ids, expected)
    assert np.array_equal(data.features(TEXTS, features=model), expected)
    assert np.array_equal(data.encoder_layer()(tf.constant(TEXTS))["input_data"], expected)
    scores = np.max(keras.ops.softmax(model(expected)), axis=1)
    np.testing.assert_allclose(data.predict(model, TEXTS, target="label")["score"], scores, rtol=1e-5)
    assert data.features(TEXTS, num_steps="longest")["input_data"].shape == (5, 32)

    reused = tfpipe.build(text={"text": TEXTS}, text_field="text", reuse=data.path, output_dir=tmp_path / "reused")
    assert np.array_equal(reused.features(TEXTS)["input_data"], expected)


def test_layer_from_saved_model(tmp_path):
    layer = create_adapted_layer()
    keras.Sequential([keras.Input([], dtype="string"), layer]).save(tmp_path / "model.keras")
    [layer] = keras.saving.load_model(tmp_path / "model.keras").layers
    data = build_from_layer(layer, tmp_path / "out")
    assert np.array_equal(data.features(TEXTS)["input_data"], layer(TEXTS))


class UppercaseVectorization(TextVectorization):
    def call(self, inputs):
        return super().call(tf.strings.upper(inputs))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"ngrams": 2}, "ngrams=2"),
        ({"standardize": tf.strings.upper}, "a callable as standardize"),
        ({"split": tf.strings.split}, "a callable as split"),
        ({"split": None}, "split=None"),
        ({"output_mode": "multi_hot"}, "output_mode='multi_hot'"),
        ({"encoding": "latin-1"}, "encoding='latin-1'"),
        ({"vocabulary": None}, "has no vocabulary"),
    ],
)
def test_unmatchable_layer_raises(tmp_path, config, message):
    with pytest.raises(tfpipe.Error, match=message):
        build_from_layer(TextVectorization(**{"vocabulary": ["cat"]} | config), tmp_path)


def test_subclass_with_other_ids_raises(tmp_path):
    with pytest.raises(tfpipe.Error, match="gives 'cat' other ids"):
        build_from_layer(UppercaseVectorization(standardize=None, vocabulary=["cat"]), tmp_path)


@pytest.mark.parametrize("text", ["a\x00 b", "\x00 b"])
def test_vocabulary_with_trailing_nul_raises(tmp_path, text):
    layer = TextVectorization()
    layer.adapt([text])
    with pytest.raises(tfpipe.Error, match=r"NUL character|other ids"):
        build_from_layer(layer, tmp_path)


def test_tokenizer_option_with_layer_raises(tmp_path):
    with pytest.raises(tfpipe.Error, match="normalize= is taken from the TextVectorization"):
        build_from_layer(TextVectorization(vocabulary=["cat"]), tmp_path, normalize="nfc")
