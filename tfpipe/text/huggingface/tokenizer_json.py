"""Parses a tokenizer.json, for both the native and the library pipeline."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfpipe.core.errors import Error

_MAX_UNUSED_IDS = 1 << 20


class AddedToken(NamedTuple):
    """A token that is matched in the text before the model runs."""

    id: int
    content: str
    special: bool
    normalized: bool  # If True, it is matched after normalization.
    lstrip: bool
    rstrip: bool
    single_word: bool


class TokenizerSpec:
    """A parsed tokenizer.json, with the text of every id and the ids of its special tokens."""

    def __init__(self, tokenizer_json: str, like_transformers: bool = False) -> None:
        self.like_transformers = like_transformers
        self.config: dict[str, Any] = json.loads(tokenizer_json)
        self.model: dict[str, Any] = self.config["model"]
        self.model_type: str = self.model.get("type") or _infer_model_type(self.model)
        vocab = self.model["vocab"]
        self.piece_ids: dict[str, int] = (
            {piece: i for i, (piece, _) in enumerate(vocab)} if isinstance(vocab, list) else vocab
        )
        self.added_tokens = self._parse_added_tokens()
        self.tokens = self._build_token_list()
        self.unk_id: int | None = self.model.get("unk_id", self.piece_ids.get(self.model.get("unk_token")))
        special_ids = {token.id for token in self.added_tokens if token.special}
        self.special_ids = sorted(special_ids if self.unk_id is None else special_ids | {self.unk_id})

    @property
    def hidden_ids(self) -> list[int]:
        """The special token ids that the model must not match in text.

        In BPE, a one-character token stays matchable, since no other pieces can represent that character.
        """
        return [i for i in self.special_ids if self.model_type != "BPE" or len(self.tokens[i]) > 1]

    @property
    def is_byte_level(self) -> bool:
        return any(step["type"] == "ByteLevel" for step in self.get_steps("pre_tokenizer"))

    def get_scores(self) -> list[float]:
        """Returns a Unigram model's scores. Their last bit breaks ties between segmentations, as of "-------"."""
        scores = [float(score) for _, score in self.model["vocab"]]
        return scores if self.like_transformers else list(map(_round_like_library, scores))

    def list_visible_merges(self) -> list[list[str]]:
        """Returns a BPE model's merges, except for those whose inputs or result include one of `hidden_ids`."""
        hidden, prefix = {self.tokens[i] for i in self.hidden_ids}, self.model.get("continuing_subword_prefix") or ""
        pairs = iter_merge_pairs(self.model)
        return [[left, right] for left, right in pairs if hidden.isdisjoint((left, right, left + right[len(prefix) :]))]

    def get_steps(self, component: str) -> list[dict[str, Any]]:
        """Returns the steps of a `component` such as "normalizer" or "decoder", with nested sequences flattened."""
        return flatten_steps(self.config.get(component))

    def _parse_added_tokens(self) -> list[AddedToken]:
        """Gives each added token its piece's id or the next free id. Like the library, it ignores the file's ids."""
        added: dict[str, AddedToken] = {}
        next_id = len(self.model["vocab"])
        for entry in self.config.get("added_tokens") or []:
            if content := entry["content"]:
                token_id = added[content].id if content in added else self.piece_ids.get(content, next_id)
                added[content] = AddedToken(token_id, content, *(bool(entry[flag]) for flag in AddedToken._fields[2:]))
                if token_id == next_id:
                    next_id += 1
        return list(added.values())

    def _build_token_list(self) -> list[str]:
        """Returns the text of each id, or "" for an unused id."""
        vocab = self.model["vocab"]
        pieces = [piece for piece, _ in vocab] if isinstance(vocab, list) else list(vocab)
        ids = list(range(len(vocab)) if isinstance(vocab, list) else vocab.values())
        pieces += [token.content for token in self.added_tokens]
        ids += [token.id for token in self.added_tokens]
        if not ids or set(map(type, ids)) != {int} or not 0 <= min(ids) <= max(ids) < len(ids) + _MAX_UNUSED_IDS:
            raise Error(f"its ids must be non-negative integers, with at most {_MAX_UNUSED_IDS:,} of them unused.")
        tokens = [""] * (max(ids) + 1)
        for token_id, piece in zip(ids, pieces, strict=True):
            tokens[token_id] = piece
        return tokens


def iter_merge_pairs(model: dict[str, Any]) -> Iterator[list[str]]:
    """Yields a BPE model's merges as pairs. Older files store each as the string "left right"."""
    return (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])


def _round_like_library(number: float) -> float:
    """Reproduces the library's float parser, which rounds the digits and then their quotient by a power of ten."""
    digits, _, exponent = repr(number).partition("e")
    integer_part, _, fraction = digits.partition(".")
    return float(integer_part + fraction) / 10.0 ** (len(fraction) - int(exponent or 0))


def _infer_model_type(model: dict[str, Any]) -> str:
    """Infers the model type from its keys, for older files that have no "type"."""
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def flatten_steps(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    (children,) = (value for key, value in step.items() if key != "type")
    return [leaf for child in children for leaf in flatten_steps(child)]
