"""Converts texts to word hashes, from which near-duplicate and contamination checks build their shingles.

A word is a run of letters, digits and combining marks after NFKC_Casefold. Each CJK character is a word by itself.
"""

from functools import cache

import numpy as np

from tfpipe.core.intrinsics import load_uint64
from tfpipe.core.kernels import UInt64, UInt64Array, inline_kernel, kernel, load_prefix, mix_bits, u64
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.normalizing.normalizers import STABLE, CaseFold
from tfpipe.text.spans import TextArrays
from tfpipe.text.splitting.char_classes import GAP, ISOLATED, LETTER, CharClasses, build_class_table, split_by_classes

_WORD_CHARACTER = r"[\p{L}\p{N}\p{Mn}\p{Mc}]"
_CJK_CHARACTER = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{scx=Hangul}](?<=[\p{L}\p{N}])"
_WORD_PLANES_END = 0x40000  # Unicode's later planes have no words, and searching them would triple the start-up time.
_HIGH_BITS = 0x8080808080808080


def compute_word_hashes(texts: Strings) -> Ragged:
    """Returns a row for each text, with a uniformly distributed uint64 hash of each word. A row may be empty.

    "Don't STOP!" gives the hashes of "don", "t" and "stop", and "东京tower" those of "东", "京" and "tower".
    """
    return Ragged.concatenate(map(hash_block_words, texts.split_into_blocks()), len(texts))


def hash_block_words(texts: Strings) -> Ragged:
    """Returns `compute_word_hashes(texts)`, for texts that are few enough to process at once."""
    words, row_splits = _split_words(texts)
    hashes = np.empty(len(words), np.uint64)
    _hash_words(TextArrays.from_strings(words), hashes)
    return Ragged(hashes, row_splits)


def _split_words(texts: Strings) -> TokenSpans:
    return split_by_classes(_NonAsciiCaseFold().apply(texts), _get_word_classes())


class _NonAsciiCaseFold(CaseFold):
    """Skips ASCII capitals, which are frequent, and which `_hash_words` folds at no cost."""

    @property
    def classes(self) -> CharClasses:
        return _get_non_ascii_fold_classes()


@cache
def _get_non_ascii_fold_classes() -> CharClasses:
    table = CaseFold().classes.by_code_point.copy()
    table[:0x80] = STABLE
    return CharClasses.from_table(table)


@cache
def _get_word_classes() -> CharClasses:
    classes = {_WORD_CHARACTER: LETTER, _CJK_CHARACTER: ISOLATED}
    return CharClasses.from_table(build_class_table(GAP, classes, stop=_WORD_PLANES_END))


@inline_kernel
def _fold_ascii(chunk: UInt64) -> UInt64:
    """Sets bit 5 of each ASCII byte, which lowercases letters, keeps digits and turns zero padding into spaces."""
    return chunk | (~chunk & u64(_HIGH_BITS)) >> u64(2)


@kernel
def _hash_words(words: TextArrays, hashes: UInt64Array) -> None:
    data, starts, ends = words
    for i in range(len(hashes)):
        start, end, state = starts[i], ends[i], u64(0)
        while end - start > 8:
            start, state = start + 8, mix_bits(state ^ _fold_ascii(load_uint64(data, start)))
        hashes[i] = mix_bits(state ^ _fold_ascii(load_prefix(data, start, end - start)))
