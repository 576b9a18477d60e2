import keras
import pytest
import tensorflow as tf

from tests.pipeline.support import input_fn, to_python
from tfpipe import Error


def make_model(structure, **dtypes):
    inputs = {name: keras.Input([None], dtype=dtype, name=name) for name, dtype in dtypes.items()}
    embedded = [keras.layers.Embedding(300, 2)(keras.ops.cast(tensor, "int32")) for tensor in inputs.values()]
    scores = keras.layers.GlobalAveragePooling1D()(sum(embedded))
    model_inputs = {"dict": inputs, "list": list(inputs.values()), "one": next(iter(inputs.values()))}[structure]
    model = keras.Model(model_inputs, scores)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.parametrize("structure", ["dict", "list", "one"])
def test_features_model_sets_names_dtypes_and_structure(get_dataset, structure):
    data, documents = get_dataset("pairs")
    dtypes = {"input_ids": "int64", "segment_ids": "int32", "attention_mask": "float32"}
    model = make_model(structure, **({"anything": "int32"} if structure == "one" else dtypes))
    dataset = input_fn(data, batch_size=41, target="label", features=model, shuffle=False)
    [(actual, _, _)] = dataset
    [default_features] = input_fn(data, batch_size=41, target=None, padding_mask=True)
    expected = {"input_ids": "input_data", "segment_ids": "type_ids", "attention_mask": "padding_mask"}
    expected = {name: tf.cast(default_features[feature], dtypes[name]) for name, feature in expected.items()}
    expected = {"dict": expected, "list": tuple(expected.values()), "one": default_features["input_data"]}[structure]
    assert to_python(actual) == to_python(expected)
    assert [x.dtype for x in tf.nest.flatten(actual)] == [x.dtype for x in tf.nest.flatten(expected)]
    model.fit(dataset, shuffle=False, verbose=0)
    texts, pairs = ([documents[row]["source"][name] for row in data.column("row")] for name in ("text", "other"))
    inference_scores = model(data.features(texts, pairs=pairs, target="label", features=model)).numpy()
    stored_scores = model.predict(input_fn(data, batch_size=41, target=None, features=model), verbose=0)
    # A graph may add in another order, and scores lie near 0.
    assert stored_scores == pytest.approx(inference_scores, abs=1e-6)


@pytest.mark.parametrize(("dataset_name", "target", "class_count"), [("single", "label", 2), ("tags", "tags", 4)])
def test_features_classifier_with_causal_target_raises(get_dataset, dataset_name, target, class_count):
    data, ids = get_dataset(dataset_name)[0], keras.Input([None], dtype="int32")
    with pytest.raises(Error, match=f'target="{target}" to train it, or target=None to predict'):
        data.features(["w1"], target="next", features=keras.Model(ids, keras.layers.Embedding(300, class_count)(ids)))
    language_model = keras.Model(ids, keras.layers.Embedding(300, len(data.vocab))(ids))
    features = data.features(["w1"], target="next", features=language_model)
    assert to_python(features) == [[data.vocab.start_id, *data.encode("w1")]]


def test_saved_layer_keeps_pairs_and_names(get_dataset, tmp_path):
    data, _ = get_dataset("pairs")
    options = {"target": "label", "features": ["token_ids", "segment_ids"], "num_steps": 6, "truncate": True}
    texts, pairs = (keras.Input([], dtype="string") for _ in range(2))
    keras.Model([texts, pairs], data.encoder_layer(**options)(texts, pairs=pairs)).save(tmp_path / "m.keras")
    actual = keras.saving.load_model(tmp_path / "m.keras")([tf.constant(["w1 w2 w3"]), tf.constant(["w4"])])
    assert to_python(actual) == to_python(data.features(["w1 w2 w3"], pairs=["w4"], **options))
    assert to_python(actual)["segment_ids"] == [[0, 0, 0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["token_id"]}, "(?s)no feature 'token_id'. Did you mean token_ids.*decoder_input_ids"),
        ({"features": ["decoder_input_ids"]}, 'needs target="text"'),
        ({"features": ["document_ids"]}, "pack=True"),
        ({"features": ["mask_positions"]}, 'target="masked"'),
        ({"features": ["pair_input"], "target": "label"}, "--pair_field"),
        ({"features": ["row"], "pack": True, "num_steps": 8}, "without pack=True"),
        ({"features": []}, "must be a list of names"),
        ({"features": "input_ids"}, "must be a list of names"),
        ({"features": ["input_ids"], "padding_mask": True}, "lists all features"),
    ],
)
def test_features_unavailable_raises(get_dataset, options, message):
    with pytest.raises(Error, match=message):
        input_fn(get_dataset("single")[0], batch_size=4, **options)


def test_features_pairs_mismatch_raises(get_dataset):
    with pytest.raises(Error, match="Pass the second ones as pairs="):
        get_dataset("pairs")[0].features(["a"], target="label")
    with pytest.raises(Error, match="built with --pair_field"):
        get_dataset("single")[0].features(["a"], pairs=["b"], target="label")
    with pytest.raises(Error, match="2 texts and pairs for 1"):
        get_dataset("pairs")[0].features(["a", "b"], pairs=["b"], target="label")
