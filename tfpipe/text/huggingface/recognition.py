"""Maps the components of a tokenizer.json to tfpipe's implementations.

Matching is strict: any unknown component or option raises `UnsupportedFeatureError`.
"""

import base64
from collections.abc import Callable
from functools import partial
from itertools import chain
from operator import add
from typing import Any, NamedTuple

import numpy as np

from tfpipe.text.bpe import pretokenizer
from tfpipe.text.bpe.merging import MAX_IDS, MAX_MERGES
from tfpipe.text.bpe.model import BytePairModel, MergeList
from tfpipe.text.huggingface import decoders, normalizers
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec, iter_merge_pairs
from tfpipe.text.huggingface.unigram import MetaspaceUnigram
from tfpipe.text.normalizing.charmap import MARKER
from tfpipe.text.normalizing.normalizers import FORMS, AlignedNormalizer, NormalizeUTF8
from tfpipe.text.wordpiece.bert import get_bert_classes
from tfpipe.text.wordpiece.tokenizer import CONTINUATION, WordPieceTokenizer

_Step = dict[str, Any]
_ANY_BOOL = (False, True)


class UnsupportedFeatureError(Exception):
    """The file needs the tokenizers library. The message completes the phrase "a tokenizer.json with ..."."""


class NativeComponents(NamedTuple):
    """tfpipe's implementations of the components of one tokenizer.json."""

    normalizers: list[AlignedNormalizer]
    model: BytePairModel | WordPieceTokenizer | MetaspaceUnigram
    decoder: Callable[[list[str]], str]
    prefix_space: bool = False


def build_components(spec: TokenizerSpec) -> NativeComponents:
    """Returns tfpipe's implementation of `spec`. Raises `UnsupportedFeatureError` if it has none."""
    builders = {
        "BPE": _build_bpe_components,
        "WordPiece": _build_wordpiece_components,
        "Unigram": _build_unigram_components,
    }
    if spec.model_type not in builders:
        raise UnsupportedFeatureError(f"a {spec.model_type} model")
    if spec.model.get("byte_fallback"):
        raise UnsupportedFeatureError("byte fallback")
    return builders[spec.model_type](spec, _build_decoder(spec.get_steps("decoder")))


def _matches_step(step: _Step, step_type: str, **options: tuple[Any, ...]) -> bool:
    """Returns whether `step` has the type `step_type` and no options other than `options`.

    Each value of `options` lists the accepted values, in which None means that the option is absent.
    """
    has_valid_options = step.keys() <= {"type", *options} and all(
        step.get(name) in values for name, values in options.items()
    )
    return step["type"] == step_type and has_valid_options


def _is_byte_level(step: _Step, add_prefix_space: tuple[Any, ...], use_regex: tuple[Any, ...]) -> bool:
    """Returns whether `step` is a ByteLevel step. The other arguments list the accepted values of its options."""
    return _matches_step(
        step, "ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=(None, *_ANY_BOOL), use_regex=use_regex
    )


def _is_metaspace(step: _Step, split: tuple[Any, ...]) -> bool:
    """Returns whether `step` is a Metaspace that always prepends ▁, with its option "split" in `split`."""
    marker_options = {"replacement": (MARKER,), "str_rep": (None, MARKER)}
    return _matches_step(
        step, "Metaspace", **marker_options, add_prefix_space=(None, True), prepend_scheme=(None, "always"), split=split
    )


def _create_unsupported_error(component: str, steps: list[_Step]) -> UnsupportedFeatureError:
    names = " and ".join(step["type"] for step in steps)
    return UnsupportedFeatureError(f"the {component} {names} in this configuration" if steps else f"no {component}")


def _check_model_options(spec: TokenizerSpec, **options: tuple[Any, ...]) -> None:
    """Raises `UnsupportedFeatureError` if the model has an option or a value that `options` does not list."""
    for name, value in spec.model.items():
        if name not in ("type", "vocab", "merges") and value not in options.get(name, ()):
            raise UnsupportedFeatureError(f"the {spec.model_type} option {name}")


def _get_matchable_pieces(spec: TokenizerSpec) -> list[str]:
    """Returns the model's piece for each id, or "" for an id that text must not match."""
    pieces = [piece if piece in spec.piece_ids else "" for piece in spec.tokens]
    if isinstance(spec.model["vocab"], dict) and len(pieces) - pieces.count("") != len(spec.piece_ids):
        raise UnsupportedFeatureError("pieces that are empty or share an id")
    for token_id in spec.hidden_ids:
        pieces[token_id] = ""
    return pieces


def _build_bpe_components(spec: TokenizerSpec, decoder: Callable[[list[str]], str]) -> NativeComponents:
    model, empty = spec.model, (None, "")
    flags = dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), (None, *_ANY_BOOL))
    affixes = dict.fromkeys(("continuing_subword_prefix", "end_of_word_suffix"), empty)
    _check_model_options(spec, **flags, **affixes, dropout=(model.get("dropout"),), unk_token=(model.get("unk_token"),))
    pattern, prefix_space = _match_pretokenizer(spec.get_steps("pre_tokenizer"))
    steps = _build_normalizers(spec)
    if len(spec.tokens) > MAX_IDS or len(model["merges"]) > MAX_MERGES:
        raise UnsupportedFeatureError("millions of pieces")
    ignore_merges = bool(model.get("ignore_merges"))
    bpe_model = BytePairModel(_get_matchable_pieces(spec), _build_merge_list(spec), pattern, ignore_merges)
    if bpe_model.drops_bytes and (ignore_merges or model.get("unk_token") is not None):
        raise UnsupportedFeatureError("both bytes that have no piece and ignore_merges or an unknown piece")
    return NativeComponents(steps, bpe_model, decoder, prefix_space)


def _match_pretokenizer(steps: list[_Step]) -> tuple[pretokenizer.PretokenizerPattern, bool]:
    """Returns the pattern that is equivalent to `steps`, and whether a space is prepended to the text."""
    if len(steps) == 1 and _is_byte_level(steps[0], _ANY_BOOL, (None, True)):
        return pretokenizer.GPT2, steps[0]["add_prefix_space"]
    if len(steps) == 2:
        first, second = steps
        if _matches_step(first, "Digits", individual_digits=(True,)) and _is_byte_level(second, (False,), (None, True)):
            return pretokenizer.GPT2_AFTER_DIGITS, False
        patterns = tuple({"Regex": pattern} for pattern in pretokenizer.PATTERNS)
        # The matches of these patterns cover the whole text, so keeping them is equivalent to splitting at them.
        splits_at_matches = _matches_step(first, "Split", pattern=patterns, behavior=("Isolated",), invert=(False,))
        keeps_matches = _matches_step(first, "Split", pattern=patterns, behavior=("Removed",), invert=(True,))
        if (splits_at_matches or keeps_matches) and _is_byte_level(second, (False,), (False,)):
            return pretokenizer.PATTERNS[first["pattern"]["Regex"]], False
    raise _create_unsupported_error("pre-tokenizer", steps)


def _build_merge_list(spec: TokenizerSpec) -> MergeList:
    """Returns the merges as ids, except for those whose inputs or result include a special token."""
    parts = [part for left, right in iter_merge_pairs(spec.model) for part in (left, right)]
    pieces = chain(parts[::2], parts[1::2], map(add, parts[::2], parts[1::2], strict=True))
    ids = np.fromiter(map(spec.piece_ids.__getitem__, pieces), np.int32, 3 * len(parts) // 2).reshape(3, -1)
    return MergeList(*np.ascontiguousarray(ids[:, ~np.isin(ids, spec.hidden_ids).any(axis=0)]))


def _build_wordpiece_components(spec: TokenizerSpec, decoder: Callable[[list[str]], str]) -> NativeComponents:
    model, steps, pretokenizers = spec.model, spec.get_steps("normalizer"), spec.get_steps("pre_tokenizer")
    max_chars, unk_id = model["max_input_chars_per_word"], spec.unk_id
    model_options = {"unk_token": (model["unk_token"],), "max_input_chars_per_word": (max_chars,)}
    _check_model_options(spec, **model_options, continuing_subword_prefix=(CONTINUATION,))
    lower_case = bool(steps and steps[0].get("lowercase"))
    options = {"handle_chinese_chars": _ANY_BOOL, "strip_accents": (None, lower_case), "lowercase": _ANY_BOOL}
    if len(steps) != 1 or not _matches_step(steps[0], "BertNormalizer", clean_text=(True,), **options):
        raise _create_unsupported_error("normalizer", steps)
    if len(pretokenizers) != 1 or not _matches_step(pretokenizers[0], "BertPreTokenizer"):
        raise _create_unsupported_error("pre-tokenizer", pretokenizers)
    if unk_id is None:
        raise UnsupportedFeatureError("no unknown piece")
    pieces = ["" if piece == "[UNK]" else piece for piece in _get_matchable_pieces(spec)]
    pieces[unk_id] = "[UNK]"  # No word can equal this, since text is split at brackets.
    wordpiece = WordPieceTokenizer(pieces, lower_case, steps[0]["handle_chinese_chars"], int(max_chars))
    if spec.like_transformers:
        wordpiece.classes = get_bert_classes(wordpiece.split_cjk, old_punctuation=True)
    return NativeComponents([], wordpiece, decoder)


def _build_unigram_components(spec: TokenizerSpec, decoder: Callable[[list[str]], str]) -> NativeComponents:
    _check_model_options(spec, unk_id=(spec.unk_id,), byte_fallback=(None, False))
    steps = spec.get_steps("pre_tokenizer")
    split_at_whitespace = bool(steps) and _matches_step(steps[0], "WhitespaceSplit")
    if len(steps) != 1 + split_at_whitespace or not _is_metaspace(steps[-1], (None, True)):
        raise _create_unsupported_error("pre-tokenizer", steps)
    if spec.unk_id is None:
        raise UnsupportedFeatureError("no unknown piece")
    scores = spec.get_scores()
    model = MetaspaceUnigram(_get_matchable_pieces(spec)[: len(scores)], scores, spec.unk_id, split_at_whitespace)
    return NativeComponents(_build_normalizers(spec), model, decoder)


def _build_normalizers(spec: TokenizerSpec) -> list[AlignedNormalizer]:
    form_class = normalizers.Unicode9Normalizer if spec.like_transformers else NormalizeUTF8
    return [
        normalizer for step in spec.get_steps("normalizer") for normalizer in _convert_normalizer_step(step, form_class)
    ]


def _convert_normalizer_step(step: _Step, form_class: type[NormalizeUTF8]) -> list[AlignedNormalizer]:
    """Returns the normalizers that are equivalent to `step`. `form_class` implements NFC, NFD, NFKC and NFKD."""
    step_type, pattern = step["type"], step.get("pattern", {})
    if step_type in FORMS and _matches_step(step, step_type):
        return [form_class(step_type)]
    if _matches_step(step, "StripAccents"):
        return [normalizers.StripAccents()]
    if _matches_step(step, "Lowercase"):
        return [normalizers.Lowercase()]
    if _matches_step(step, "Strip", strip_left=_ANY_BOOL, strip_right=_ANY_BOOL):
        return [normalizers.StripWhitespace(step["strip_left"], step["strip_right"])]
    if _matches_step(step, "Replace", pattern=(pattern,), content=(step.get("content"),)):
        if pattern.get("String"):
            return [normalizers.ReplaceString(pattern["String"], step["content"])]
        if pattern == {"Regex": " {2,}"}:
            return [normalizers.ReplaceSpaces(step["content"])]
    charsmap = step.get("precompiled_charsmap")
    if charsmap and _matches_step(step, "Precompiled", precompiled_charsmap=(charsmap,)):
        precompiled = normalizers.Precompiled(base64.b64decode(charsmap))
        if "\r" in precompiled.rules:  # That rule replaces the whole grapheme CRLF.
            return [normalizers.ReplaceString("\r\n", "\r"), precompiled]
        if "\n" not in precompiled.rules and "\r\n" not in precompiled.rules:
            return [precompiled]
    raise _create_unsupported_error("normalizer", [step])


def _build_decoder(steps: list[_Step]) -> Callable[[list[str]], str]:
    if not steps:
        return " ".join
    step = steps[0]
    if len(steps) == 1 and _is_byte_level(step, (None, *_ANY_BOOL), (None, *_ANY_BOOL)):
        return decoders.decode_byte_level
    if len(steps) == 1 and _is_metaspace(step, (None, *_ANY_BOOL)):
        return decoders.decode_metaspace
    if len(steps) == 1 and _matches_step(step, "WordPiece", prefix=(CONTINUATION,), cleanup=_ANY_BOOL):
        return partial(decoders.decode_wordpiece, prefix=CONTINUATION, cleanup=step["cleanup"])
    raise _create_unsupported_error("decoder", steps)
