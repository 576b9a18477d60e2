"""Loads the properties of a pretrained model that a build needs."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from tfpipe.core.errors import Error, StorageError
from tfpipe.core.kernels import FloatArray
from tfpipe.pretrained import keras_preset, static_embeddings, transformers_files
from tfpipe.pretrained.chat.template import ChatTemplate
from tfpipe.pretrained.repository import TOOL_TEMPLATE, ModelRepository
from tfpipe.pretrained.special_tokens import SETTING_NAMES, LoadedTokenizer, get_extra_tokens, get_named_tokens
from tfpipe.pretrained.tokenizer_object import check_same_ids, open_tokenizer_object
from tfpipe.text.subwords.tokenizer import SubwordTokenizer

_NO_LIMIT = 10**9  # transformers writes 1e30 for an unknown maximum length.
# The position ids of these model types start at 2.
_OFFSET_POSITION_MODEL_TYPES = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")


@dataclass(frozen=True)
class PretrainedModel:
    name: str
    revision: str | None  # The commit on Hugging Face; None for a directory or an object.
    tokenizer: SubwordTokenizer  # Its `vocab` has the model's special token ids.
    max_length: int | None  # The maximum sequence length, including special tokens.
    special_token_template: dict[str, Any]  # A `SpecialTokenTemplate`, in the form that the manifest stores.
    chat: ChatTemplate  # Its source is empty if the model has none.
    id2label: dict[str, str]  # As in config.json, where the ids are strings. Empty if the model has none.
    embeddings: FloatArray | None = None  # The matrix of a static-embedding model, if it was requested.

    @classmethod
    def load(cls, source: Any, *, with_embeddings: bool = False) -> Self:
        """Reads a directory or a tokenizer object, or downloads `org/model[@revision]` from Hugging Face."""
        if isinstance(source, str | os.PathLike):
            repository = ModelRepository.open(source)
            with _add_model_name(repository.name):
                return cls._from_repository(repository, with_embeddings)
        with open_tokenizer_object(source) as repository, _add_model_name(repository.name):
            model = cls._from_repository(repository, with_embeddings=False)
            check_same_ids(source, model.tokenizer)
            return model

    @property
    def special_token_ids(self) -> dict[str, int | None]:
        """pad_id, start_id, end_id, unk_id and, if the model has one, mask_id."""
        return self.tokenizer.vocab.special_token_ids

    @classmethod
    def _from_repository(cls, repository: ModelRepository, with_embeddings: bool) -> Self:
        settings = repository.parse_json("tokenizer_config.json")
        if "added_tokens_decoder" not in settings:  # In files older than that key, the map takes precedence.
            settings |= repository.parse_json("special_tokens_map.json")
        config = repository.parse_json("generation_config.json")
        config |= {key: value for key, value in repository.parse_json("config.json").items() if value is not None}
        embeddings = None
        if keras_preset.is_keras_preset(repository):
            loaded = keras_preset.load_preset_tokenizer(repository)
            config = keras_preset.read_preset_config(repository, loaded)
        elif static_embeddings.is_static_model(config):
            loaded = static_embeddings.load_static_tokenizer(repository, settings)
            settings, config = {}, {}  # Their limits are those of the model that was distilled.
            if with_embeddings:
                embeddings = static_embeddings.read_matrix(repository, loaded.tokenizer.vocab_size)
        else:
            loaded = transformers_files.load_tokenizer(repository, settings, config)
        return cls(
            name=repository.name,
            revision=repository.revision,
            tokenizer=loaded.tokenizer,
            max_length=_get_max_length(settings, config),
            special_token_template=_build_special_token_template(loaded, config),
            chat=_read_chat_template(repository, settings, loaded),
            id2label=config.get("id2label") or {},
            embeddings=embeddings,
        )


@contextlib.contextmanager
def _add_model_name(name: str) -> Iterator[None]:
    """Converts an exception from reading a model's files to an Error that begins with the option and `name`."""
    try:
        yield
    except StorageError:
        raise
    except Error as error:
        raise Error(f"--pretrained={name}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Error(
            f"--pretrained={name}: its tokenizer or configuration files are not in the format that transformers "
            f"writes, nor in keras-hub's ({type(error).__name__}: {error})."
        ) from None


def _read_chat_template(repository: ModelRepository, settings: dict[str, Any], loaded: LoadedTokenizer) -> ChatTemplate:
    """Returns the template from chat_template.jinja or, without that file, from the "chat_template" setting."""
    setting = settings.get("chat_template") or ""
    if isinstance(setting, list):
        sources = {entry["name"]: entry["template"] for entry in setting}
    else:
        sources = {"default": setting}
    if "chat_template.jinja" in repository.file_contents:
        sources = {
            "default": repository.file_contents["chat_template.jinja"],
            "tool_use": repository.file_contents.get(TOOL_TEMPLATE),
        }
    eos_settings = [
        repository.parse_json(name).get("eos_token_id") for name in ("generation_config.json", "config.json")
    ]
    stop_ids: set[Any] = {i for ids in eos_settings for i in (ids if isinstance(ids, list) else [ids])}
    vocab, token_ids = loaded.tokenizer.vocab, loaded.token_ids
    inferred = {SETTING_NAMES[id_name][0]: vocab[i] for id_name, i in token_ids.items() if i is not None}
    # As in transformers, a bos_token that is explicitly null stays undefined.
    tokens = {
        name: token for name, token in (inferred | get_named_tokens(settings)).items() if settings.get(name, token)
    }
    assert vocab.end_id is not None
    return ChatTemplate(
        source=sources.get("default", ""),
        tokens=tokens,
        extra_tokens=get_extra_tokens(settings),
        tool_source=sources.get("tool_use"),
        stop_ids=sorted(stop_ids.intersection(loaded.added_ids)),
    ).with_end_id(vocab.end_id)


def _get_max_length(settings: dict[str, Any], config: dict[str, Any]) -> int | None:
    """Returns the smaller of the model's position count and the tokenizer's limit, or None if both are unset."""
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if positions and config.get("model_type") in _OFFSET_POSITION_MODEL_TYPES:
        positions -= 2
    limits = (positions, settings.get("model_max_length"))
    return min((int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)


def _build_special_token_template(loaded: LoadedTokenizer, config: dict[str, Any]) -> dict[str, Any]:
    """Returns the special tokens around a row's texts, under the keys that the manifest stores."""
    token_ids = loaded.tokenizer.vocab.special_token_ids
    prefix, separator, suffix, pair_type_id = loaded.template
    return {
        "pad": token_ids["pad_id"],
        "start": token_ids["start_id"],
        "end": token_ids["end_id"],
        "before": prefix,
        "between": separator,
        "after": suffix,
        "pair_type": pair_type_id,
        "decoder_start": config.get("decoder_start_token_id", token_ids["start_id"]),
        "before_target": prefix,
        "after_target": suffix or [token_ids["end_id"]],
    }
