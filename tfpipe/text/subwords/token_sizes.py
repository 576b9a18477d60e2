"""Maps byte offsets in a text to token indices, for tokenizers that may not report offsets.

The sizes of a text's tokens have the same sum for every segmentation. So the total token size of a prefix locates
the end of that prefix in the tokens of the whole text.
"""

from collections.abc import Callable

import numpy as np

from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.subwords.tokenizer import SubwordTokenizer

_CONTINUATION = b"##"  # WordPiece adds it to the text of a token.


class TokenSizes:
    """The size in bytes of each token's text, without WordPiece's continuation prefix."""

    def __init__(self, tokenizer: SubwordTokenizer) -> None:
        tokens = tokenizer.vocab.tokens
        self._sizes = tokens.sizes
        self._padding_char = next((char for char in "aeiou0" if tokenizer.token_to_id(char) is not None), "a")
        if tokenizer.token_to_id(f"##{self._padding_char}") is not None:
            self._sizes[tokens.find_prefix(_CONTINUATION)] -= len(_CONTINUATION)

    def measure_rows(self, ids: Ragged) -> IntArray:
        """Returns the total size of each row."""
        return np.diff(compute_offsets(self._sizes[ids.values])[ids.row_splits])

    def count_tokens_within(self, ids: Ragged, rows: IntArray, sizes: IntArray) -> tuple[IntArray, IntArray]:
        """Counts the tokens of row rows[i] whose cumulative size is at most sizes[i].

        Returns:
            The counts without and with a token that crosses that bound.
        """
        totals, starts, stops = compute_offsets(self._sizes[ids.values]), ids.row_splits[rows], ids.row_splits[rows + 1]
        bounds = totals[starts] + sizes
        exclusive, inclusive = np.searchsorted(totals, bounds, "right") - 1, np.searchsorted(totals, bounds)
        return exclusive.clip(starts, stops) - starts, inclusive.clip(starts, stops) - starts

    def measure_prefixes(
        self,
        texts: Strings,
        rows: IntArray,
        offsets: IntArray,
        encode: Callable[[Strings, IntArray, BoolArray], Ragged],
    ) -> IntArray:
        """Returns the size of the tokens of text rows[i] up to offsets[i], in time linear in the texts.

        Args:
            offsets: Byte offsets into the buffer of `texts`, strictly increasing, and each strictly inside its text.
            encode: Takes segments, the row of each, and whether each begins its text.
        """
        is_first = np.diff(rows, prepend=-1) > 0
        segments = Strings(texts.data, np.where(is_first, texts.starts[rows], np.roll(offsets, 1)), offsets)
        # A letter on each inner side keeps the tokenizer from adding or stripping a space there.
        letters = Strings.from_texts([self._padding_char, "", 2 * self._padding_char])
        padded = Strings.join_rows([letters[is_first.astype(np.int64)], segments, letters[np.zeros_like(rows)]])
        one_letter_size, _, two_letter_size = self.measure_rows(
            encode(letters, np.zeros(3, np.int64), np.zeros(3, np.bool_))
        )
        padding_sizes = np.where(is_first, two_letter_size - one_letter_size, two_letter_size)
        totals = compute_offsets(self.measure_rows(encode(padded, rows, is_first)) - padding_sizes)
        return totals[1:] - totals[np.flatnonzero(is_first)][np.cumsum(is_first) - 1]
