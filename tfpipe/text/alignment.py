"""Tokens with their byte ranges in a text."""

from collections.abc import Callable
from typing import NamedTuple

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.spans import get_gaps, interleave_matches


class AlignedPieces(NamedTuple):
    """The piece ids of each text, and the byte range of each piece in the texts' buffer."""

    ids: Ragged
    starts: IntArray
    ends: IntArray


Aligner = Callable[[Strings], AlignedPieces]


def align_around_matches(
    find_matches: Callable[[Strings], tuple[TokenSpans, Ragged]], align: Aligner, texts: Strings
) -> AlignedPieces:
    """Applies `align` to the gaps between the matches, and merges in the matches' ids and offsets."""
    matches, match_ids = find_matches(texts)
    if not len(match_ids.values):
        return align(texts)
    ids, starts, ends = align(get_gaps(texts, matches).tokens)
    starts, ends = (
        interleave_matches(Ragged(gap_offsets, ids.row_splits), Ragged(match_offsets, matches.row_splits)).values
        for gap_offsets, match_offsets in ((starts, matches.tokens.starts), (ends, matches.tokens.ends))
    )
    return AlignedPieces(interleave_matches(ids, match_ids), starts, ends)
