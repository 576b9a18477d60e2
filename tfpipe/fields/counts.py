"""Occurrence counts of words, keywords or labels, and their pruning to the vocabulary limits."""

from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.strings import Strings
from tfpipe.text.words.sorting import select_top_words
from tfpipe.text.words.table import build_word_table

MAX_UNKNOWN_WORDS = 100
_EXTRA_WORD_COUNT = 2  # Spare capacity for the aliases of UNK, which are removed only after pruning.


class VocabularyLimits(NamedTuple):
    min_count: int
    max_size: int | None

    @property
    def capacity(self) -> int:
        """The number of words to keep while counting for a vocabulary of `max_size`."""
        return (self.max_size or 0) + _EXTRA_WORD_COUNT


class CorpusCounts(NamedTuple):
    words: Strings
    train_counts: IntArray  # In the train split, or in all splits if there is none.
    total_counts: IntArray  # In all splits.

    @classmethod
    def concatenate(cls, parts: list[CorpusCounts]) -> CorpusCounts:
        words, train_counts, total_counts = zip(*parts, strict=True)
        return cls(Strings.concatenate(words), np.concatenate(train_counts), np.concatenate(total_counts))

    def exclude_words(self, words: list[str]) -> CorpusCounts:
        return self._select_words(build_word_table(words).find(self.words) < 0) if words else self

    def apply_limits(self, limits: VocabularyLimits | None) -> CorpusCounts:
        """Drops the words that can be neither in the vocabulary nor among the most frequent unknown words."""
        if limits is None:
            return self
        max_word_count = limits.max_size and limits.capacity
        in_vocabulary = select_top_words(self.words, self.train_counts, limits.min_count, max_word_count)
        unknown_counts = self.total_counts * ~in_vocabulary
        is_top_unknown = select_top_words(self.words, unknown_counts, limit=MAX_UNKNOWN_WORDS + _EXTRA_WORD_COUNT)
        return self._select_words(in_vocabulary | is_top_unknown)

    def _select_words(self, keep_mask: BoolArray) -> CorpusCounts:
        indices = np.flatnonzero(keep_mask)
        return CorpusCounts(self.words[indices], self.train_counts[indices], self.total_counts[indices])
