import keras
import numpy as np
import pytest

import tfpipe
from tests.support import make_corpus
from tfpipe.metrics import Perplexity, TokenAccuracy


def make_model(data, mask_zero=False, activation=None):
    """Returns a context-free model, and the table whose row i has its scores for token i."""
    table = np.random.default_rng(0).normal(size=(len(data.vocab), len(data.vocab))).astype(np.float32)
    table[:, [data.vocab.pad_id, data.vocab.end_id]] += 2.5  # Padding would be predicted correctly.
    ids = keras.Input([None], dtype="int32", name="input_data")
    scores = keras.layers.Embedding(*table.shape, weights=table, mask_zero=mask_zero)(ids)
    return keras.Model({"input_data": ids}, keras.layers.Activation(activation)(scores)), table


@pytest.mark.parametrize(
    ("options", "mask_zero", "activation"),
    [
        ({"batch_size": 7}, False, None),
        ({"batch_size": 64, "num_steps": 30}, True, None),
        pytest.param(
            {"batch_size": 8, "bucket": True},
            True,
            "softmax",
            marks=pytest.mark.xfail(
                keras.backend.backend() == "torch" and keras.__version__.startswith("3.15."),
                reason="On PyTorch, a masked loss of Keras 3.15 rescales sample_weight in place",
            ),
        ),
    ],
)
def test_metrics_ignore_padding_and_batching(build, options, mask_zero, activation):
    lines = make_corpus(50)
    data = build(lines)
    model, table = make_model(data, mask_zero, activation)
    rows = [[data.vocab.start_id, *data.encode(line), data.vocab.end_id] for line in lines]
    inputs, targets = np.concatenate([row[:-1] for row in rows]), np.concatenate([row[1:] for row in rows])
    losses = np.log(np.exp(table[inputs].astype(float)).sum(1)) - table[inputs, targets]
    model.compile("sgd", "sparse_categorical_crossentropy", weighted_metrics=[Perplexity(), TokenAccuracy()])
    result = model.evaluate(tfpipe.input_fn(data, **options), return_dict=True, verbose=0)
    assert result["perplexity"] == pytest.approx(np.exp(losses.mean()), 1e-5)
    assert 0 < result["token_accuracy"] == pytest.approx((table[inputs].argmax(1) == targets).mean())


@pytest.mark.parametrize("metric", [Perplexity, TokenAccuracy])
def test_metric_requires_weights_unless_unpadded(build, metric, tmp_path):
    data = build(make_corpus(20))
    model = keras.Sequential([keras.Input([None], dtype="int32"), keras.layers.Embedding(*[len(data.vocab)] * 2)])
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=[metric()])
    with pytest.raises(tfpipe.Error, match="as weighted_metrics=, not as metrics="):
        model.evaluate(tfpipe.input_fn(data, batch_size=4, features=model), verbose=0)
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=[metric(padded=False)])
    model.save(tmp_path / "model.keras")
    stream = tfpipe.stream_fn(data, batch_size=2, num_steps=5)
    assert keras.saving.load_model(tmp_path / "model.keras").evaluate(stream) == model.evaluate(stream)


def test_metrics_accept_one_hot_labels_and_nan_padding():
    scores = np.array([[np.log(3), 0], [np.log(3), 0], [np.nan, np.nan]], np.float32)
    for labels in [0, 1, 0], [[0], [1], [0]], [[1, 0], [0, 1], [1, 0]]:
        assert float(Perplexity()(np.array(labels), scores, [1, 1, 0])) == pytest.approx((4 / 3 * 4) ** 0.5)
        assert float(TokenAccuracy()(np.array(labels), scores, [3, 1, 0])) == 0.75


def test_perplexity_detects_logits_when_one_row_sums_to_one():
    scores = np.array([[0, 1], [-1, 3]], np.float32)
    expected = np.exp(np.mean(np.log(np.exp(scores).sum(1)) - scores[:, 0]))
    assert float(Perplexity()(np.array([0, 0]), scores, [1, 1])) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [Perplexity, TokenAccuracy])
def test_metric_single_output_unit_raises(metric):
    with pytest.raises(tfpipe.Error, match="a score for each class"):
        metric()(np.array([0, 1]), np.array([[0.1], [0.9]]), [1, 1])


NORMALIZED = np.array([[0.25, 0.75], [0.5, 0.5]], np.float32)
UNNORMALIZED = np.array([[2.0, 1.0], [0.5, 3.0]], np.float32)


def compute_perplexity(scores, from_logits):
    """Returns the reference perplexity of `scores` when every label is 0."""
    if from_logits:
        return np.exp(np.mean(np.log(np.exp(scores).sum(1)) - scores[:, 0]))
    return np.exp(-np.log(scores[:, 0]).mean())


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize("scores", [NORMALIZED, UNNORMALIZED])
def test_perplexity_from_logits_overrides_detection(scores, from_logits):
    metric = Perplexity.from_config(Perplexity(from_logits=from_logits).get_config())
    assert float(metric(np.zeros(2), scores, [1, 1])) == pytest.approx(compute_perplexity(scores, from_logits))


@pytest.mark.parametrize(
    ("first", "second", "from_logits"), [(UNNORMALIZED, NORMALIZED, True), (NORMALIZED, UNNORMALIZED, False)]
)
def test_perplexity_keeps_first_detection(first, second, from_logits):
    metric = Perplexity()
    metric.update_state(np.zeros(2), second, [0, 0])  # A batch of padding does not set the score type.
    metric.update_state(np.zeros(2), first, [1, 1])
    metric.update_state(np.zeros(2), second, [1, 1])
    assert float(metric.result()) == pytest.approx(compute_perplexity(np.concatenate([first, second]), from_logits))
    metric.reset_state()
    assert float(metric(np.zeros(2), second, [1, 1])) == pytest.approx(compute_perplexity(second, from_logits))


def test_perplexity_keeps_detection_in_compiled_model():
    model = keras.Sequential([keras.Input([2]), keras.layers.Identity()])
    model.compile("sgd", "sparse_categorical_crossentropy", weighted_metrics=[Perplexity()])
    for scores in (UNNORMALIZED, NORMALIZED):
        result = model.evaluate(scores, np.zeros(2), sample_weight=np.ones(2), return_dict=True, verbose=0)
        assert result["perplexity"] == pytest.approx(compute_perplexity(scores, from_logits=True))


def test_perplexity_invalid_from_logits_raises():
    with pytest.raises(tfpipe.Error, match="from_logits"):
        Perplexity(from_logits="yes")
