"""Exact counts of words."""

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.strings import Strings
from tfpipe.text.words.table import WordTable


class WordCounts:
    """An incremental word counter. Its memory is proportional to the number of distinct words."""

    def __init__(self) -> None:
        self._table = WordTable()
        self._counts = np.zeros(0, np.int64)

    @property
    def words(self) -> Strings:
        return self._table.words

    @property
    def counts(self) -> IntArray:
        return self._counts[: len(self._table)]

    def add(self, words: Strings, counts: IntArray | int = 1) -> None:
        """Adds counts[i] to the count of words[i]. An int `counts` applies to every word."""
        ids = self._table.add(words)
        if len(self._table) > len(self._counts):
            self._counts = np.append(self._counts, np.zeros(len(self._table), np.int64))
        np.add.at(self._counts, ids, counts)
