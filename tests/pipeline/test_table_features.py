"""Numeric and categorical features, stored weights and lists of splits, in training and at inference."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfpipe
from tests.fields.test_table_fields import OPTIONS, TABLE
from tfpipe import Error

COLUMNS = {"amount": TABLE["amount"], "age": TABLE["age"], "channel": TABLE["source"]}
EXPECTED = {"amount": TABLE["amount"], "age": [30, -1, 50, -1, 20], "channel": [1, 3, 0, 1, 2]}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tfpipe.build(text=TABLE, **OPTIONS, output_dir=tmp_path_factory.mktemp("table"))


def make_model(data, category_count=4):
    inputs = {
        "token_ids": keras.Input((None,), dtype="int32", name="token_ids"),
        "age": keras.Input((1,), name="age"),
        "channel": keras.Input((), dtype="int32", name="channel"),
    }
    text = keras.layers.GlobalAveragePooling1D()(data.embedding_layer(dim=4)(inputs["token_ids"]))
    age = keras.layers.Normalization(**data.feature_stats["age"])(inputs["age"])
    hidden = keras.layers.Concatenate()([text, age, keras.layers.Embedding(category_count, 2)(inputs["channel"])])
    return keras.Model(inputs, keras.layers.Dense(2)(hidden))


def to_lists(features, names=EXPECTED):
    return {name: np.asarray(features[name]).tolist() for name in names}


def test_input_fn_gives_features_and_weights(data):
    [(features, _, weights)] = tfpipe.input_fn(data, batch_size=5, target="label", shuffle=False)
    assert list(features) == ["input_data", "amount", "age", "channel"]
    assert to_lists(features) == EXPECTED
    assert features["age"].dtype == tf.float32
    assert features["channel"].dtype == tf.int32
    assert weights.numpy().tolist() == TABLE["w"]


def test_shuffled_and_bucketed_features_stay_with_their_rows(data):
    options = {"target": "next", "bucket": True, "features": ["input_data", "row", "amount", "padding_mask"]}
    for features, _, weights in tfpipe.input_fn(data, batch_size=2, **options).as_numpy_iterator():
        assert features["amount"].tolist() == [TABLE["amount"][row] for row in features["row"]]
        assert weights.tolist() == (features["padding_mask"] * np.take(TABLE["w"], features["row"])[:, None]).tolist()


@pytest.mark.parametrize("convert", [dict, pa.table])
def test_features_of_new_texts_equal_stored_ones(data, convert):
    assert to_lists(data.features(TABLE["t"], columns=convert(COLUMNS), target="label")) == EXPECTED


def test_features_in_graph_equal_stored_ones(data):
    @tf.function
    def encode(texts, columns):
        return data.features(texts, columns=columns, target="label")

    columns = {"age": [30, np.nan, 50, np.nan, 20], "channel": ["web", "mail", "fax", "web ", " cafe\u0301"]}
    tensors = {name: tf.constant(values) for name, values in (COLUMNS | columns).items()}
    assert to_lists(encode(tf.constant(TABLE["t"]), tensors)) == EXPECTED


def test_boolean_category_has_one_spelling(build):
    data = build({"t": list("abc"), "b": ["True", "False", "TRUE"]}, text_field="t", categorical_fields="b")
    assert list(data.categories["b"]) == ["", "true", "false"]
    for values in ([True, False], ["True", "false"], tf.constant([True, False]), tf.constant([" True", "FALSE"])):
        assert to_lists(data.features(["a", "b"], columns={"b": values}), ["b"]) == {"b": [1, 2]}
    reused = build({"t": ["a"], "b": [False]}, text_field="t", categorical_fields="b", reuse=data.path)
    assert reused.column("b", "test").tolist() == [2]


def test_strings_are_parsed_with_decimal_mark_of_build(build):
    options = {"text_field": "t", "numeric_fields": "n"}
    explicit = build({"t": ["a"], "n": ["1.234"]}, **options, decimal_mark="comma")
    features = explicit.features(list("abc"), columns={"n": ["1.234", "2,5", 1.125]})
    assert to_lists(features, ["n"]) == {"n": [1234, 2.5, 1.125]}
    detected = build({"t": ["a"], "n": ["1,5"]}, **options)
    assert to_lists(detected.features(["a"], columns={"n": ["2,5"]}), ["n"]) == {"n": [2.5]}
    with pytest.raises(Error, match="not a finite number with a decimal comma"):
        detected.features(["a"], columns={"n": ["1.234"]})


def test_column_of_mixed_types_equals_stored_one(build):
    table = {"t": list("abcd"), "c": np.array(["x", 3, 3.0, None], object)}
    data = build(table, text_field="t", categorical_fields="c", shuffle=False)
    assert data.column("c").tolist() == [2, 1, 1, 0]
    assert to_lists(data.features(table["t"], columns=table), ["c"]) == {"c": [2, 1, 1, 0]}


@pytest.mark.parametrize(
    ("age", "message"), [([None], 'pass float."nan". instead of None'), (tf.constant(["1"]), "must hold numbers")]
)
def test_encoder_layer_with_invalid_numeric_column_raises(data, age, message):
    layer = data.encoder_layer(target="label", features=["input_data", "age"])
    with pytest.raises(Error, match=message):
        layer(tf.constant(["x"]), columns={"age": age})


def test_missing_text_raises_with_index(data):
    with pytest.raises(Error, match="got float at index 70"):
        data.features(["x"] * 70 + [np.nan], target="label", features=["input_data"])


def test_model_finds_features_by_name_in_training_and_saved_layer(data, tmp_path):
    model = make_model(data)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = tfpipe.input_fn(data, batch_size=5, target="label", features=model, shuffle=False)
    model.fit(batches, verbose=0)
    inputs = {
        name: keras.Input((), dtype=x, name=name)
        for name, x in (("t", "string"), ("age", "float32"), ("channel", "string"))
    }
    features = data.encoder_layer(target="label", features=model)(
        inputs["t"], columns={x: inputs[x] for x in ("age", "channel")}
    )
    keras.Model(inputs, model(features)).save(tmp_path / "model.keras")
    raw = {"t": TABLE["t"], "age": [30, np.nan, 50, np.nan, 20], "channel": [x or "" for x in TABLE["source"]]}
    served = keras.saving.load_model(tmp_path / "model.keras")({name: tf.constant(x) for name, x in raw.items()})
    np.testing.assert_allclose(served, model.predict(batches, verbose=0), atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, r'needs a value for each text. Pass columns={"amount": \[...\], "age"'),
        (COLUMNS | {"age": [1]}, r"5 texts and columns\['age'\] for 1"),
        (COLUMNS | {"amount": [1, None, 2, 3, 4]}, r"columns\['amount'\]\[1\] is missing"),
        (COLUMNS | {"amount": list("12x45")}, "'x', which is not a finite number"),
        (COLUMNS | {"channel": "email"}, "must be a list"),
    ],
)
def test_invalid_columns_raise(data, columns, message):
    with pytest.raises(Error, match=message):
        data.features(TABLE["t"], columns=columns, target="label")


def test_features_that_cannot_be_given_raise(data, build):
    with pytest.raises(Error, match="columns= has no effect"):
        data.features(["x"], columns={"age": [1]}, target="label", features=["input_data"])
    with pytest.raises(Error, match="no numeric or categorical feature"):
        tfpipe.input_fn(data, batch_size=2, num_steps=8, pack=True)
    with pytest.raises(Error, match=r"table of 3 rows; expected len\(data.categories\['channel'\]\)"):
        tfpipe.input_fn(data, batch_size=2, target="label", features=make_model(data, 3))
    plain = build(["x"], reuse=data.path, splits="train=1")
    with pytest.raises(Error, match="has no numeric feature amount"):
        tfpipe.input_fn([data, plain], batch_size=2)
    assert len(tfpipe.input_fn([data, plain], batch_size=2, features=["input_data"])) == 3


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    table = {"t": ["w " * (i % 7 + 1) for i in range(90)], "p": ["v " * (i % 4) for i in range(90)]}
    table |= {"y": [i % 2 for i in range(90)], "fold": [i % 3 for i in range(90)]}
    options = {"text_field": "t", "pair_field": "p", "label_field": "y", "split_field": "fold", "num_shards": 2}
    return tfpipe.build(text=table, **options, output_dir=tmp_path_factory.mktemp("folds"))


def read_rows(data, split, **options):
    batches = tfpipe.input_fn(data, split, batch_size=8, target="label", features=["input_data", "row"], **options)
    return [row for features, *_ in batches.as_numpy_iterator() for row in features["row"].tolist()]


def test_list_of_splits_is_read_as_one(folds):
    splits, expected = ["fold2", "fold0"], [*range(2, 90, 3), *range(0, 90, 3)]
    assert read_rows(folds, splits, shuffle=False, num_steps="longest") == expected
    assert folds.column("row", splits).tolist() == expected
    assert folds.steps_per_epoch(splits, 8) == 8
    shuffled = read_rows(folds, splits)
    assert sorted(shuffled) == sorted(expected)
    assert {row % 3 for row in shuffled[:16]} == {0, 2}
    assert read_rows(folds, splits, start_step=3) == shuffled[24:]
    assert sorted(read_rows(folds, splits, bucket=True)) == sorted(expected)
    assert sorted(read_rows([folds, folds], splits)) == sorted(expected * 2)


@pytest.mark.parametrize(
    ("splits", "message"), [([], "distinct names"), (["fold0"] * 2, "distinct names"), (["fold0", "x"], "no split 'x'")]
)
def test_invalid_list_of_splits_raises(folds, splits, message):
    with pytest.raises(Error, match=message):
        read_rows(folds, splits)
