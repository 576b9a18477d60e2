"""Builds a model's effective tokenizer.json, with the overrides from its other files."""

import json
from typing import Any

from tfpipe.pretrained.repository import ModelRepository
from tfpipe.pretrained.special_tokens import (
    LoadedTokenizer,
    find_special_token_ids,
    list_special_tokens,
    read_input_template,
)
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec

_FLAGS_OFF = dict.fromkeys(("special", "normalized", "lstrip", "rstrip", "single_word"), False)


def load_tokenizer_json(text: str, settings: dict[str, Any], config: dict[str, Any]) -> LoadedTokenizer:
    """Loads the tokenizer.json `text`, given the contents of tokenizer_config.json and config.json.

    The text is serialized again only if `settings` changes it, which is rare, and slow for a large file.
    """
    spec = TokenizerSpec(text)
    content = spec.config | _get_overridden_steps(spec, settings)
    if (added := _merge_added_tokens(spec, settings)) != [token._asdict() for token in spec.added_tokens]:
        content["added_tokens"] = added
    if content != spec.config:
        text = json.dumps(content)
        spec = TokenizerSpec(text)
    token_ids = find_special_token_ids({spec.tokens[i]: i for i in spec.special_ids}, spec.unk_id, settings, config)
    tokenizer = HuggingFaceTokenizer(text, token_ids, like_transformers=True)
    return LoadedTokenizer(tokenizer, token_ids, read_input_template(spec), {token.id for token in spec.added_tokens})


def _get_overridden_steps(spec: TokenizerSpec, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the steps whose options tokenizer_config.json overrides. In transformers, that file takes precedence."""
    options = {"do_lower_case": "lowercase", "strip_accents": "strip_accents"}
    options["tokenize_chinese_chars"] = "handle_chinese_chars"
    normalizer, pretokenizer = spec.config.get("normalizer") or {}, spec.config.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        overrides = {option: settings[name] for name, option in options.items() if name in settings}
        return {"normalizer": normalizer | overrides}
    if pretokenizer.get("type") == "ByteLevel" and settings.get("add_prefix_space") is not None:
        return {"pre_tokenizer": pretokenizer | {"add_prefix_space": settings["add_prefix_space"]}}
    return {}


def _merge_added_tokens(spec: TokenizerSpec, settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the added tokens of `spec` and `settings`. A piece that `settings` declares special becomes one too."""
    added = {token.content: token._asdict() for token in spec.added_tokens}
    tokens_by_id = {int(token_id): token for token_id, token in (settings.get("added_tokens_decoder") or {}).items()}
    for token_id, token in sorted(tokens_by_id.items()):
        added.setdefault(token["content"], _FLAGS_OFF | token | {"id": token_id})
    for text in list_special_tokens(settings):
        if text in spec.piece_ids:
            added.setdefault(text, _FLAGS_OFF | {"id": spec.piece_ids[text], "content": text})
        if text in added:
            added[text]["special"] = True
    return list(added.values())


def build_bert_config(repository: ModelRepository) -> dict[str, Any]:
    """Returns the content of a tokenizer.json that is equivalent to BERT's vocab.txt."""
    lines = repository.file_contents["vocab.txt"].removesuffix("\n").split("\n")
    vocab = {line.removesuffix("\r"): i for i, line in enumerate(lines)}
    special_ids = {piece: vocab[piece] for piece in ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]") if piece in vocab}
    added = [_FLAGS_OFF | {"id": i, "content": piece, "special": True} for piece, i in special_ids.items()]
    for piece, i in sorted(repository.parse_json("added_tokens.json").items(), key=lambda item: item[1]):
        added.append(_FLAGS_OFF | {"id": i, "content": piece, "normalized": True})
    normalizer_options = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": True}
    model_options = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": {"type": "BertNormalizer", **normalizer_options},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", vocab["[CLS]"]],
            "sep": ["[SEP]", vocab["[SEP]"]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "vocab": vocab, **model_options},
    }
