"""Maps the byte ranges of tokens back through normalizers, to the original texts."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import regex

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.alignment import AlignedPieces, Aligner
from tfpipe.text.normalizing.normalizers import AlignedNormalizer, Normalizer, RegexReplace

_GROUP_REFERENCE = regex.compile(r"\\g<(\w+)>|\\([0-9]{1,2})|\\.", regex.DOTALL)


def align_normalized(normalizers: Sequence[Normalizer], align: Aligner, texts: Strings) -> AlignedPieces:
    """Applies `align` to the normalized texts, and maps the offsets back to `texts`."""
    if not normalizers:
        return align(texts)
    first = normalizers[0]
    assert isinstance(first, AlignedNormalizer | RegexReplace)
    normalized = first.apply_aligned(texts) if isinstance(first, AlignedNormalizer) else _ReplacedTexts(first, texts)
    ids, starts, ends = align_normalized(normalizers[1:], align, normalized.texts)
    return AlignedPieces(ids, *normalized.get_source_spans(starts, ends))


class _ReplacedTexts:
    """The result of a `RegexReplace`, as segments that are either copied or replaced.

    Unlike `AlignedTexts`, it does not attach deleted text to the token before it: that may be a whole HTML tag.
    """

    def __init__(self, replacement: RegexReplace, texts: Strings) -> None:
        segments = [list(_find_segments(replacement, text)) for text in texts]
        old, new = (Strings.from_texts(pair[i] for row in segments for pair in row) for i in range(2))
        row_splits = compute_offsets(np.array(list(map(len, segments)), np.int64))
        old_offsets, self._new_offsets = compute_offsets(old.sizes), compute_offsets(new.sizes)
        shifts = np.repeat(texts.starts - old_offsets[row_splits[:-1]], np.diff(row_splits))
        self._old_starts, self._old_ends = old_offsets[:-1] + shifts, old_offsets[1:] + shifts
        self._is_copy = np.array([old is new for row in segments for old, new in row], np.bool_)
        self.texts = Strings.from_offsets(new.join(), self._new_offsets[row_splits])

    def get_source_spans(self, starts: IntArray, ends: IntArray) -> tuple[IntArray, IntArray]:
        """Maps spans of `texts` to the source. A span that touches a replacement covers all that it replaced."""
        first, last = (
            self._new_offsets[:-1].searchsorted(x, "right") - 1 for x in (starts, np.maximum(starts, ends - 1))
        )
        source_starts = self._old_starts[first] + self._is_copy[first] * (starts - self._new_offsets[first])
        source_ends = self._old_ends[last] - self._is_copy[last] * (self._new_offsets[last + 1] - ends)
        return source_starts, source_ends


def _find_segments(replacement: RegexReplace, text: str) -> Iterator[tuple[str, str]]:
    """Yields (old, new) pairs that add up to `text` and its result. A copied segment is one object twice."""
    groups = [name or number for name, number in _GROUP_REFERENCE.findall(replacement.replace) if name or number]
    offset = 0
    for match in replacement.compiled.finditer(text, concurrent=False):
        yield (copied := text[offset : match.start()]), copied
        yield from _split_match(match, match.expand(replacement.replace), groups)
        offset = match.end()
        if not replacement.replace_all:
            break
    yield (copied := text[offset:]), copied


def _split_match(match: Any, new_text: str, groups: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the segments of one match. The referenced `groups` count as copied, as far as they keep their order."""
    old_offset, new_offset = match.start(), 0
    for group in groups:
        key = int(group) if group.isdigit() else group
        start, end = match.span(key) if isinstance(key, str) or key < len(match) else (-1, -1)  # It may be an escape.
        copied = match.string[start:end]
        if old_offset <= start < end <= match.end() and (new_start := new_text.find(copied, new_offset)) >= 0:
            yield match.string[old_offset:start], new_text[new_offset:new_start]
            yield copied, copied
            old_offset, new_offset = end, new_start + len(copied)
    yield match.string[old_offset : match.end()], new_text[new_offset:]
