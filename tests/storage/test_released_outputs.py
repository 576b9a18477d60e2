"""Compares batches, features, predictions and resumed runs with those that released/write_fixtures.py recorded."""

import json
import shutil

import keras
import pytest

import tfpipe
import tfpipe.graph
from tests.storage.released import write_fixtures
from tests.support import ROOT

pytestmark = pytest.mark.slow
RELEASED = ROOT / "tests/storage/released/0.3.0"
BATCHES, FEATURES, MODELS = (
    json.loads((RELEASED / f"{name}.json").read_text()) for name in ("batches", "features", "models")
)


def get_case_id(case):
    target = case.get("target", case["options"].get("target"))
    return "-".join([case["dataset"], str(target[0] if isinstance(target, list) else target), *case["options"]])


@pytest.mark.parametrize("case", BATCHES, ids=get_case_id)
def test_input_fn_gives_released_batches(case):
    actual = write_fixtures.describe_batches(RELEASED / case["dataset"], case["target"], case["options"])
    assert actual["first_batch"] == case["first_batch"]
    assert actual["batch_count"] == case["batch_count"]
    assert actual["digest"] == case["digest"]


@pytest.mark.parametrize("case", FEATURES, ids=get_case_id)
def test_features_gives_released_tensors(case):
    actual = tfpipe.load(RELEASED / case["dataset"]).features(write_fixtures.TEXTS, **case["options"])
    assert write_fixtures.describe_tensors(actual) == case["features"]


def test_load_model_with_released_encoder_layer_and_metrics():
    actual = write_fixtures.evaluate_encoder_model(keras.saving.load_model(RELEASED / "encoder.keras"))
    assert actual["scores"] == [pytest.approx(row) for row in MODELS["scores"]]
    assert actual["metrics"] == pytest.approx(MODELS["metrics"], rel=1e-5)


def test_resume_continues_released_checkpoint(tmp_path):
    directory = shutil.copytree(RELEASED / "resume_interrupted", tmp_path / "run")
    weights, history = write_fixtures.train_model(RELEASED / "labels", directory)
    assert history.epoch == [1, 2]
    assert weights == pytest.approx(MODELS["final_weights"], abs=1e-4)
    assert history.history["perplexity"] == pytest.approx(MODELS["perplexity"][1:], rel=1e-4)


def test_resume_keeps_released_early_stop(tmp_path):
    directory = shutil.copytree(RELEASED / "resume_stopped_early", tmp_path / "run")
    weights, history = write_fixtures.train_model(RELEASED / "labels", directory)
    assert history.epoch == []
    assert weights == MODELS["best_weights"]
