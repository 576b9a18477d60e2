"""The types that the readers of all formats share: a block of rows, and the selection of its words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import BoolArray, FloatArray
from tfpipe.core.strings import LF, Strings
from tfpipe.io.lines import find_invalid_utf8, is_utf8
from tfpipe.text.normalizing.normalizers import Normalizer

MAX_DIM = 1 << 16


class VectorBlock(NamedTuple):
    """The rows kept from one block of a file."""

    words: Strings  # Not normalized.
    values: FloatArray
    total_row_count: int  # Including the rows that were not kept.
    undecodable_count: int


@dataclass(frozen=True)
class WordSelector:
    """Decodes and normalizes the words of a vector file, and selects the rows to keep."""

    encoding: str = "utf-8"
    normalizer: Normalizer | None = None
    get_keep_mask: Callable[[Strings], BoolArray] | None = None  # Takes normalized words. None keeps all.

    def normalize(self, words: Strings) -> Strings:
        return self.normalizer.apply(words) if self.normalizer else words

    def select_words(self, raw_words: Strings) -> tuple[Strings, BoolArray, int]:
        r"""Returns the words as UTF-8, the mask of those to keep, and the number that had undecodable bytes.

        word2vec truncates long words at a byte count, often inside a character. Such bytes become escapes like \xe4, so
        that those words keep their rows and stay distinct.
        """
        words, undecodable_count = raw_words, 0
        if not is_utf8(self.encoding) or find_invalid_utf8(raw_words.join(LF)) is not None:
            encoded_words = [raw_words.get_bytes(i) for i in range(len(raw_words))]
            texts = [word.decode(self.encoding, "backslashreplace") for word in encoded_words]
            undecodable_count = sum(
                text != word.decode(self.encoding, "ignore") for text, word in zip(texts, encoded_words, strict=True)
            )
            words = Strings.from_texts(texts)
        if self.get_keep_mask is None:
            return words, np.ones(len(words), np.bool_), undecodable_count
        return words, self.get_keep_mask(self.normalize(words)), undecodable_count
