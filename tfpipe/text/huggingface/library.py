"""Runs a tokenizer.json in the tokenizers library, version 0.x or 1."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from tfpipe.core.errors import Error, import_extra
from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.bpe.model import ALPHABET
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec
from tfpipe.text.subwords.tokenizer import BlockEncoder
from tfpipe.text.subwords.word_cache import WordCache
from tfpipe.text.unigram.model import BYTE_PIECES

_UNMATCHABLE = "\U0010fffe\U0010ffff"  # Unicode noncharacters, for pieces that no text should match.


class LibraryPipeline:
    """Runs a tokenizer.json that `NativePipeline` does not support.

    Args:
        unsupported_feature: The feature that requires the library, for error messages.
        allowed_ids: The special tokens that are matched in text. All others are encoded as ordinary text.
        is_split_into_words: If True, a byte-level model adds a space before each text.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        unsupported_feature: str,
        allowed_ids: frozenset[int] = frozenset(),
        is_split_into_words: bool = False,
    ) -> None:
        self._spec, self.unsupported_feature = spec, unsupported_feature
        library = import_extra("tokenizers", "huggingface", f"A tokenizer.json with {unsupported_feature}")
        model = _hide_special_tokens(spec)
        # The library assigns a hidden special token a new id after the pieces, which `encode` maps back.
        pieces = {piece for piece, _ in model["vocab"]} if spec.model_type == "Unigram" else model["vocab"]
        renumbered = [token for token in spec.added_tokens if token.content not in pieces]
        new_ids = {token.id: i for i, token in enumerate(renumbered, len(model["vocab"]))}
        self._original_ids = np.arange(len(spec.tokens) + len(renumbered), dtype=np.int32)
        self._original_ids[list(new_ids.values())] = list(new_ids)
        added_tokens = [
            token._replace(id=new_ids.get(token.id, token.id), special=token.special and token.id not in allowed_ids)
            for token in spec.added_tokens
        ]
        config = spec.config | {"padding": None, "truncation": None, "post_processor": None}
        self._decoder = _load_tokenizer(library, config)
        if is_split_into_words and spec.is_byte_level:
            config["pre_tokenizer"] = add_prefix_space(spec.get_steps("pre_tokenizer"))
        self._config: dict[str, Any] = config | {
            "model": model,
            "added_tokens": [token._asdict() for token in added_tokens],
        }
        self._library, self._encode = library, _create_block_encoder(library, self._config)

    def encode(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        return self._encode(texts).map_values(self._original_ids)

    def encode_text(self, text: str) -> list[int]:
        return self.encode(Strings.from_text(text)).values.tolist()

    def decode(self, ids: list[int]) -> str:
        return str(self._decoder.decode(ids, skip_special_tokens=False))

    def align(self, texts: Strings) -> AlignedPieces:
        """Always raises an Error, because the library provides no offsets."""
        raise Error(
            f"This tokenizer.json has {self.unsupported_feature}, so it runs in the tokenizers library, which "
            "provides no offsets. They are needed for --spans_field and --answer_field, but not to encode or tokenize."
        )

    def count_dropped_bytes(self, texts: Strings) -> IntArray:
        if self._dropped_byte_encoder is None:
            return np.zeros(len(texts), np.int64)
        ids, first_id = self._dropped_byte_encoder(texts), len(self._original_ids)
        return ids.filter_values((ids.values >= first_id) & (ids.values < first_id + len(BYTE_PIECES))).lengths

    @cached_property
    def _dropped_byte_encoder(self) -> BlockEncoder | None:
        """An encoder that emits a new id for each byte that the model drops; None if the model drops none.

        Only BPE drops bytes. The library does not report them, so this runs a copy of the model with fallback pieces.
        """
        model, first_id = self._config["model"], len(self._original_ids)
        pieces = model["vocab"].keys() if self._spec.model_type == "BPE" else None
        if pieces is None or model.get("unk_token") is not None or model.get("byte_fallback"):
            return None
        if self._spec.is_byte_level:  # Each character of a pre-token represents one byte.
            if pieces >= set(ALPHABET) and not model.get("end_of_word_suffix"):
                return None
            overrides = {
                "unk_token": _UNMATCHABLE,
                "fuse_unk": False,
                "vocab": model["vocab"] | {_UNMATCHABLE: first_id},
            }
        else:
            overrides = {
                "byte_fallback": True,
                "vocab": model["vocab"] | {piece: i for i, piece in enumerate(BYTE_PIECES, first_id)},
            }
        # Listing the added tokens as pieces keeps their ids below `first_id`.
        overrides["vocab"] |= {token["content"]: token["id"] for token in self._config["added_tokens"]}
        return _create_block_encoder(self._library, self._config | {"model": model | overrides})


def _create_block_encoder(library: Any, config: dict[str, Any]) -> BlockEncoder:
    """Loads the tokenizer.json `config` into `library`, and returns a function that encodes a block with it."""
    tokenizer, options = _load_tokenizer(library, config), {"add_special_tokens": False}
    if hasattr(library, "CompiledTokenizer"):
        options["encode_special_tokens"] = True
    else:
        tokenizer.encode_special_tokens = True

    def encode(texts: Strings) -> Ragged:
        text_list = texts.tolist()
        try:
            encodings = tokenizer.encode_batch(text_list, **options)
        except MemoryError:
            raise
        except Exception as error:  # Version 0.x raises nothing more specific.
            raise Error(f"The tokenizers library cannot encode a text with this tokenizer.json: {error}") from None
        return Ragged.from_lists([encoding.ids for encoding in encodings])

    return encode


def _load_tokenizer(library: Any, config: dict[str, Any]) -> Any:
    try:
        tokenizer = library.Tokenizer.from_str(json.dumps(config))
        return tokenizer.compile() if hasattr(library, "CompiledTokenizer") else tokenizer
    except Exception as error:  # Version 0.x raises nothing more specific.
        raise Error(f"this is not a tokenizer.json that tokenizers {library.__version__} reads ({error}).") from None


def add_prefix_space(steps: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns a pre-tokenizer that adds a space before the text and then runs `steps`.

    If ByteLevel is not the first step, its `add_prefix_space` would add a space before every split.
    """
    if steps[0]["type"] == "ByteLevel":
        steps = [steps[0] | {"add_prefix_space": True}, *steps[1:]]
    else:
        steps = [{"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}, *steps]
    return {"type": "Sequence", "pretokenizers": steps}


def _hide_special_tokens(spec: TokenizerSpec) -> dict[str, Any]:
    """Returns the model config with its special tokens renamed, so that no text matches them.

    Otherwise T5's model would match the piece </s> in ordinary text.
    """
    model = dict(spec.model)
    renamed = {spec.tokens[i]: f"{_UNMATCHABLE}{i}" for i in spec.hidden_ids}
    if spec.model_type == "Unigram":
        return model | {"vocab": [[renamed.get(piece, piece), score] for piece, score in model["vocab"]]}
    if spec.model_type == "BPE":
        model |= {"dropout": None, "merges": spec.list_visible_merges()}
    if model.get("unk_token") in renamed:
        model["unk_token"] = renamed[model["unk_token"]]
    return model | {"vocab": {renamed.get(piece, piece): i for piece, i in model["vocab"].items()}}
