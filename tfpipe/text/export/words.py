"""Converts a splitter and a word vocabulary to a WordLevel model."""

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.text.export.patterns import remove_surrogates, translate_pattern
from tfpipe.text.huggingface.components import Component, make_replace, make_sequence, make_split, make_tokenizer_json
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import GAP, ISOLATED, CharClasses, get_whitespace_classes
from tfpipe.text.splitting.splitters import (
    RegexTokenizer,
    Splitter,
    UnicodeCharTokenizer,
    UnicodeScriptTokenizer,
    WhitespaceTokenizer,
)
from tfpipe.text.words.vocabulary import Vocabulary

SPLITTER_TYPES = (WhitespaceTokenizer, UnicodeCharTokenizer, UnicodeScriptTokenizer, RegexTokenizer)


def convert_words(splitter: Splitter, vocab: Vocabulary, names: dict[int, str], unk_word: str | None) -> Component:
    """Returns a tokenizer.json without added tokens.

    Args:
        names: The text of each special token, by id. No word may contain one.
        unk_word: The value of --unk_token.
    """
    if vocab.unk_id is None:
        raise Error("its vocabulary has no unknown token, which a WordLevel model requires.")
    is_word = vocab.find_words(vocab.tokens) == np.arange(len(vocab))
    ids = {names.get(i, token): i for i, token in enumerate(vocab) if i in names or (is_word[i] and token != unk_word)}
    if unk_word and vocab.token_to_id(unk_word) not in (None, *names) and type(splitter) is not WhitespaceTokenizer:
        raise Error(f"--unk_token={quote_text(unk_word)} is also a word of its vocabulary.")
    escapes = [_escape_special_token(name, splitter) for i, name in names.items() if i != vocab.unk_id]
    return make_tokenizer_json(
        {"type": "WordLevel", "unk_token": names[vocab.unk_id], "vocab": ids},
        normalizer=make_sequence("normalizer", [step for steps in escapes for step in steps]),
        pre_tokenizer=make_sequence("pre_tokenizer", _convert_splitter(splitter, unk_word)),
        decoder=None if splitter.detokenize(["a", "b"]) == "a b" else {"type": "Fuse"},
    )


def get_escaped_name(name: str) -> str:
    """Returns the text that replaces a special token's name: [PAD] gives [PPAD]."""
    return name[:2] + name[1:]


def _escape_special_token(name: str, splitter: Splitter) -> list[Component]:
    """Returns the steps that make a special token's name in a text an unknown word, which WordLevel would look up."""
    if splitter.tokenize(name) != [name]:
        return []
    escaped = get_escaped_name(name)
    if splitter.tokenize(escaped) != [escaped] or escaped == name:
        raise Error(f"the text {quote_text(name)} would get the id of that special token.")
    return [make_replace(re2.escape_literal(name), escaped)]


def _convert_splitter(splitter: Splitter, unk_word: str | None) -> list[Component]:
    if type(splitter) is WhitespaceTokenizer:
        return [{"type": "WhitespaceSplit"}]
    if splitter.classes is not None:
        alternatives = [_build_unk_pattern(unk_word, splitter.classes)] if unk_word else []
        alternatives += _list_token_patterns(splitter.classes)
        return [make_split("|".join(alternatives), "Removed", invert=True)]
    assert isinstance(splitter, RegexTokenizer)
    if unk_word:
        raise Error("a tokenizer.json cannot combine --unk_token with this --delim_pattern.")
    delimiter = translate_pattern(splitter.delim_pattern)
    if splitter.keep_delim_pattern in ("", splitter.delim_pattern):
        return [make_split(delimiter, "Isolated" if splitter.keep_delim_pattern else "Removed")]
    if r"\A" in delimiter or r"\z" in delimiter:
        raise Error("a tokenizer.json cannot combine --keep_delim_pattern with an anchor in --delim_pattern.")
    # After the first step, only a delimiter can match the pattern as a whole.
    kept = translate_pattern(splitter.keep_delim_pattern, full_match=True)
    return [make_split(delimiter, "Isolated"), make_split(rf"\A(?!(?:{kept})\z)(?:{delimiter})\z", "Removed")]


def _list_token_patterns(classes: CharClasses) -> list[str]:
    """Returns a pattern for the tokens of each class."""
    return [
        _format_class(classes, char_class) + ("" if char_class == ISOLATED else "+")
        for char_class in np.unique(classes.by_code_point).tolist()
        if char_class != GAP
    ]


def _format_class(classes: CharClasses, char_class: int) -> str:
    ranges = np.flatnonzero(np.diff(classes.by_code_point == char_class, prepend=False, append=False)).reshape(-1, 2)
    return remove_surrogates(re2.format_character_set(ranges.tolist()))


def _build_unk_pattern(unk_word: str, classes: CharClasses) -> str:
    """Returns a pattern that matches `unk_word` between whitespace, as one token that the vocabulary lacks."""
    whitespace_classes = classes.by_code_point[get_whitespace_classes().by_code_point == GAP]
    first_class = classes.by_code_point[ord(unk_word[0])]
    if first_class not in (GAP, ISOLATED) and first_class in whitespace_classes:
        raise Error("a tokenizer.json cannot combine --unk_token with a --delim_pattern that omits some whitespace.")
    non_whitespace = "[^" + _format_class(get_whitespace_classes(), GAP)[1:]
    return f"(?<!{non_whitespace}){re2.escape_literal(unk_word)}(?!{non_whitespace})"
