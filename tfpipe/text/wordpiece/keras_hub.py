"""keras-hub's variant of WordPiece, whose preprocessing differs from BERT's."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import regex

from tfpipe.core.kernels import BoolArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.normalizing.normalizers import (
    ATTACHES,
    STABLE,
    CaseFold,
    LocalNormalizer,
    NormalizeUTF8,
    normalize_block,
)
from tfpipe.text.normalizing.offsets import align_normalized
from tfpipe.text.normalizing.splicing import AlignedTexts, splice_spans
from tfpipe.text.splitting.char_classes import GAP, ISOLATED, LETTER, CharClasses, build_class_table, split_by_classes
from tfpipe.text.splitting.patterns import build_code_point_pattern
from tfpipe.text.subwords.tokenizer import SubwordTokenizer, build_subword_vocabulary
from tfpipe.text.wordpiece.bert import PUNCTUATION
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer

MAX_WORD_BYTES = 100
NONSPACING_MARK = r"\p{Mn}"
_IDEOGRAPHS = build_code_point_pattern("3400-4DBF 4E00-9FFF F900-FAFF 20000-2A6DF 2A700-2CEAF 2F800-2FA1F")
_UNMATCHABLE = Strings.from_text("\0")


class KerasWordPieceTokenizer(SubwordTokenizer):
    """Gives the ids of keras-hub's `WordPieceTokenizer`.

    Unlike BERT, it splits at control characters and not at non-ASCII spaces, lowercases with NFKC_Casefold, strips
    accents independently of that, and limits words in bytes.

    Args:
        pieces: The pieces, in id order.
        special_token_ids: "unk_id", "pad_id" and the other special token ids.
        special_ids: The ids of all special tokens.
    """

    def __init__(
        self,
        pieces: list[str],
        special_token_ids: dict[str, Any],
        special_ids: list[int],
        lowercase: bool,
        strip_accents: bool,
        split_cjk: bool = True,
    ) -> None:
        self._special_token_ids, self.special_ids = special_token_ids, special_ids
        self.lowercase, self.strip_accents, self.split_cjk = lowercase, strip_accents, split_cjk
        self.vocab = build_subword_vocabulary(Strings.from_texts(pieces), special_ids, **special_token_ids)
        self.classes = _get_classes(split_cjk)
        self._text_normalizers = [NormalizeUTF8("NFD"), _StripMarks()] if strip_accents else []
        self._word_normalizers = [CaseFold()] if lowercase else []
        # Of equal pieces, keras-hub emits the last.
        matchable_ids = set({piece: i for i, piece in enumerate(pieces) if piece != "[UNK]"}.values()) - {*special_ids}
        self.matchable_pieces = [piece if i in matchable_ids else "" for i, piece in enumerate(pieces)]
        self.matchable_pieces[special_token_ids["unk_id"]] = "[UNK]"  # No word equals it: text is split at brackets.
        self._wordpiece = WordPieceTokenizer(self.matchable_pieces, lower_case=False, max_word_chars=MAX_WORD_BYTES)

    def split_words(self, texts: Strings) -> TokenSpans:
        return split_by_classes(normalize_block(self._text_normalizers, texts), self.classes)

    def encode_words(self, words: Strings) -> Ragged:
        words = _replace_long_words(normalize_block(self._word_normalizers, words), aligned=False).texts
        return self._wordpiece.segment_words(words).ids

    def align(self, texts: Strings) -> AlignedPieces:
        def align_words(words: Strings) -> AlignedPieces:
            replaced = _replace_long_words(words, aligned=True)
            ids, starts, ends = self._wordpiece.segment_words(replaced.texts)
            return AlignedPieces(ids, *replaced.get_source_spans(starts, ends))

        def align_texts(normalized: Strings) -> AlignedPieces:
            words, row_splits = split_by_classes(normalized, self.classes)
            ids, starts, ends = align_normalized(self._word_normalizers, align_words, words)
            return AlignedPieces(ids.merge_rows(row_splits), starts, ends)

        return align_normalized(self._text_normalizers, align_texts, texts)

    def detokenize(self, tokens: Sequence[str]) -> str:
        return self._wordpiece.detokenize(tokens)

    def get_word_start_mask(self) -> BoolArray:
        return self._wordpiece.get_word_start_mask()

    def to_config(self) -> dict[str, Any]:
        return {
            "pieces": list(self.vocab),
            "special_token_ids": self._special_token_ids,
            "special_ids": self.special_ids,
            "lowercase": self.lowercase,
            "strip_accents": self.strip_accents,
            "split_cjk": self.split_cjk,
        }


class _StripMarks(LocalNormalizer):
    def rewrite(self, text: str) -> str:
        return regex.sub(NONSPACING_MARK, "", text)

    @property
    def classes(self) -> CharClasses:
        return _get_mark_classes()


@cache
def _get_mark_classes() -> CharClasses:
    return CharClasses.from_table(build_class_table(STABLE, {NONSPACING_MARK: ATTACHES}))


@cache
def _get_classes(split_cjk: bool) -> CharClasses:
    classes = {r"[ \p{Cc}\p{Cf}]": GAP, PUNCTUATION: ISOLATED, _IDEOGRAPHS: ISOLATED if split_cjk else LETTER}
    return CharClasses.from_table(build_class_table(LETTER, classes))


def _replace_long_words(words: Strings, *, aligned: bool) -> AlignedTexts:
    """Replaces each word over MAX_WORD_BYTES with one that becomes UNK."""
    long_words = TokenSpans(words, np.arange(len(words) + 1)).filter_tokens(words.sizes > MAX_WORD_BYTES)
    return splice_spans(words, long_words, _UNMATCHABLE[np.zeros(len(long_words.tokens), np.int64)], aligned=aligned)
