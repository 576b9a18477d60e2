import random

import keras
import numpy as np
import pytest

import tfpipe
from tests.support import make_corpus, run_python
from tfpipe import Error

TEXTS = make_corpus(70, max_words=40)
TABLE = {
    "t": TEXTS,
    "key": [f"k{i}" for i in range(70)],
    "y": ["abc"[i % 3] for i in range(70)],
    "v": [i / 4 for i in range(70)],
    "k": [["r", "s", "t"][: i % 4][::-1] for i in range(70)],
    "amount": [float(i % 5) for i in range(70)],
}
FIELDS = {"label_field": "y", "value_field": "v", "id_field": "key", "numeric_fields": "amount"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    options = {"text_field": "t", "test_text": {"t": ["w1"], "amount": [1]}, "output_dir": tmp_path_factory.mktemp("a")}
    return tfpipe.build(text=TABLE, **FIELDS, **options)


def make_model(data, output_size=3, length=None, activation=None, mask_zero=True):
    ids, amount = keras.Input((length,), dtype="int32", name="input_data"), keras.Input((1,), name="amount")
    text = keras.layers.GlobalAveragePooling1D()(data.embedding_layer(dim=8, mask_zero=mask_zero)(ids))
    return keras.Model(
        [ids, amount], keras.layers.Dense(output_size, activation)(keras.ops.hstack([text * 99, amount]))
    )


def test_label_predictions_equal_model_on_each_text_alone(data):
    model = make_model(data)
    table = data.predict(model, split="train", target="label")
    ids = [np.array([[1, *data.encode(text), 2]]) for text in TEXTS]
    probabilities = np.concatenate(
        [keras.ops.softmax(model([x, np.array([[a]])])) for x, a in zip(ids, TABLE["amount"], strict=True)]
    )
    assert table.column_names == ["row", "id", "prediction", "score", "expected"]
    assert table["row"].to_pylist() == list(range(70))
    assert table["id"].to_pylist() == TABLE["key"]
    assert table["expected"].to_pylist() == TABLE["y"]
    assert table["prediction"].to_pylist() == ["abc"[i] for i in probabilities.argmax(1)]
    np.testing.assert_allclose(table["score"], probabilities.max(1), atol=1e-5)


@pytest.mark.parametrize("length", [None, 45])
def test_new_texts_equal_split_for_any_batch_size_even_without_masking(data, length):
    model = make_model(data, length=length, mask_zero=False)
    stored = data.predict(model, split="train", target="label", batch_size=64)
    columns = {"amount": TABLE["amount"], "id": TABLE["key"]}
    new = data.predict(model, TEXTS, columns=columns, target="label", batch_size=3)
    assert new.drop_columns("score") == stored.drop_columns(["score", "expected"])
    np.testing.assert_allclose(new["score"], stored["score"], atol=1e-5)


def test_function_gets_few_shapes_and_default_features(data):
    shapes = set()

    def count_tokens(features):
        shapes.add(features["input_data"].shape)
        return features["padding_mask"].sum(1) + 100 * features["amount"]

    table = data.predict(count_tokens, split="train", target="value", batch_size=8)
    assert shapes == {(8, 16), (8, 32), (8, 64)}
    assert table["prediction"].to_pylist() == [len(t.split()) + 2 + 100 * (i % 5) for i, t in enumerate(TEXTS)]
    assert table["expected"].to_pylist() == TABLE["v"]


def test_split_without_labels_and_no_texts_give_tables(data):
    model = make_model(data)
    assert data.predict(model, split="test", target="label").column_names == ["row", "prediction", "score"]
    assert data.predict(model, [], columns={"amount": []}, target="label").shape == (0, 3)


def test_final_softmax_is_not_applied_twice(data):
    logits_model, softmax_model = make_model(data), make_model(data, activation="softmax")
    softmax_model.set_weights(logits_model.get_weights())
    expected, actual = (data.predict(x, split="train", target="label")["score"] for x in (logits_model, softmax_model))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("scores", "options"),
    [([[-1.0], [2.0]], {}), ([-1.0, 2.0], {}), ([[0.268941], [0.880797]], {"from_logits": False})],
)
def test_one_output_scores_two_classes(build, scores, options):
    data = build({"t": ["a", "b"], "y": ["no", "yes"]}, text_field="t", label_field="y")
    table = data.predict(lambda _: np.array(scores), ["a", "b"], target="label", batch_size=2, **options)
    assert table["prediction"].to_pylist() == ["no", "yes"]
    np.testing.assert_allclose(table["score"], [0.731059, 0.880797], atol=1e-5)


def test_keywords_are_those_with_probability_of_at_least_half(build):
    data = build(TABLE, text_field="t", keywords_field="k")
    table = data.predict(lambda _: np.tile([0, -0.1, 3], (32, 1)), split="train", target="keywords")
    assert table["prediction"].to_pylist() == [["r", "t"]] * 70
    assert table["expected"].to_pylist() == list(map(sorted, TABLE["k"]))


def test_pairs_and_truncation_equal_features(build):
    data = build(TABLE, text_field="t", pair_field="key", value_field="v")
    options = {"target": "value", "num_steps": 12, "truncate": True}

    def sum_ids(features):
        return np.asarray(features["input_data"] * (1 + features["type_ids"])).sum(1)

    expected = sum_ids(data.features(TEXTS, pairs=TABLE["key"], **options)).tolist()
    assert data.predict(sum_ids, TEXTS, pairs=TABLE["key"], **options)["prediction"].to_pylist() == expected
    assert data.predict(sum_ids, split="train", **options)["prediction"].to_pylist() == expected


@pytest.mark.parametrize("tokenizer", ["whitespace", "char"])
def test_tagger_that_returns_stored_tags_gets_its_entities(build, tokenizer):
    from seqeval.metrics.sequence_labeling import get_entities

    rng, tags_by_word = random.Random(0), {"of": "O", "ann": "B-PER", "lee": "I-PER", "rome": "B-LOC", "city": "I-LOC"}
    sentences = [rng.choices(list(tags_by_word), k=rng.randrange(1, 20)) for _ in range(40)]
    tags = [[tags_by_word[word] for word in words] for words in sentences]
    data = build({"w": sentences, "tags": tags}, text_field="w", tags_field="tags", tokenizer=tokenizer)
    scores = np.zeros((len(data.vocab), len(data.tags)))
    for word, tag in tags_by_word.items():
        scores[data.encode(word)[0], data.tags.token_to_id(tag)] = 1
    expected = [
        [{"start": a, "end": b + 1, "label": x, "text": " ".join(words[a : b + 1])} for x, a, b in get_entities(row)]
        for words, row in zip(sentences, tags, strict=True)
    ]
    stored = data.predict(lambda x: scores[x["input_data"]], split="train", target="tags")
    assert stored["prediction"].to_pylist() == stored["expected"].to_pylist() == expected
    assert (
        data.predict(lambda x: scores[x["input_data"]], sentences, target="tags")["prediction"].to_pylist() == expected
    )
    options = {"target": "tags", "num_steps": len(data.encode("ann")) + 2, "truncate": True}
    [entities] = data.predict(lambda x: scores[x["input_data"]], ["ann lee rome"], **options)["prediction"].to_pylist()
    assert [entity["text"] for entity in entities] == ["ann"]


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        (np.zeros((32, 4)), {}, r"has shape \[32, 4\].*expects \[32, 3\]"),
        (np.zeros((32, 3)), {"target": "value"}, r"expects \[32\] or \[32, 1\]"),
        (np.full((32, 3), np.nan), {}, r"output for row \d+ is NaN"),
        (np.full((32, 3), -2), {"from_logits": False}, "needs probabilities"),
        ({"a": 1, "b": 2}, {}, "has 2 outputs"),
        (None, {"target": "next"}, "must be one of"),
        (None, {"target": "tags"}, "needs a dataset built with --tags_field"),
        (None, {"num_steps": 8}, "do not fit num_steps=8"),
        (None, {"texts": ["a"]}, "either new texts"),
        (None, {"split": None}, "either new texts"),
        (None, {"columns": {}}, "are for new texts"),
        (None, {"split": "tset"}, "has no split 'tset'"),
        (None, {"split": None, "texts": "one text"}, "list"),
    ],
)
def test_invalid_call_raises(data, output, options, message):
    with pytest.raises(Error, match=message):
        data.predict(lambda _: output, **{"split": "train", "target": "label"} | options)


BACKEND_SCRIPT = """
import sys, keras, numpy as np, tfpipe
from tests.training.test_prediction import TABLE, make_model
data = tfpipe.load(sys.argv[1])
model = make_model(data)
model.set_weights([np.random.default_rng(0).normal(0, 0.1, x.shape) for x in model.weights])
stored = data.predict(model, split="train", target="label")
new = data.predict(model, TABLE["t"], columns=TABLE, target="label", batch_size=5)
assert new["prediction"] == stored["prediction"]
tags, weights = np.array([[0, 1, 2, 0, 1]]), np.array([[0, 1, 1, 1, 1.0]])
tagger = keras.Sequential([keras.Input((None,), dtype="int32"), keras.layers.Embedding(3, 3, weights=np.eye(3))])
tagger.compile(loss="sparse_categorical_crossentropy", weighted_metrics=[tfpipe.metrics.EntityF1(["O", "B-X", "I-X"])])
f1 = tagger.evaluate(np.array([[1, 1, 2, 0, 0]]), tags, sample_weight=weights, verbose=0)[1]
print(keras.backend.backend(), f1, *new["score"].to_pylist())
"""


@pytest.mark.beside
@pytest.mark.process
def test_predict_and_entity_f1_are_equal_on_every_backend(data, monkeypatch):
    results = []
    for backend in ("tensorflow", "jax", "torch"):
        monkeypatch.setenv("KERAS_BACKEND", backend)
        name, f1, *scores = run_python("-c", BACKEND_SCRIPT, data.path).stdout.split()
        assert name == backend
        assert float(f1) == pytest.approx(2 / 3)
        results.append(list(map(float, scores)))
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-5)
