"""batches.json and encoder.keras were written by release 0.2.0."""

import hashlib
import json

import keras
import pytest
import tensorflow as tf

import tfpipe
import tfpipe.graph
from tests.pipeline.support import read_batches, to_python
from tests.support import ROOT

RELEASED = ROOT / "tests/storage/released/0.2.0"


@pytest.mark.parametrize("case", json.loads((RELEASED / "batches.json").read_text()))
def test_input_fn_matches_released_batches(case):
    batches = read_batches(tfpipe.input_fn(RELEASED / case["folder"], batch_size=16, **case["options"]))
    assert batches[0][0]["input_data"][0] == case["first_row"]
    assert hashlib.sha256(json.dumps(batches, sort_keys=True).encode()).hexdigest()[:16] == case["digest"]


def test_released_encoder_layer_loads():
    texts, keywords = ["the baker sells some apples", "a dog " * 9], ["baker sell", ""]
    actual = keras.saving.load_model(RELEASED / "encoder.keras")([tf.constant(texts), tf.constant(keywords)])
    expected = tfpipe.load(RELEASED / "words").features(texts, keywords, num_steps=12, truncate=True, padding_mask=True)
    assert to_python(actual) == to_python(expected)
