"""The errors of graph operations when TF Text is not installed."""

import sys

import pytest

from tfpipe import Error, text


@pytest.fixture(autouse=True)
def hide_tensorflow_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)


def test_default_encoder_layer_error_lists_fixes(build):
    with pytest.raises(
        Error, match=r"(?s)pip install tensorflow-text.*SavedModel.*--normalize=none.*--format=tokenizer"
    ):
        build(["a"]).encoder_layer()


def test_encoder_layer_without_normalizer_needs_no_text(build):
    assert build(["a"], normalize="none").encoder_layer()(["a"])["input_data"].numpy().tolist() == [[1, 4]]


def test_wordpiece_error_omits_normalize_option():
    with pytest.raises(Error, match="WordPiece in a graph") as error:
        text.WordPieceTokenizer(["[UNK]"]).as_tf()
    assert "--normalize" not in str(error.value)
