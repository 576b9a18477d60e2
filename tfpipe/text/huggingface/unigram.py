"""The Unigram model of a tokenizer.json, with the Metaspace step before it."""

import numpy as np

from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.normalizing.charmap import MARKER
from tfpipe.text.normalizing.splicing import AlignedTexts, splice_spans
from tfpipe.text.splitting.char_classes import (
    GAP,
    LEADER,
    LETTER,
    WHITESPACE,
    CharClasses,
    build_class_table,
    split_by_classes,
)
from tfpipe.text.subwords.tokenizer import encode_by_words
from tfpipe.text.subwords.word_cache import WordCache
from tfpipe.text.unigram.segmenter import UNKNOWN_PENALTY, Segmenter

_MARKER = Strings.from_text(MARKER)


class MetaspaceUnigram:
    """Splits text before each space or ▁, prefixes each word with ▁, and segments it with a Unigram model.

    With `split_at_whitespace`, it also splits at all whitespace and drops it.
    """

    def __init__(self, pieces: list[str], scores: list[float], unk_id: int, split_at_whitespace: bool) -> None:
        leaders = {f"[ {MARKER}]": LEADER}
        classes = leaders | {WHITESPACE: GAP} if split_at_whitespace else leaders
        self.classes = CharClasses.from_table(build_class_table(LETTER, classes))
        score_array = np.array(scores, np.float64)
        score_array[unk_id] = score_array.min() - UNKNOWN_PENALTY
        self.segmenter = Segmenter.from_pieces(pieces, score_array, unk_id, [], greedy=False)

    def encode_block(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        return encode_by_words(split_by_classes(texts, self.classes), self._encode_words, cache)

    def _encode_words(self, words: Strings) -> Ragged:
        return self.segmenter.segment(_add_markers(words, aligned=False).texts).ids

    def align(self, texts: Strings) -> AlignedPieces:
        words, row_splits = split_by_classes(texts, self.classes)
        marked = _add_markers(words, aligned=True)
        ids, starts, ends = self.segmenter.segment(marked.texts)
        return AlignedPieces(ids.merge_rows(row_splits), *marked.get_source_spans(starts, ends))


def _add_markers(words: Strings, *, aligned: bool) -> AlignedTexts:
    """Replaces each word's leading space or ▁ with ▁, or prepends ▁ if the word has neither."""
    prefix_sizes = (words.data[words.starts] == ord(" ")).astype(np.int64)
    candidates = np.flatnonzero(words.data[words.starts] == _MARKER.data[0])
    is_marker = (words.data[words.starts[candidates, None] + np.arange(3)] == _MARKER.data).all(axis=1)
    prefix_sizes[candidates[is_marker]] = 3
    prefixes = TokenSpans(Strings(words.data, words.starts, words.starts + prefix_sizes), np.arange(len(words) + 1))
    return splice_spans(words, prefixes, _MARKER[np.zeros(len(words), np.int64)], aligned=aligned)
