import os

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.io.conftest import s3, s3_server  # noqa: F401
from tests.support import ROOT, make_corpus, run_python
from tfpipe import Error, Resume, input_fn

pytestmark = pytest.mark.filterwarnings("ignore:.*shuffle=True", "error:Your input ran out of data")
needs_steps_per_execution = pytest.mark.skipif(
    keras.backend.backend() == "torch" and keras.__version__.startswith("3.15."),
    reason="Keras 3.15 rejects steps_per_execution > 1 on PyTorch",
)


@pytest.fixture
def data(build):
    return build(make_corpus(40))


@pytest.mark.process
@pytest.mark.parametrize(
    "backend", ["tensorflow", *(pytest.param(name, marks=pytest.mark.beside) for name in ("jax", "torch"))]
)
def test_resume_after_sigkill_matches_uninterrupted_run(data, tmp_path, backend):
    run_python(ROOT / "tests/training/killed_runs.py", data.path, tmp_path, env=os.environ | {"KERAS_BACKEND": backend})
    expected, killed = (list(np.load(tmp_path / f"{name}.npz").values()) for name in ("uninterrupted", "killed"))
    assert len(expected) > 10
    np.testing.assert_equal(killed, expected)
    assert sorted(os.listdir(tmp_path / "killed")) == ["resume.npz", "step-40.weights.h5"]


def make_model(data, *layer_factories, dim=4, **options):
    """Returns a compiled model that is not built until its first step."""
    keras.utils.set_random_seed(0)
    vocab_size = len(data.vocab)
    model = keras.Sequential(
        [
            keras.layers.Embedding(vocab_size, dim),
            *(make_layer() for make_layer in layer_factories),
            keras.layers.Dense(vocab_size),
        ]
    )
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), **options)
    return model


def make_batches(data, **options):
    single_input_model = keras.Sequential([keras.Input([None], dtype="int32"), keras.layers.Identity()])
    return input_fn(data, **{"batch_size": 4, "num_steps": 16, "features": single_input_model} | options)


def fit_with_resume(model, dataset, directory, stop_after=None, **options):
    """Fits with a checkpoint every 2 steps and returns the weights. Interrupts after `stop_after` executions."""
    call_counter = iter(range(1, 1000))

    def interrupt(batch, logs):
        if next(call_counter) == stop_after:
            raise KeyboardInterrupt

    callbacks = [Resume(dataset, directory, 2), keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)]
    model.fit(dataset, callbacks=callbacks, verbose=0, **options)
    return model.get_weights()


def make_stateful_model(data):
    model = make_model(data, lambda: keras.layers.SimpleRNN(3, stateful=True, return_sequences=True))
    model.build([2, None])
    return model


def enable_lora(model):
    model.build([None, None])
    model.layers[-1].enable_lora(2)
    return model


CASES = {
    "steps_per_execution": (lambda data: make_model(data, steps_per_execution=3), make_batches, {}),
    "infinite_dataset": (
        make_model,
        lambda data: make_batches(data, epochs=None, start_step=3),
        {"steps_per_epoch": 7},
    ),
    "lora": (lambda data: enable_lora(make_model(data)), make_batches, {}),
    "stateful": (make_stateful_model, lambda data: tfpipe.stream_fn(data, batch_size=2, num_steps=12), {}),
}


@pytest.mark.parametrize(
    "case", [pytest.param(name, marks=[needs_steps_per_execution] if "steps" in name else []) for name in CASES]
)
def test_resume_after_interrupt_matches_uninterrupted_run(data, tmp_path, case):
    model_factory, dataset_factory, options = CASES[case]
    expected = fit_with_resume(model_factory(data), dataset_factory(data), tmp_path / "expected", epochs=2, **options)
    with pytest.raises(KeyboardInterrupt):
        fit_with_resume(
            model_factory(data), dataset_factory(data), tmp_path / "parts", stop_after=6, epochs=2, **options
        )
    np.testing.assert_equal(
        fit_with_resume(model_factory(data), dataset_factory(data), tmp_path / "parts", epochs=2, **options), expected
    )


def test_resume_keeps_epoch_order_and_skips_finished_run(data, tmp_path):
    baseline = make_model(data)
    baseline.fit(make_batches(data, epochs=2), verbose=0)
    np.testing.assert_equal(
        fit_with_resume(make_model(data), make_batches(data), tmp_path, epochs=2), baseline.get_weights()
    )
    finished = make_model(data)
    np.testing.assert_equal(fit_with_resume(finished, make_batches(data), tmp_path, epochs=2), baseline.get_weights())
    assert finished.fit(make_batches(data), verbose=0).epoch == [0]  # A later fit without Resume starts at epoch 0.


def test_resume_after_early_stopping_keeps_best_weights(data, tmp_path):
    def train(epochs):
        model, dataset = make_model(data), make_batches(data)
        early_stopping = keras.callbacks.EarlyStopping("loss", min_delta=99, patience=1, restore_best_weights=True)
        history = model.fit(
            dataset, epochs=epochs, verbose=0, callbacks=[early_stopping, Resume(dataset, tmp_path / "run")]
        )
        return history.epoch, model.get_weights()

    best_weights = fit_with_resume(make_model(data), make_batches(data), tmp_path / "one")
    np.testing.assert_equal(train(9), ([0, 1], best_weights))
    np.testing.assert_equal(train(9), ([], best_weights))
    assert train(10)[0] == [2, 3]


def test_resume_with_mismatched_or_corrupt_checkpoint_raises(data, build, tmp_path):
    model, directory = make_model(data), tmp_path / "run"
    fit_with_resume(model, make_batches(data), directory)
    mismatched_datasets = {
        "batch_size=4; this run has 5": make_batches(data, batch_size=5),
        "seed=0; this run has 1": make_batches(data, seed=1),
        "different data": make_batches(build(make_corpus(40)[::-1])),
    }
    for reason, dataset in mismatched_datasets.items():
        with pytest.raises(Error, match=f"checkpoint saved with {reason}"):
            fit_with_resume(model, dataset, directory)
    with pytest.raises(Error, match="cannot be loaded into this model"):
        fit_with_resume(make_model(data, dim=5), make_batches(data), directory)
    (directory / "resume.npz").write_bytes(b"PK")
    with pytest.raises(Error, match="resume.npz is corrupt"):
        fit_with_resume(model, make_batches(data), directory)


def test_resume_with_invalid_arguments_raises(data, tmp_path):
    model, dataset = make_model(data), make_batches(data)
    with pytest.raises(Error, match="input_fn"):
        Resume(tf.data.Dataset.range(3), tmp_path)
    with pytest.raises(Error, match="save_freq"):
        Resume(dataset, tmp_path, "batch")
    with pytest.raises(Error, match="same dataset object"):
        model.fit(dataset.take(2), callbacks=[Resume(dataset, tmp_path)])
    with pytest.raises(Error, match="cannot create the directory"):
        fit_with_resume(model, dataset, f"{data.path}/manifest.json")
    with pytest.raises(Error, match="requires steps_per_epoch"):
        fit_with_resume(model, make_batches(data, epochs=None), tmp_path)


@pytest.mark.parametrize(
    ("dataset_options", "steps_per_epoch", "steps_per_execution"),
    [({}, None, 2), ({"num_steps": None}, None, 5), ({"drop_remainder": True}, None, 4), ({"epochs": None}, 5, 2)],
    ids=["fixed_length", "variable_length", "fixed_batch_size", "steps_per_epoch"],
)
@needs_steps_per_execution
def test_resume_with_steps_per_execution(data, tmp_path, dataset_options, steps_per_epoch, steps_per_execution):
    def train(**options):
        model = make_model(data, steps_per_execution=steps_per_execution)
        dataset = make_batches(data, **dataset_options)
        return fit_with_resume(model, dataset, tmp_path / "run", epochs=3, steps_per_epoch=steps_per_epoch, **options)

    expected = make_model(data)
    expected.fit(make_batches(data, **dataset_options | {"epochs": 3}).take(3 * (steps_per_epoch or 10)), verbose=0)
    with pytest.raises(KeyboardInterrupt):
        train(stop_after=2)
    for actual_weights, expected_weights in zip(train(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(actual_weights, expected_weights, atol=1e-6)


class ScriptedScore(keras.callbacks.Callback):
    """Logs `scores[epoch]` as "score", and sets `stop_training` after `pause_step` steps, as a time limit would."""

    def __init__(self, scores, pause_step):
        super().__init__()
        self.scores, self.pause_step = scores, pause_step

    def on_train_batch_end(self, batch, logs=None):
        if self.model.optimizer.iterations.numpy() == self.pause_step:
            self.model.stop_training = True

    def on_epoch_end(self, epoch, logs=None):
        logs["score"] = self.scores[epoch]


def fit_with_monitors(data, directory, scores, pause_step=None, resume_index=4):
    """Trains for up to 6 epochs of 10 steps. If `resume_index` is None, Resume is not used."""
    model = make_model(data)
    dataset = make_batches(data, shuffle=False)
    monitor = {"monitor": "score", "mode": "min"}
    callbacks = [
        ScriptedScore(scores, pause_step),
        keras.callbacks.EarlyStopping(**monitor, patience=3, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(**monitor, patience=2),
        keras.callbacks.ModelCheckpoint(
            directory / "best" / "{epoch}.weights.h5", **monitor, save_best_only=True, save_weights_only=True
        ),
    ]
    if resume_index is not None:
        callbacks.insert(resume_index, Resume(dataset, directory / "run"))
    return model, model.fit(dataset, epochs=6, callbacks=callbacks, verbose=0)


@pytest.mark.parametrize(
    ("scores", "pause_step", "resume_index"),
    [
        pytest.param([6, 5, 4, 3, 2, 1], 20, 4, id="improving"),
        pytest.param([2, 1, 3, 3, 3, 3], 30, 4, id="best_epoch_before_pause"),
        pytest.param([2, 1, 3, 3, 3, 3], 30, 1, id="resume_before_monitors"),
        pytest.param([2, 1, 3, 3, 3, 3], 43, 4, id="partial_epoch_triggers_early_stopping"),
        pytest.param([2, 1, 3, 3, 3, 3], 33, 0, id="partial_epoch_reduces_learning_rate"),
        pytest.param([4, 3, 2, 1, 5, 5], 55, 4, id="partial_last_epoch"),
    ],
)
def test_resume_after_pause_matches_uninterrupted_run(data, tmp_path, scores, pause_step, resume_index):
    expected, expected_history = fit_with_monitors(data, tmp_path / "expected", scores, resume_index=None)
    fit_with_monitors(data, tmp_path, scores, pause_step, resume_index)
    resumed, history = fit_with_monitors(data, tmp_path, scores, None, resume_index)
    first_epoch = pause_step // 10
    assert history.epoch == expected_history.epoch[first_epoch:]
    assert history.history["learning_rate"] == expected_history.history["learning_rate"][first_epoch:]
    assert history.history["loss"][1:] == expected_history.history["loss"][first_epoch + 1 :]
    np.testing.assert_equal(resumed.get_weights(), expected.get_weights())
    assert sorted(os.listdir(tmp_path / "best")) == sorted(os.listdir(tmp_path / "expected/best"))

    finished, history = fit_with_monitors(data, tmp_path, scores, None, resume_index)
    assert history.epoch == []
    np.testing.assert_equal(finished.get_weights(), expected.get_weights())


def test_resume_after_pause_keeps_partial_epoch_metrics(data, tmp_path):
    _, expected = fit_with_monitors(data, tmp_path / "expected", range(6), resume_index=None)
    fit_with_monitors(data, tmp_path, range(6), pause_step=13)
    _, history = fit_with_monitors(data, tmp_path, range(6))
    assert history.history["loss"] == expected.history["loss"][1:]


def test_resume_before_pausing_callback_saves_at_pause(data, tmp_path):
    model, dataset = make_model(data), make_batches(data)
    model.fit(dataset, callbacks=[Resume(dataset, tmp_path / "run"), ScriptedScore([0], pause_step=3)], verbose=0)
    assert sorted(os.listdir(tmp_path / "run")) == ["resume.npz", "step-3.weights.h5"]


@pytest.mark.parametrize("stop_after", [11, 15])
def test_resume_with_dropout_and_validation(data, tmp_path, stop_after):
    def train(directory, **options):
        model = make_model(data, lambda: keras.layers.Dropout(0.5))
        return fit_with_resume(
            model, make_batches(data), directory, epochs=3, validation_data=make_batches(data, shuffle=False), **options
        )

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", stop_after=stop_after)
    np.testing.assert_equal(train(tmp_path / "run"), train(tmp_path / "expected"))


def test_resume_with_s3_directory(data, tmp_path, s3):  # noqa: F811
    expected = fit_with_resume(make_model(data), make_batches(data), tmp_path / "run", epochs=2)
    with pytest.raises(KeyboardInterrupt):
        fit_with_resume(make_model(data), make_batches(data), "s3://bucket/run", stop_after=15, epochs=2)
    assert s3.find("bucket") == ["bucket/run/resume.npz", "bucket/run/step-14.weights.h5"]
    # Only 6 steps remain, so a run that started again would be interrupted.
    np.testing.assert_equal(
        fit_with_resume(make_model(data), make_batches(data), "s3://bucket/run", stop_after=7, epochs=2), expected
    )
    assert s3.find("bucket") == ["bucket/run/resume.npz", "bucket/run/step-20.weights.h5"]


@pytest.mark.usefixtures("s3")
def test_resume_with_unwritable_directory_raises_before_training(data):
    model = make_model(data)
    with pytest.raises(Error, match="Cannot write s3://missing-bucket/run"):
        fit_with_resume(model, make_batches(data), "s3://missing-bucket/run")
    assert model.optimizer.iterations.numpy() == 0
