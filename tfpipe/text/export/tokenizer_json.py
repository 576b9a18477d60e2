"""Assembles the tokenizer.json of an encoder, and serializes it."""

import json
from itertools import count
from typing import NamedTuple

from tfpipe.core.errors import Error
from tfpipe.text.encoder import Encoder
from tfpipe.text.export import subwords, words
from tfpipe.text.export.normalizers import convert_normalizer
from tfpipe.text.huggingface.components import Component, make_sequence, make_special_token
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.huggingface.tokenizer_json import flatten_steps
from tfpipe.text.splitting.splitters import Splitter
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer
from tfpipe.text.words.vocabulary import Vocabulary

_EXPONENTS = (9, *range(15, 23))  # 9 suffices for a trained model. A float64 holds no power of ten above 22 exactly.


class ConvertedEncoder(NamedTuple):
    """A tokenizer.json without a post-processor. The library must not match its special tokens in text."""

    config: Component
    special_names: dict[int, str]  # The text of each special token, by id.


def convert_encoder(encoder: Encoder, vocab: Vocabulary, *, has_words: bool = False) -> ConvertedEncoder:
    """Converts `encoder`, or raises an Error whose message is the reason that no tokenizer.json gives equal ids."""
    tokenizer, names = encoder.tokenizer, _name_special_tokens(encoder, vocab)
    allowed_ids = {i for i, name in names.items() if name in encoder.allow_special}
    steps = [step for normalizer in encoder.normalizers for step in convert_normalizer(normalizer)]
    if type(tokenizer) in words.SPLITTER_TYPES:
        assert isinstance(tokenizer, Splitter)
        config = words.convert_words(tokenizer, vocab, names, encoder.unk_token)
    elif type(tokenizer) is WordPieceTokenizer:
        config = subwords.convert_wordpiece(tokenizer)
    elif type(tokenizer) is UnigramTokenizer:
        config = subwords.convert_unigram(tokenizer, names, allowed_ids)
    elif type(tokenizer) is HuggingFaceTokenizer:
        config = subwords.convert_huggingface(tokenizer, names, allowed_ids, has_words)
    else:
        raise Error(f"a tokenizer.json has no equivalent of {type(tokenizer).__name__}.")
    if encoder.is_subword and encoder.unk_token is not None:
        raise Error("a tokenizer.json has no equivalent of --unk_token for a subword model.")

    added = {i: make_special_token(name, i) for i, name in names.items()} | {x["id"]: x for x in config["added_tokens"]}
    if steps and (allowed_ids or not all(token["special"] for token in added.values())):
        raise Error("the library matches added tokens before it normalizes, and --replace runs before that.")
    if allowed_ids != names.keys():  # The library matches either all special tokens or none, and all others.
        added |= {i: added[i] | {"special": False} for i in allowed_ids}
    config["added_tokens"] = [added[i] for i in sorted(added)]
    config["normalizer"] = make_sequence("normalizer", [*steps, *flatten_steps(config["normalizer"])])
    return ConvertedEncoder(config, names)


def _name_special_tokens(encoder: Encoder, vocab: Vocabulary) -> dict[int, str]:
    """Returns the text of each special token, by id.

    A name such as END gets brackets, because by default the library would match it in "WEEKEND". A number is added to a
    name that is part of a word, as in [END_2].
    """
    roles = {i: name.removesuffix("_id").upper() for name, i in vocab.special_token_ids.items() if i is not None}
    tokenizer = encoder.subword_tokenizer
    special_ids = set(tokenizer.special_ids if tokenizer else roles)
    other_tokens = [token for i, token in enumerate(vocab) if i not in special_ids]
    all_words = "" if tokenizer else "\0".join(other_tokens)
    used_names, names = set(other_tokens), {}
    for token_id in sorted(special_ids):
        name = vocab[token_id]
        if tokenizer and (name in encoder.allow_special or not (name.isascii() and name.isalnum())):
            names[token_id] = name
            continue
        name = name if name.strip() else roles[token_id]
        stem = name.strip("[]<>")
        candidates = (f"[{stem}_{i}]" if i > 1 else f"[{name}]" if name.isalnum() else name for i in count(1))
        names[token_id] = next(
            x for x in candidates if not (x in used_names or x in all_words or words.get_escaped_name(x) in all_words)
        )
        used_names.add(names[token_id])
    return names


def serialize_tokenizer_json(config: Component) -> str:
    """Returns `config` as JSON, with Unigram scores that the library's float parser reads exactly."""
    model = config["model"]
    if model["type"] != "Unigram":
        return json.dumps(config, ensure_ascii=False)
    entries = (f"[{json.dumps(piece, ensure_ascii=False)}, {_format_score(score)}]" for piece, score in model["vocab"])
    other_parts = {name: part for name, part in config.items() if name != "model"}
    text = json.dumps(
        other_parts | {"model": {name: x for name, x in model.items() if name != "vocab"}}, ensure_ascii=False
    )
    return f'{text.removesuffix("}}")}, "vocab": [{", ".join(entries)}]}}}}'


def _format_score(score: float) -> str:
    """Returns a decimal for `score`. The library rounds its digits to a float64, and divides that by a power of ten.

    The last bit of a score decides between segmentations that are otherwise tied.
    """
    numerator, denominator = score.as_integer_ratio()
    for exponent in _EXPONENTS:
        digits = numerator * 10**exponent // denominator
        if abs(digits) < 1 << 63 and float(digits) / 10.0**exponent == score:
            return f"{digits}e-{exponent}"
    return repr(score)
