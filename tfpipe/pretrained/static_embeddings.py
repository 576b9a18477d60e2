"""Reads a static-embedding model in model2vec's format."""

import json
from typing import Any

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, FloatArray
from tfpipe.pretrained.repository import ModelRepository
from tfpipe.pretrained.special_tokens import CONVENTIONAL_TOKENS, InputTemplate, LoadedTokenizer, get_named_tokens
from tfpipe.pretrained.tokenizer_file import load_tokenizer_json
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec

_TENSOR_FILE = "model.safetensors"
_DTYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{prefix}{8 * size}": f"<{prefix.lower()}{size}" for prefix in "IU" for size in (1, 2, 4, 8)
}


def is_static_model(config: dict[str, Any]) -> bool:
    """Returns whether `config` is model2vec's. Only a distilled model has a model_type."""
    if "model_type" in config:
        return bool(config["model_type"] == "model2vec")
    return "embedding_dtype" in config or "normalize" in config


def load_static_tokenizer(repository: ModelRepository, settings: dict[str, Any]) -> LoadedTokenizer:
    """Loads tokenizer.json, with a template that adds no special tokens, since the model averages a text's own.

    The file's post-processor is that of the model that was distilled, and may have ids from before pruning.
    """
    if "tokenizer.json" not in repository.file_contents:
        raise Error("this model2vec model has no tokenizer.json.")
    text = repository.file_contents["tokenizer.json"]
    # Distillation may remove every special token but PAD and UNK, so END falls back to those.
    end_tokens = [token for name in ("end_id", "pad_id", "unk_id") for token in CONVENTIONAL_TOKENS[name]]
    pieces = TokenizerSpec(text).tokens
    end_token = next((token for token in end_tokens if token in pieces), None)
    pad_token = next((token for token in CONVENTIONAL_TOKENS["pad_id"] if token in pieces), None)
    named_tokens = {name: token for name, token in get_named_tokens(settings).items() if token in pieces}
    loaded = load_tokenizer_json(text, {"sep_token": end_token, "pad_token": pad_token} | named_tokens, {})
    return loaded._replace(template=InputTemplate([], [], []))


def read_matrix(repository: ModelRepository, vocab_size: int) -> FloatArray:
    """Returns the float32 vector of each id: its row of "embeddings", through "mapping" and times "weights"."""
    if not (paths := repository.fetch_files([_TENSOR_FILE])):
        raise Error(f"this model2vec model has no {_TENSOR_FILE}.")
    tensors = _parse_safetensors(io.read_bytes(paths[_TENSOR_FILE]))
    if "embeddings" not in tensors or tensors["embeddings"].ndim != 2 or not tensors["embeddings"].size:
        raise Error(f"its {_TENSOR_FILE} has no dense matrix named embeddings.")
    matrix, mapping, weights = tensors["embeddings"], tensors.get("mapping"), tensors.get("weights")
    if mapping is None and len(matrix) != vocab_size:
        raise Error(
            f"its embedding matrix has {len(matrix):,} rows, but its tokenizer has {vocab_size:,} tokens. "
            f"{_TENSOR_FILE} and tokenizer.json must come from the same model."
        )
    for name, tensor in {"mapping": mapping, "weights": weights}.items():
        if tensor is not None and tensor.shape != (vocab_size,):
            raise Error(f"its tensor {name} has the shape {tensor.shape}, but its tokenizer has {vocab_size:,} tokens.")
    if mapping is not None:
        if mapping.dtype.kind == "f" or not 0 <= mapping.min() <= mapping.max() < len(matrix):
            raise Error(f"its tensor mapping must hold row indices from 0 to {len(matrix) - 1:,}.")
        matrix = matrix[mapping]
    matrix = matrix.astype(np.float32)  # model2vec stores no scale for int8, and uses the integers as they are.
    if weights is not None:
        matrix *= weights.astype(np.float32)[:, None]
    if not (is_finite := np.isfinite(matrix).all(axis=1)).all():
        raise Error(f"the vector of id {int(is_finite.argmin()):,} in its {_TENSOR_FILE} is not finite.")
    return matrix


def _parse_safetensors(data: bytes) -> dict[str, Array]:
    """Returns views of the tensors. The format is the size of a JSON header in 8 bytes, that header, and the values."""
    values_offset, tensors = 8 + int.from_bytes(data[:8], "little"), {}
    try:
        header = json.loads(data[8:values_offset])
        for name in header.keys() - {"__metadata__"}:
            entry = header[name]
            if entry["dtype"] not in _DTYPES:
                raise Error(f"its {_TENSOR_FILE} has the dtype {entry['dtype']!r}; expected {', '.join(_DTYPES)}.")
            start, stop = (values_offset + offset for offset in entry["data_offsets"])
            tensors[name] = np.frombuffer(memoryview(data)[start:stop], _DTYPES[entry["dtype"]]).reshape(entry["shape"])
    except Error:
        raise
    except ValueError, TypeError, LookupError, AttributeError, RecursionError:
        raise Error(f"its {_TENSOR_FILE} is truncated or is not a safetensors file. Download it again.") from None
    return tensors
