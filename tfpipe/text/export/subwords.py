"""Converts subword tokenizers to a tokenizer.json whose model never matches a special token in text."""

from collections.abc import Set
from itertools import pairwise

from tfpipe.core.errors import Error, quote_text
from tfpipe.text.export.normalizers import convert_charmap
from tfpipe.text.huggingface.components import (
    Component,
    make_bert_components,
    make_replace,
    make_sequence,
    make_split,
    make_tokenizer_json,
)
from tfpipe.text.huggingface.library import add_prefix_space
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec
from tfpipe.text.normalizing.charmap import MARKER
from tfpipe.text.splitting.re2 import escape_literal
from tfpipe.text.unigram.tokenizer import UnigramTokenizer
from tfpipe.text.unigram.trainer import SCORE_STEP
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer

_PUNCTUATION_SPLITTERS = {"BertPreTokenizer", "Whitespace", "Punctuation"}


def convert_wordpiece(tokenizer: WordPieceTokenizer) -> Component:
    model, steps = make_bert_components(tokenizer.lower_case, tokenizer.split_cjk, tokenizer.max_word_chars)
    vocab = tokenizer.vocab
    ids = {piece: i for i, piece in enumerate(vocab)}
    return make_tokenizer_json(model | {"unk_token": vocab[vocab.special_token_ids["unk_id"]], "vocab": ids}, **steps)


def convert_unigram(tokenizer: UnigramTokenizer, names: dict[int, str], allowed_ids: Set[int]) -> Component:
    """Returns a tokenizer.json without added tokens. `names` has the text of each special token, by id."""
    model, charmap = tokenizer.model, tokenizer.model.charmap
    pieces = [names.get(i, piece) for i, piece in enumerate(model.pieces)]
    if tokenizer.mode != "viterbi":
        raise Error(f"the tokenizers library has no {tokenizer.mode} mode for a Unigram model.")
    if (tokenizer.scores[tokenizer.text_ids] % SCORE_STEP).any():  # A model that tfpipe trained has exact sums.
        raise Error(
            "SentencePiece sums this model's scores in float32 and the tokenizers library in float64, so they break "
            "ties between segmentations differently. Build with the model's tokenizer.json instead."
        )
    if len(set(pieces)) < len(pieces):
        raise Error("its Unigram model lists a piece twice.")
    if model.byte_ids and charmap and MARKER not in pieces:
        raise Error(f"its Unigram model has byte fallback and no piece {MARKER}.")
    reserved_ids = [*names, *model.byte_ids]
    scores = tokenizer.scores.copy()
    scores[reserved_ids] = 0  # The library derives the score of UNK from the lowest one.
    metaspace = {"type": "Metaspace", "replacement": MARKER, "prepend_scheme": "never"}
    pre_tokenizer = metaspace | {"split": tokenizer.splits_into_words} if charmap else {"type": "WhitespaceSplit"}
    decoders: list[Component] = [{"type": "Replace", "pattern": {"String": MARKER}, "content": " "}] if charmap else []
    decoders += [{"type": "ByteFallback"}] if model.byte_ids else []
    decoders += [{"type": "Fuse"}]
    decoders += (
        [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if charmap and charmap.add_dummy_prefix else []
    )
    unigram: Component = {"type": "Unigram", "unk_id": tokenizer.vocab.unk_id, "byte_fallback": bool(model.byte_ids)}
    unigram["vocab"] = list(zip(pieces, scores.tolist(), strict=True))
    escapes, splits = _hide_unigram_pieces(unigram, [i for i in reserved_ids if i not in allowed_ids])
    return make_tokenizer_json(
        unigram,
        normalizer=make_sequence("normalizer", [*(convert_charmap(charmap) if charmap else []), *escapes]),
        pre_tokenizer=make_sequence("pre_tokenizer", [pre_tokenizer, *splits]),
        decoder=make_sequence("decoder", decoders),
    )


def convert_huggingface(
    tokenizer: HuggingFaceTokenizer, names: dict[int, str], allowed_ids: Set[int], has_words: bool
) -> Component:
    """Returns the tokenizer's own file with the special tokens in `names`. `has_words` is for a tagger's dataset."""
    spec = tokenizer.spec
    hidden_ids = [i for i in spec.hidden_ids if i not in allowed_ids]
    model: Component = spec.model | {"type": spec.model_type}
    normalizers, pre_tokenizers = spec.get_steps("normalizer"), spec.get_steps("pre_tokenizer")
    if spec.model_type == "Unigram":
        pieces = [names.get(i, piece) for i, (piece, _) in enumerate(model["vocab"])]
        model["vocab"] = list(zip(pieces, spec.get_scores(), strict=True))
        escapes, splits = _hide_unigram_pieces(model, [i for i in hidden_ids if i < len(pieces)])
        normalizers, pre_tokenizers = normalizers + escapes, pre_tokenizers + splits
    else:
        model["vocab"] = {names.get(i, piece): i for piece, i in model["vocab"].items()}
        if spec.unk_id is not None:
            model["unk_token"] = names[spec.unk_id]
        if spec.model_type == "BPE":
            model |= {"dropout": None, "merges": spec.list_visible_merges()}
        if spec.model_type != "BPE" or model.get("ignore_merges"):
            _check_names_are_split(spec, [names[i] for i in hidden_ids if i != spec.unk_id], model["vocab"])
    pre_tokenizer = make_sequence("pre_tokenizer", pre_tokenizers)
    return make_tokenizer_json(
        model,
        added_tokens=[
            token._replace(content=names.get(token.id, token.content))._asdict() for token in spec.added_tokens
        ],
        normalizer=make_sequence("normalizer", normalizers),
        pre_tokenizer=add_prefix_space(pre_tokenizers) if has_words and spec.is_byte_level else pre_tokenizer,
        decoder=spec.config.get("decoder"),
    )


def _check_names_are_split(spec: TokenizerSpec, names: list[str], vocab: dict[str, int]) -> None:
    """Raises if a model that looks up whole words may get one of `names` as a word."""
    step_types = {step["type"] for step in spec.get_steps("pre_tokenizer")}
    splits_punctuation = spec.is_byte_level or not step_types.isdisjoint(_PUNCTUATION_SPLITTERS)
    for name in names:
        if name in vocab and (name.isalnum() or not splits_punctuation):
            raise Error(f"the text {quote_text(name)} would get the id of that special token.")


def _hide_unigram_pieces(model: Component, hidden_ids: list[int]) -> tuple[list[Component], list[Component]]:
    """Returns the normalizers and pre-tokenizers that keep the library's Unigram `model` from matching `hidden_ids`.

    A hidden piece in a text is split at a boundary that every segmentation has. Without one, there are two cases. If
    all of its characters are unknown, it is replaced with the first, since a run of those is one UNK. If all are
    pieces, its score in `model` is lowered below their sum.
    """
    hidden, has_byte_fallback = set(hidden_ids), model.get("byte_fallback")
    scores = {piece: score for i, (piece, score) in enumerate(model["vocab"]) if i not in hidden}
    normalizers, boundaries = [], []
    chars, pairs = set("".join(scores)), {pair for piece in scores for pair in pairwise(piece)}
    for token_id in hidden_ids:
        name = model["vocab"][token_id][0]
        is_boundary = [x not in pairs and bool(has_byte_fallback or scores.keys() & set(x)) for x in pairwise(name)]
        if any(is_boundary):
            index = is_boundary.index(True) + 1
            boundaries.append(f"{escape_literal(name[:index])}(?={escape_literal(name[index:])})")
        elif len(name) > 1 and chars.isdisjoint(name):
            normalizers.append(make_replace(escape_literal(name), name[0]))
        elif chars | set(name) <= scores.keys():  # The score of UNK drops too, but no piece then competes with UNK.
            model["vocab"][token_id] = (name, sum(map(scores.__getitem__, name)) - 1)
        else:
            raise Error(f"the text {quote_text(name)} would get the id of that special token.")
    return normalizers, [make_split("|".join(boundaries), "MergedWithPrevious")] if boundaries else []
