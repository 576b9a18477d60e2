"""Segments words into scored pieces, by Viterbi search or by greedy longest match."""

from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import select_int64
from tfpipe.core.kernels import Array, FloatArray, IdArray, IntArray, inline_kernel, kernel, u64
from tfpipe.core.strings import Strings
from tfpipe.text.alignment import AlignedPieces
from tfpipe.text.spans import TextArrays
from tfpipe.text.subwords.tokenizer import PieceBuffers
from tfpipe.text.subwords.trie import build_trie
from tfpipe.text.unigram.arcs import WINDOW_SIZE, ArcBuffers, DecodedWords, decode_words, find_arcs, unpack_arc

UNKNOWN_PENALTY = 10  # UNK scores this much below the least probable piece, as in SentencePiece.


class Segmenter(NamedTuple):
    """A Unigram model in the form that the kernels take."""

    trie: Array
    scores: FloatArray  # Path scores use the same dtype, whose precision decides near ties.
    unk_id: int
    byte_ids: IdArray  # Empty without byte fallback.
    greedy: bool
    max_piece_length: int  # In characters.

    @classmethod
    def from_pieces(
        cls, pieces: list[str], scores: FloatArray, unk_id: int, byte_ids: list[int], greedy: bool
    ) -> Segmenter:
        """Builds a segmenter in which pieces[i] has the id i. An empty piece never matches."""
        trie = build_trie(Strings.from_texts(pieces), np.arange(len(pieces)))
        max_piece_length = max(1, *map(len, pieces))
        return cls(trie, scores, unk_id, np.array(byte_ids, np.int32), greedy, max_piece_length)

    def segment(self, words: Strings) -> AlignedPieces:
        """Returns one row of piece ids for each word, and the byte range of each piece in `words.data`."""
        buffers, out = self.allocate_buffers(words.nbytes, len(words))
        return out.to_pieces(segment_into(TextArrays.from_strings(words), self, buffers, out))

    def allocate_buffers(self, byte_count: int, word_count: int) -> tuple[SegmenterBuffers, PieceBuffers]:
        """Returns the last two arguments of `segment_into`."""
        scores = np.empty(byte_count + word_count, self.scores.dtype)
        last_arcs = np.empty(byte_count + word_count, np.int64)
        arcs = ArcBuffers.allocate(min(self.max_piece_length, byte_count))
        buffers = SegmenterBuffers(DecodedWords.allocate(byte_count, word_count), arcs, scores, last_arcs)
        return buffers, PieceBuffers.allocate(byte_count, word_count)


class SegmenterBuffers(NamedTuple):
    chars: DecodedWords
    arcs: ArcBuffers
    scores: FloatArray  # For each character, the score of the best path from its word's start to it.
    last_arcs: IntArray  # The last arc of that path.


@inline_kernel
def _extend_paths(model: Segmenter, buffers: SegmenterBuffers, base: int, arc_count: int) -> None:
    """Runs the Viterbi updates for the arcs of the window that starts at character `base`.

    On a tie the earlier arc wins. Except for UNK, a float32 sum is compared in float64, so ties break as in TF Text.
    """
    scores, last_arcs, arcs = buffers.scores, buffers.last_arcs, buffers.arcs.by_start
    for i in range(arc_count):
        piece, start, length = unpack_arc(arcs[i])
        prefix_score, piece_score = scores[u64(base + start)], model.scores[u64(piece)]
        end = u64(base + start + length)
        new_score, best_score = prefix_score + piece_score, scores[end]
        is_better_in_float64 = np.float64(prefix_score) + piece_score > best_score
        is_better = select_int64(
            piece == model.unk_id, select_int64(new_score > best_score, 1, 0), is_better_in_float64
        )
        last_arcs[end] = select_int64(is_better != 0, arcs[i], last_arcs[end])
        scores[end] = best_score if best_score > new_score else new_score


@inline_kernel
def _extend_paths_greedily(buffers: SegmenterBuffers, base: int, size: int) -> None:
    """Takes the longest arc from each reachable character of the window. A score of 0 marks one as reachable."""
    arcs, splits = buffers.arcs.by_start, buffers.arcs.start_splits
    for start in range(size):
        if buffers.scores[base + start] == 0 and splits[start] < splits[start + 1]:
            arc = arcs[splits[start + 1] - 1]
            end = base + start + unpack_arc(arc)[2]
            buffers.scores[end], buffers.last_arcs[end] = 0, arc


@inline_kernel
def _find_paths(words: TextArrays, model: Segmenter, buffers: SegmenterBuffers) -> None:
    """Decodes `words` and fills `buffers.scores` and `buffers.last_arcs`, one window at a time."""
    char_count = decode_words(words, buffers.chars)
    for index in range(char_count):
        buffers.scores[index] = -np.inf
    for word in range(len(words.starts)):
        buffers.scores[buffers.chars.word_splits[word]] = 0
    for base in range(0, char_count, WINDOW_SIZE):
        size = min(WINDOW_SIZE, char_count - base)
        count = find_arcs(model.trie, buffers.chars.code_points[base:], size, model.unk_id, buffers.arcs)
        if model.greedy:
            _extend_paths_greedily(buffers, base, size)
        else:
            _extend_paths(model, buffers, base, count)


@inline_kernel
def _reverse_pieces(out: PieceBuffers, first: int, last: int) -> None:
    """Reverses the pieces from index `first` to `last`, inclusive."""
    while first < last:
        left, right = u64(first), u64(last)
        out.ids[left], out.ids[right] = out.ids[right], out.ids[left]
        out.starts[left], out.starts[right] = out.starts[right], out.starts[left]
        out.ends[left], out.ends[right] = out.ends[right], out.ends[left]
        first, last = first + 1, last - 1


@kernel
def segment_into(words: TextArrays, model: Segmenter, buffers: SegmenterBuffers, out: PieceBuffers) -> int:
    """Writes the pieces of each word and their byte offsets to `out`. Returns the number of pieces."""
    (ids, starts, ends, word_splits), chars = out, buffers.chars
    _find_paths(words, model, buffers)
    count = word_splits[0] = 0
    for word in range(len(words.starts)):
        word_start, index, next_piece = words.starts[word], chars.word_splits[word + 1] - 1, -1
        while index > chars.word_splits[word]:  # Backtrack along the best path, then reverse the word's pieces.
            piece, _, length = unpack_arc(buffers.last_arcs[u64(index)])
            start = word_start + chars.byte_offsets[u64(index - length)]
            end = word_start + chars.byte_offsets[u64(index)]
            if piece == model.unk_id and len(model.byte_ids):
                for byte in range(end - 1, start - 1, -1):  # Only the last byte's piece spans the character.
                    ids[count] = model.byte_ids[words.data[byte]]
                    starts[count], ends[count] = start, end if byte == end - 1 else start
                    count += 1
            elif piece == model.unk_id == next_piece:  # Consecutive unknown characters share one UNK.
                starts[count - 1] = start
            else:
                ids[u64(count)], starts[u64(count)], ends[u64(count)] = piece, start, end
                count += 1
            index, next_piece = index - length, piece
        _reverse_pieces(out, word_splits[word], count - 1)
        word_splits[word + 1] = count
    return count
