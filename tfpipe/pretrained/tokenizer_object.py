"""Converts a tokenizer object of keras-hub or transformers to files, so that a build needs only its content."""

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from tfpipe import io
from tfpipe.core.errors import Error, quote_text
from tfpipe.pretrained.repository import ModelRepository
from tfpipe.text.subwords.tokenizer import SubwordTokenizer

_MODEL_CONFIG_FILES = ("config.json", "generation_config.json")
# The backend already has these settings' effect, and may have been edited since.
_APPLIED_SETTINGS = ("do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space")
_PROBE_TEXT = "The quick Fox, number 7, is in the garden."


@contextlib.contextmanager
def open_tokenizer_object(tokenizer: Any) -> Iterator[ModelRepository]:
    """Yields the files that `tokenizer` saves, which exist until the block ends."""
    is_keras = hasattr(tokenizer, "save_to_preset") and hasattr(tokenizer, "token_to_id")
    if not (is_keras or (hasattr(tokenizer, "save_pretrained") and hasattr(tokenizer, "convert_tokens_to_ids"))):
        holder = getattr(tokenizer, "preprocessor", None) or tokenizer
        attribute = "tokenizer" if holder is tokenizer else "preprocessor.tokenizer"
        hint = f" Pass its .{attribute}." if hasattr(holder, "tokenizer") else ""
        raise Error(
            "--pretrained takes a model's name, its directory, or a tokenizer of keras-hub or transformers; got "
            f"{type(tokenizer).__name__}.{hint}"
        )
    name = type(tokenizer).__name__
    with tempfile.TemporaryDirectory() as directory:
        try:
            (tokenizer.save_to_preset if is_keras else tokenizer.save_pretrained)(directory)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise Error(f"--pretrained={name}: it cannot save its files ({type(error).__name__}: {error}).") from None
        repository = ModelRepository.open(directory)
        if is_keras:
            changes = _read_keras_state(tokenizer, repository)
        else:
            changes = _read_model_configs(tokenizer.name_or_path) | _remove_call_state(repository)
        yield dataclasses.replace(repository, name=name, file_contents=repository.file_contents | changes)


def _read_keras_state(tokenizer: Any, repository: ModelRepository) -> dict[str, str]:
    """Returns tokenizer.json with split_on_cjk, which keras-hub does not save."""
    if not (hasattr(tokenizer, "split_on_cjk") and (layer := repository.parse_json("tokenizer.json"))):
        return {}
    layer["config"]["split_on_cjk"] = tokenizer.split_on_cjk
    return {"tokenizer.json": json.dumps(layer)}


def _remove_call_state(repository: ModelRepository) -> dict[str, str]:
    """Returns the files without the last call's padding and truncation, which would change the fingerprint."""
    if "tokenizer.json" not in repository.file_contents:
        return {}
    settings = repository.parse_json("tokenizer_config.json")
    return {
        "tokenizer.json": json.dumps(repository.parse_json("tokenizer.json") | {"padding": None, "truncation": None}),
        "tokenizer_config.json": json.dumps({x: settings[x] for x in settings if x not in _APPLIED_SETTINGS}),
    }


def _read_model_configs(name_or_path: str) -> dict[str, str]:
    """Returns the model's configuration files, which hold the decoder's first token, if they are on this machine."""
    from huggingface_hub import errors, try_to_load_from_cache  # Slow to import.

    paths: dict[str, Any] = {}
    if os.path.isdir(name_or_path):
        paths = {name: os.path.join(name_or_path, name) for name in _MODEL_CONFIG_FILES}
    elif name_or_path:
        with contextlib.suppress(errors.HFValidationError):
            paths = {name: try_to_load_from_cache(name_or_path, name) for name in _MODEL_CONFIG_FILES}
    return {name: io.read_text(path) for name, path in paths.items() if isinstance(path, str) and os.path.isfile(path)}


def check_same_ids(original: Any, converted: SubwordTokenizer) -> None:
    """Raises an Error if the `original` object runs code of its own that changes the ids of a sample text."""
    if not hasattr(original, "save_pretrained"):
        return  # A subclass of a keras-hub tokenizer has been rejected by its name.
    if original.encode(_PROBE_TEXT, add_special_tokens=False) != converted.encode(_PROBE_TEXT):
        raise Error(f"it gives other ids for {quote_text(_PROBE_TEXT)} than the files that it saves.")
