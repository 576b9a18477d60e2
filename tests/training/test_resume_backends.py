"""Runs the tests of Resume and the metrics on the other Keras backends, each in a separate process."""

import os

import pytest

from tests.support import ROOT, run_python

# These check the logic of pauses and monitors, which is the same on every backend, with several fits each.
BACKEND_INDEPENDENT_CASES = (
    "improving or before_monitors or partial_epoch_triggers or partial_epoch_reduces or partial_last_epoch or raises "
    "or s3_directory"
)


@pytest.mark.beside
@pytest.mark.process
@pytest.mark.parametrize("backend", ["jax", "torch"])
@pytest.mark.parametrize("path", ["tests/training/test_resume.py", "tests/test_metrics.py"])
def test_training_on_backend(backend, path):
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not process", path]
    arguments += ["-k", f"not (test_resume and ({BACKEND_INDEPENDENT_CASES}))"]
    result = run_python(*arguments, check=False, cwd=ROOT, env=os.environ | {"KERAS_BACKEND": backend})
    assert result.returncode == 0, result.stdout + result.stderr
