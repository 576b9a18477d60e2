"""Builds the parts of a tokenizer.json."""

from typing import Any

from tfpipe.text.huggingface.tokenizer_json import AddedToken
from tfpipe.text.wordpiece.tokenizer import CONTINUATION

type Component = dict[str, Any]

_SEQUENCE_KEYS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}


def make_tokenizer_json(model: Component, **parts: Any) -> Component:
    """Returns a whole tokenizer.json, in which each part that is not in `parts` is empty."""
    defaults: Component = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": []}
    return defaults | dict.fromkeys(_SEQUENCE_KEYS) | parts | {"model": model}


def make_sequence(part: str, steps: list[Component]) -> Component | None:
    """Returns the value of a `part`, such as "normalizer", that runs `steps` in order."""
    return {"type": "Sequence", _SEQUENCE_KEYS[part]: steps} if len(steps) > 1 else next(iter(steps), None)


def make_special_token(text: str, token_id: int) -> Component:
    token = AddedToken(token_id, text, special=True, normalized=False, lstrip=False, rstrip=False, single_word=False)
    return token._asdict()


def make_replace(pattern: str, content: str) -> Component:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def make_split(pattern: str, behavior: str, *, invert: bool = False) -> Component:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def make_bert_components(
    lower_case: bool, split_cjk: bool, max_word_chars: int
) -> tuple[Component, dict[str, Component]]:
    """Returns a WordPiece model without its vocabulary and unknown token, and the steps around it by name."""
    model = {"type": "WordPiece", "continuing_subword_prefix": CONTINUATION, "max_input_chars_per_word": max_word_chars}
    options = {"clean_text": True, "handle_chinese_chars": split_cjk, "strip_accents": None, "lowercase": lower_case}
    return model, {
        "normalizer": {"type": "BertNormalizer", **options},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": False},
    }
