"""Replaces spans of texts, and tracks the source offset of each output byte."""

from typing import NamedTuple

import numpy as np

from tfpipe.core.kernels import ByteArray, IntArray, append_bytes, kernel
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.spans import SpanBuffers, TextArrays


class AlignedTexts(NamedTuple):
    """Rewritten texts with their alignment to the source.

    Attributes:
        origins: For each byte and each text's end, its offset in the source buffer. None if `texts` uses that buffer.
    """

    texts: Strings
    origins: IntArray | None

    def get_source_spans(self, starts: IntArray, ends: IntArray) -> tuple[IntArray, IntArray]:
        """Maps spans of `texts` to spans of the source buffer.

        A span that ends inside the replacement of one character, as with decomposed Hangul, covers that character.
        """
        if self.origins is None:
            return starts, ends
        changes = np.append(np.flatnonzero(np.diff(self.origins)) + 1, len(self.origins) - 1)
        ends = changes[np.searchsorted(changes[:-1], ends)]
        for _ in range(3):  # A span that was inserted before a character extends to the end of that character.
            ends += self.texts.data[ends] & 0xC0 == 0x80
        return self.origins[starts], self.origins[ends]


def splice_spans(texts: Strings, old: TokenSpans, new: Strings, *, aligned: bool) -> AlignedTexts:
    """Replaces `old.tokens[i]` with `new[i]`. The origin of each new byte is the start of the replaced span."""
    if not len(new):
        return AlignedTexts(texts, None)
    growth = compute_offsets(new.sizes - old.tokens.sizes)[old.row_splits]
    # The extra byte after each text provides an origin for its end.
    offsets = compute_offsets(texts.sizes + 1) + growth
    data, origins = np.empty(offsets[-1], np.uint8), np.empty(offsets[-1] if aligned else 0, np.int64)
    spans = SpanBuffers(old.tokens.starts, old.tokens.ends, old.row_splits)
    _write_spliced_texts(TextArrays.from_strings(texts), spans, TextArrays.from_strings(new), data, origins)
    return AlignedTexts(Strings(data, offsets[:-1], offsets[1:] - 1), origins)


@kernel
def _write_spliced_texts(
    texts: TextArrays, old: SpanBuffers, new: TextArrays, out: ByteArray, origins: IntArray
) -> None:
    """Writes each text to `out`, with its `old` spans replaced and a NUL appended. Fills a non-empty `origins`."""
    offset = 0
    for row in range(len(texts.starts)):
        source = texts.starts[row]
        for i in range(old.row_splits[row], old.row_splits[row + 1] + 1):
            is_end = i == old.row_splits[row + 1]
            copied_size = (texts.ends[row] if is_end else old.starts[i]) - source
            first, offset = offset, append_bytes(out, offset, texts.data, source, copied_size)
            if is_end:
                out[offset], offset = 0, offset + 1
            else:
                offset = append_bytes(out, offset, new.data, new.starts[i], new.ends[i] - new.starts[i])
            if len(origins):
                for j in range(offset - first):
                    origins[first + j] = source + min(j, copied_size)
            source = source if is_end else old.ends[i]
