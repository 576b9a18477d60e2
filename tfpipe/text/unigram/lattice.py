"""The lattice of all segmentations of a set of words, and the expected count of each piece in it."""

from dataclasses import dataclass

import numpy as np

from tfpipe.core.intrinsics import prefetch
from tfpipe.core.kernels import Array, FloatArray, IdArray, IntArray, kernel, u64
from tfpipe.core.strings import Strings
from tfpipe.text.spans import TextArrays
from tfpipe.text.unigram.arcs import WINDOW_SIZE, ArcBuffers, DecodedWords, decode_words, find_arcs, unpack_arc

# Sums use probabilities, which is several times faster than using logarithms. To stay in float64's range, word length
# has an upper bound, probabilities have a lower bound, and a piece's weight is multiplied by CHAR_SCALE per character.
MAX_WORD_CHARS = 64
MIN_PROBABILITY = 1e-9
CHAR_SCALE = MIN_PROBABILITY**-0.5
_WEIGHT, _EXPECTED_COUNT = range(2)  # Adjacent columns, so that one cache miss loads both.
_PREFETCH_DISTANCE = 48


@dataclass
class Lattice:
    """The arcs of each word, sorted by start. An arc is piece id << 16 | start << 8 | end, in characters."""

    arcs: IntArray
    word_splits: IntArray

    @classmethod
    def build(cls, words: Strings, trie: Array, *, whole_words: bool = True) -> Lattice:
        """Builds the lattice. Every character must be in `trie`. If not `whole_words`, no arc spans a whole word."""
        buffers = DecodedWords.allocate(words.nbytes, len(words)), ArcBuffers.allocate(MAX_WORD_CHARS)
        word_splits, capacity = np.zeros(len(words) + 1, np.int64), 4 * words.nbytes + 1
        while True:
            arcs = np.empty(capacity, np.int64)
            count = _list_arcs(TextArrays.from_strings(words), trie, whole_words, buffers, arcs, word_splits)
            if count < capacity:
                return cls(arcs[:count], word_splits)
            capacity = count + 1

    def renumber_pieces(self, new_ids: IdArray) -> None:
        """Replaces each piece id i with new_ids[i], and removes the arcs for which that is -1."""
        self.arcs = self.arcs[: _renumber_arcs(self.arcs, self.word_splits, new_ids)]

    def compute_expected_counts(self, weights: FloatArray, counts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Returns each piece's expected count if word i occurs counts[i] times, and each word's total path weight."""
        pieces, totals = np.zeros((len(weights), 2)), np.zeros(len(counts))
        pieces[:, _WEIGHT] = weights
        _run_forward_backward(self.arcs, self.word_splits, pieces, counts, np.empty((2, MAX_WORD_CHARS + 1)), totals)
        return pieces[:, _EXPECTED_COUNT], totals


@kernel
def _list_arcs(
    words: TextArrays,
    trie: Array,
    whole_words: bool,
    buffers: tuple[DecodedWords, ArcBuffers],
    out: IntArray,
    splits: IntArray,
) -> int:
    """Writes as many arcs as fit to `out`, and each word's range to `splits`. Returns the total number of arcs."""
    chars, arcs = buffers
    decode_words(words, chars)
    count = first = 0
    while first < len(words.starts):  # Each iteration takes as many words as fit in the window.
        base, stop = chars.word_splits[first], first + 1
        while stop < len(words.starts) and chars.word_splits[stop + 1] - base <= WINDOW_SIZE:
            stop += 1
        find_arcs(trie, chars.code_points[base:], chars.word_splits[stop] - base, 0, arcs)
        for word in range(first, stop):
            begin, end = chars.word_splits[word] - base, chars.word_splits[word + 1] - base - 1
            for i in range(arcs.start_splits[begin], arcs.start_splits[end]):
                piece, start, length = unpack_arc(arcs.by_start[u64(i)])
                out[u64(min(count, len(out) - 1))] = piece << 16 | (start - begin) << 8 | start - begin + length
                count += whole_words | (length < end - begin)
            splits[word + 1] = count
        first = stop
    return count


@kernel
def _renumber_arcs(arcs: IntArray, splits: IntArray, new_ids: IdArray) -> int:
    """Renumbers and compacts `arcs` and `splits` in place. Returns the number of remaining arcs."""
    count = start = u64(0)
    for word in range(1, len(splits)):
        stop = u64(splits[word])
        for i in range(start, stop):
            piece = new_ids[u64(arcs[i] >> 16)]
            arcs[count] = piece << 16 | arcs[i] & 0xFFFF
            count += u64(piece >= 0)
        start, splits[word] = stop, count
    return count


@kernel
def _run_forward_backward(
    arcs: IntArray, splits: IntArray, pieces: FloatArray, counts: FloatArray, sums: FloatArray, totals: FloatArray
) -> None:
    """Adds the expected counts to pieces[:, _EXPECTED_COUNT], and writes each word's total path weight to `totals`.

    `counts` has the frequency of each word, and `sums` is two rows of scratch.
    """
    forward, backward = sums[0], sums[1]  # The total weight of all paths up to, and from, each character.
    for word in range(len(counts)):
        start, stop = splits[word], splits[word + 1]
        if start == stop:
            continue
        length = arcs[stop - 1] & 0xFF
        for i in range(length + 1):
            forward[i] = backward[i] = 0.0
        forward[0] = 1.0
        for i in range(start, stop):
            arc = arcs[u64(i)]
            prefetch(pieces, 2 * (arcs[u64(min(i + _PREFETCH_DISTANCE, len(arcs) - 1))] >> 16))
            forward[arc & 0xFF] += forward[arc >> 8 & 0xFF] * pieces[u64(arc >> 16), _WEIGHT]
        totals[word], backward[length] = forward[length], 1.0
        if counts[word]:
            inverse_total = 1 / totals[word]
            for i in range(stop - 1, start - 1, -1):
                arc = arcs[u64(i)]
                suffix_weight = pieces[u64(arc >> 16), _WEIGHT] * backward[arc & 0xFF]
                backward[arc >> 8 & 0xFF] += suffix_weight
                posterior = forward[arc >> 8 & 0xFF] * suffix_weight * inverse_total
                pieces[u64(arc >> 16), _EXPECTED_COUNT] += posterior * counts[word]
