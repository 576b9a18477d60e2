"""`score_predictions` and `EntityF1`, against scikit-learn, SciPy and seqeval."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
import seqeval.metrics
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import MultiLabelBinarizer

from tfpipe import Error
from tfpipe.metrics import EntityF1, score_predictions
from tfpipe.targets.entities import TagScheme

TAGS = ["O", *(f"{prefix}-{label}" for prefix in "BIES" for label in ("PER", "LOC"))]
tag_ids = st.integers(0, len(TAGS) - 1)
sentences = st.lists(st.lists(st.tuples(tag_ids, tag_ids | st.none()), min_size=1, max_size=6), min_size=1, max_size=4)


def score_rows(rows, column_type=None):
    predicted, expected = (pa.array(column, column_type) for column in zip(*rows, strict=True))
    return score_predictions(pa.table({"prediction": predicted, "expected": expected}))


def split_tags(rows):
    """Returns the expected and the predicted tag ids. A prediction of None is correct."""
    return [[x for x, _ in row] for row in rows], [[x if y is None else y for x, y in row] for row in rows]


def score_with_seqeval(score, *columns):
    return score(*([[TAGS[i] for i in row] for row in column] for column in columns), zero_division=0)


@given(st.lists(st.tuples(*[st.sampled_from("abcde")] * 2), min_size=1))
def test_label_scores_equal_scikit_learn(rows):
    predicted, expected = zip(*rows, strict=True)
    accuracy = sklearn.metrics.accuracy_score(expected, predicted)
    macro_f1 = sklearn.metrics.f1_score(expected, predicted, average="macro")
    assert score_rows(rows) == pytest.approx({"accuracy": accuracy, "macro_f1": macro_f1})


@given(st.lists(st.tuples(*[st.lists(st.sampled_from("abcde"), unique=True)] * 2)))
def test_keyword_scores_equal_scikit_learn(rows):
    rows = [*rows, (["a"], ["b"])]
    binarizer = MultiLabelBinarizer().fit([x for row in rows for x in row])
    predicted, expected = map(binarizer.transform, zip(*rows, strict=True))
    scores = {f"{x}_f1": sklearn.metrics.f1_score(expected, predicted, average=x) for x in ("macro", "micro")}
    scores["accuracy"] = sklearn.metrics.accuracy_score(expected, predicted)
    assert score_rows(rows, pa.list_(pa.string())) == pytest.approx(scores)


def test_value_scores_equal_scikit_learn_and_scipy():
    rows = np.random.default_rng(0).normal(size=(50, 2)).cumsum(1)
    expected = {"rmse": sklearn.metrics.root_mean_squared_error(*rows.T), "pearson": scipy.stats.pearsonr(*rows.T)[0]}
    assert score_rows(rows.tolist()) == pytest.approx(expected)
    assert np.isnan(score_rows([(1.0, 2.0), (1.0, 3.0)])["pearson"])


@given(sentences)
def test_entity_scores_equal_seqeval(rows):
    expected, predicted = split_tags(rows)

    def to_entities(ids):
        return [(int(a), int(b), str(c)) for a, b, c in zip(*TagScheme(TAGS).find_entities(np.array(ids)), strict=True)]

    entity_type = pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string()}))
    scores = score_rows(zip(map(to_entities, predicted), map(to_entities, expected), strict=True), entity_type)
    for name, score in scores.items():
        assert score == pytest.approx(
            score_with_seqeval(getattr(seqeval.metrics, f"{name}_score"), expected, predicted)
        )
    assert list(scores) == ["precision", "recall", "f1"]


@settings(max_examples=40)
@given(sentences, st.integers(0, 99))
def test_entity_f1_equals_seqeval_with_unweighted_tokens_between_words(rows, seed):
    (expected, predicted), rng = split_tags(rows), np.random.default_rng(seed)
    (y_true, y_pred), weights = rng.integers(len(TAGS), size=(2, len(rows), 12)), np.zeros((len(rows), 12))
    for i, row in enumerate(rows):
        positions = np.sort(rng.choice(12, len(row), replace=False))
        y_true[i, positions], y_pred[i, positions], weights[i, positions] = expected[i], predicted[i], 0.5
    metric = EntityF1(TAGS)
    for batch in (slice(start, start + 2) for start in range(0, len(rows), 2)):
        metric.update_state(y_true[batch], np.eye(len(TAGS))[y_pred[batch]], weights[batch])
    assert float(metric.result()) == pytest.approx(score_with_seqeval(seqeval.metrics.f1_score, expected, predicted))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_entity_f1_in_saved_model_is_zero_for_only_outside_tags(tmp_path, jit_compile):
    model = keras.Sequential([keras.Input((None,), dtype="int32"), keras.layers.Embedding(9, 9, weights=np.eye(9))])
    model.compile(loss="sparse_categorical_crossentropy", weighted_metrics=[EntityF1(TAGS)], jit_compile=jit_compile)
    model.save(tmp_path / "model.keras")
    model, tags = keras.saving.load_model(tmp_path / "model.keras"), np.array([[0, 1, 3, 0]])
    assert model.evaluate(tags, tags, sample_weight=np.ones((1, 4)), verbose=0)[1] == 1
    assert model.evaluate(tags * 0, tags, sample_weight=np.ones((1, 4)), verbose=0)[1] == 0


def test_tags_without_prefix_and_bilou_are_entities():
    scheme = TagScheme(["O", "NOUN", "B-X", "L-X", "U-X"])
    starts, ends, types = scheme.find_entities(np.array([1, 1, 2, 3, 4, 0]))
    assert list(zip(starts, ends, strict=True)) == [(0, 1), (1, 2), (2, 4), (4, 5)]
    assert [scheme.labels[x] for x in types] == ["NOUN", "NOUN", "X", "X"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: score_predictions({"prediction": []}), "takes the Arrow table"),
        (lambda: score_predictions(pa.table({"prediction": ["a"]})), 'no column "expected"'),
        (lambda: score_predictions(pa.table({"prediction": [], "expected": []})), "no rows"),
        (lambda: EntityF1(None), "names of the tags"),
        (lambda: EntityF1(TAGS)(np.zeros((1, 2)), np.zeros((1, 2, 9))), "weighted_metrics="),
        (lambda: EntityF1(TAGS)(np.zeros((1, 2)), np.zeros((1, 2, 3)), np.ones((1, 2))), r"\[batch, tokens, 9\]"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(Error, match=message):
        call()
