"""Finds the differences between texts that a tokenizer ignores. Texts that differ only in those are duplicates."""

import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.huggingface.tokenizer import HuggingFaceTokenizer
from tfpipe.text.op import Tokenizer
from tfpipe.text.splitting.char_classes import GAP, get_whitespace_classes
from tfpipe.text.splitting.splitters import RegexTokenizer

_PROBE_WORDS = ("the", "1", ".", "中", "a")
_PROBE_COMPOSED = "café 한 が"


class TextEquivalence(NamedTuple):
    separators: str = ""  # Whitespace characters whose runs tokenize like one space and are ignored at either end.
    ignores_composition: bool = False  # Whether NFC and NFD give the same tokens.


def get_equivalence(tokenizer: Tokenizer) -> TextEquivalence:
    """Returns the differences that `tokenizer` ignores, or none if probing cannot determine them."""
    # No probe can cover an arbitrary pattern, or an added token with whitespace in it.
    if isinstance(tokenizer, RegexTokenizer) and tokenizer.classes is None:
        return TextEquivalence()
    if isinstance(tokenizer, HuggingFaceTokenizer) and any(
        char.isspace() for token in tokenizer.spec.added_tokens for char in token.content
    ):
        return TextEquivalence()
    return probe_equivalence(tokenizer.tokenize_block)


def probe_equivalence(tokenize: Callable[[Strings], TokenSpans]) -> TextEquivalence:
    """Returns the differences that `tokenize` ignores, determined by tokenizing variants of one text."""

    def have_equal_tokens(*texts: str) -> bool:
        return len(set(map(tuple, tokenize(Strings.from_texts(texts)).to_list()))) == 1

    def is_separator(char: str) -> bool:
        variants = [run.join(_PROBE_WORDS) for run in (char, char * 2, char * 9, f" {char}", f"{char} ")]
        return have_equal_tokens(text, char + text, text + char, *variants)

    text = " ".join(_PROBE_WORDS)
    whitespace = map(chr, np.flatnonzero(get_whitespace_classes().by_code_point[: 1 << 16] == GAP))
    return TextEquivalence(
        separators="".join(filter(is_separator, whitespace)) if is_separator(" ") else "",
        ignores_composition=have_equal_tokens(_PROBE_COMPOSED, unicodedata.normalize("NFD", _PROBE_COMPOSED)),
    )
