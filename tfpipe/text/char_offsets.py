"""The ranges of tokens in code points of the original text, which is how annotations and predictions give them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import IdArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.encoder import Encoder
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.words.table import deduplicate_words

_BLOCK_BYTES = 1 << 18


class TokenOffsets(NamedTuple):
    """Tokenized texts. Equal texts share their tokens, as the questions about one context do."""

    ids: Ragged  # A row for each distinct text.
    # The range of each token without surrounding whitespace, in code points of the concatenated distinct texts.
    starts: IntArray
    ends: IntArray
    text_starts: IntArray  # Of each distinct text, likewise.
    indices: IdArray  # The distinct text of each text.

    @classmethod
    def from_texts(cls, encoder: Encoder, texts: Strings, get_word_ids: Callable[[Strings], IdArray]) -> TokenOffsets:
        """Normalizes and tokenizes `texts`, as `Encoder.create_block_encoder` does for normalized ones."""
        distinct_texts, indices = deduplicate_words(texts)
        align, char_count, empty = encoder.create_aligner(get_word_ids), 0, np.empty(0, np.int64)
        id_parts, offset_parts = [], [(empty, empty, empty)]
        for block in distinct_texts.split_into_blocks(_BLOCK_BYTES):
            block = block.compact()
            ids, starts, ends = align(block)
            tokens = strip_whitespace(Strings(block.data, starts, ends))
            continuation_bytes = np.flatnonzero(block.data[: block.nbytes] & 0xC0 == 0x80)
            byte_offsets = tokens.starts, tokens.ends, block.starts
            starts, ends, text_starts = (x - continuation_bytes.searchsorted(x) + char_count for x in byte_offsets)
            char_count += block.nbytes - len(continuation_bytes)
            id_parts.append(ids)
            offset_parts.append((starts, ends, text_starts))
        starts, ends, text_starts = map(np.concatenate, zip(*offset_parts, strict=True))
        return cls(Ragged.concatenate(id_parts, len(distinct_texts)), starts, ends, text_starts, indices)

    @property
    def token_splits(self) -> IntArray:
        """The row splits that the tokens of all texts would have, repeated ones included."""
        return compute_offsets(self.ids.lengths[self.indices])

    def find_tokens(self, texts: IntArray, starts: IntArray, ends: IntArray) -> tuple[IntArray, IntArray]:
        """Returns the range of the tokens of text `texts[i]` that overlap its characters `starts[i]` to `ends[i]`.

        The range is empty if no token does.
        """
        text_starts, first_tokens = self.text_starts[self.indices[texts]], self.ids.row_splits[self.indices[texts]]
        # The maxima keep the arrays sorted where several tokens cover one replacement.
        token_starts = np.maximum.accumulate(self.ends).searchsorted(text_starts + starts, "right")
        token_stops = np.maximum.accumulate(self.starts).searchsorted(text_starts + ends)
        return token_starts - first_tokens, np.maximum(token_starts, token_stops) - first_tokens

    def find_chars(self, texts: IntArray, starts: IntArray, stops: IntArray) -> tuple[IntArray, IntArray]:
        """Returns the range of characters of the tokens `starts[i]` to `stops[i]`, which are at least one."""
        text_starts, first_tokens = self.text_starts[self.indices[texts]], self.ids.row_splits[self.indices[texts]]
        return self.starts[first_tokens + starts] - text_starts, self.ends[first_tokens + stops - 1] - text_starts
