"""Static-embedding models in model2vec's format."""

import json

import numpy as np
import pytest

import tfpipe
from tests.pretrained.support import make_added_token
from tests.pretrained.tiny_models import build_dataset, read_tokens, write_files
from tfpipe import Error
from tfpipe.commands.verify import verify_path
from tfpipe.pretrained.model import PretrainedModel

PIECES = ["[PAD]", "[UNK]", "the", "dog", "##s"]
TOKENIZER = {
    "added_tokens": [make_added_token("[UNK]", 1)],
    "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 101], "sep": ["[SEP]", 102]},
    "model": {
        "type": "WordPiece",
        "vocab": {piece: i for i, piece in enumerate(PIECES)},
        **{"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    },
}
MATRIX = np.arange(10, dtype=np.float32).reshape(5, 2)
TEXTS = ["The dogs", "dog"]


def write_static_model(directory, **tensors):
    header, values = {"__metadata__": {}}, b""
    for name, tensor in tensors.items():
        dtype = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}"
        header[name] = {
            "dtype": dtype,
            "shape": tensor.shape,
            "data_offsets": [len(values), len(values) + tensor.nbytes],
        }
        values += tensor.tobytes()
    encoded_header = json.dumps(header).encode()
    content = len(encoded_header).to_bytes(8, "little") + encoded_header + values
    files = {"config.json": {"normalize": True}, "tokenizer.json": TOKENIZER, "model.safetensors": content}
    return write_files(directory / "model", files)


def test_build_stores_matrix_and_adds_no_special_tokens(tmp_path):
    dataset = build_dataset(tmp_path, write_static_model(tmp_path, embeddings=MATRIX), TEXTS)
    np.testing.assert_array_equal(dataset.embeddings, MATRIX)
    assert read_tokens(dataset) == [[2, 3, 4], [3]]
    assert dataset.manifest.model.special_token_template["before"] == []
    assert dataset.manifest.model.special_token_template["after"] == []
    assert verify_path(dataset.path).startswith("OK")
    reused = build_dataset(tmp_path / "reused", None, TEXTS, reuse=tmp_path / "out")
    np.testing.assert_array_equal(reused.embeddings, MATRIX)


def test_changed_matrix_changes_fingerprint(tmp_path):
    build_dataset(tmp_path, write_static_model(tmp_path, embeddings=MATRIX), TEXTS)
    with pytest.raises(Error, match="holds another build"):
        build_dataset(tmp_path, write_static_model(tmp_path, embeddings=MATRIX + 1), TEXTS)


def test_build_embeddings_needs_static_model(tmp_path):
    directory = write_static_model(tmp_path, embeddings=MATRIX)
    dataset = tfpipe.build_embeddings(pretrained=directory, output_dir=tmp_path / "out")
    np.testing.assert_array_equal(dataset.embeddings, MATRIX)
    write_files(directory, {"config.json": {"model_type": "bert"}, "tokenizer_config.json": {"sep_token": "[PAD]"}})
    with pytest.raises(Error, match="not a static-embedding model"):
        tfpipe.build_embeddings(pretrained=directory, output_dir=tmp_path / "other")


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_mapping_and_weights_are_applied(tmp_path, dtype):
    tensors = {"mapping": np.array([0, 1, 1, 0, 1], np.int32), "weights": np.array([0, 1, 0.5, 2, 100])}
    directory = write_static_model(tmp_path, embeddings=np.array([[1, -2], [127, 4]], dtype), **tensors)
    matrix = PretrainedModel.load(directory, with_embeddings=True).embeddings
    assert matrix.dtype == np.float32
    assert matrix.tolist() == [[0, 0], [127, 4], [63.5, 2], [2, -4], [12700, 400]]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"embeddings": MATRIX[:4]}, "matrix has 4 rows, but its tokenizer has 5 tokens"),
        ({"embeddings": MATRIX, "weights": np.ones(6)}, r"weights has the shape \(6,\), but its tokenizer has 5"),
        ({"embeddings": MATRIX, "mapping": np.zeros(4, np.int64)}, r"mapping has the shape \(4,\)"),
        ({"embeddings": MATRIX, "mapping": np.arange(5) - 1}, "row indices from 0 to 4"),
        ({"embeddings": MATRIX, "weights": np.array([1, 1, 1, np.nan, 1])}, "vector of id 3 .* is not finite"),
        ({"embeddings": MATRIX.astype(np.complex64)}, "dtype 'C64'"),
        ({"embeddings.data": MATRIX}, "no dense matrix"),
    ],
)
def test_load_invalid_tensors_raises(tmp_path, tensors, message):
    with pytest.raises(Error, match=message):
        PretrainedModel.load(write_static_model(tmp_path, **tensors), with_embeddings=True)


@pytest.mark.parametrize("size", [0, 20, -4])
def test_load_truncated_file_raises(tmp_path, size):
    path = write_static_model(tmp_path, embeddings=MATRIX) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(Error, match="is truncated"):
        PretrainedModel.load(path.parent, with_embeddings=True)


@pytest.mark.beside
def test_published_model_equals_safetensors_and_tokenizers(tmp_path, hub):
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    name = "minishlab/potion-base-8M"
    expected_matrix = load_file(hub(name, "model.safetensors"))["embeddings"]
    expected_ids = Tokenizer.from_file(hub(name, "tokenizer.json")).encode(TEXTS[0], add_special_tokens=False).ids
    dataset = build_dataset(tmp_path, name, TEXTS)
    assert np.array_equal(dataset.embeddings, expected_matrix)
    features = dataset.features(TEXTS[:1], target=None, features=["input_ids"])
    assert features["input_ids"].numpy().tolist() == [expected_ids]
