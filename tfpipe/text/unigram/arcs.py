"""Finds every piece that matches at every character of a block of words, for the segmenter and the trainer.

Walking the trie from one start until it fails would incur a cache miss at each step and a branch misprediction at the
end. Instead, many starts advance one character at a time, interleaved and without branches.
"""

from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import select_int64
from tfpipe.core.kernels import Array, IdArray, IntArray, decode_char, inline_kernel, u64
from tfpipe.text.spans import TextArrays
from tfpipe.text.subwords.trie import ROOT, follow_edge

WINDOW_SIZE = 512
WORD_END = 0x120000  # Not a valid code point, so no piece extends past it.


class DecodedWords(NamedTuple):
    """Words as code points, with WORD_END after each."""

    code_points: IdArray
    byte_offsets: IdArray  # The offset of each character within its word.
    word_splits: IntArray

    @classmethod
    def allocate(cls, byte_count: int, word_count: int) -> DecodedWords:
        capacity = byte_count + word_count
        return cls(np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(word_count + 1, np.int64))


class ArcBuffers(NamedTuple):
    """The output and scratch arrays of `find_arcs`.

    An arc is one match of a piece, packed as piece id << 32 | length in characters << 10 | start in the window.
    """

    by_start: IntArray  # The arcs, sorted by start and then by length.
    start_splits: IdArray  # The arcs from start i are by_start[start_splits[i] : start_splits[i + 1]].
    by_length: IntArray  # The same arcs in the order of discovery.
    starts: IdArray  # The active starts, from which a longer piece may still match.
    nodes: IdArray  # The current trie node of each active start.
    pieces: IdArray  # The piece that ends at that node, or -1.

    @classmethod
    def allocate(cls, max_piece_length: int) -> ArcBuffers:
        by_start, by_length = (np.empty(WINDOW_SIZE * max_piece_length + 1, np.int64) for _ in range(2))
        splits, starts, nodes, pieces = (np.empty(WINDOW_SIZE + 2, np.int32) for _ in range(4))
        return cls(by_start, splits, by_length, starts, nodes, pieces)


@inline_kernel
def unpack_arc(arc: int) -> tuple[int, int, int]:
    """Returns the piece id, start and length of `arc`."""
    return arc >> 32, arc & 0x3FF, (arc & 0xFFFFFFFF) >> 10


@inline_kernel
def decode_words(words: TextArrays, chars: DecodedWords) -> int:
    """Decodes the UTF-8 of `words` into `chars`. Returns the number of code points, including each WORD_END."""
    count = chars.word_splits[0] = 0
    for word in range(len(words.starts)):
        offset = start = words.starts[word]
        while offset < words.ends[word]:
            char, size = decode_char(words.data, offset)
            chars.code_points[u64(count)], chars.byte_offsets[u64(count)] = char, offset - start
            count, offset = count + 1, offset + size
        chars.code_points[count], chars.byte_offsets[count] = WORD_END, offset - start
        count = chars.word_splits[word + 1] = count + 1
    return count


@inline_kernel
def find_arcs(trie: Array, code_points: IdArray, size: int, unk_id: int, arcs: ArcBuffers) -> int:
    """Writes to `arcs` the arcs that start in the first `size` code points, and returns their number.

    A character that is not a piece gets an arc with `unk_id`.
    """
    by_start, splits, by_length, starts, nodes, pieces = arcs
    count, active_count, length = 0, size, 1
    for start in range(size + 2):
        splits[start] = 0
    for start in range(size):
        nodes[start], piece = follow_edge(trie, ROOT, code_points[start])
        starts[start] = start
        pieces[start] = select_int64((piece < 0) & (code_points[start] != WORD_END), unk_id, piece)
    while active_count:
        previous_count, active_count = active_count, 0
        for i in range(previous_count):
            by_length[u64(count)] = pieces[i] << 32 | length << 10 | starts[i]
            start, node, count = starts[i], nodes[i], count + (pieces[i] >= 0)
            starts[u64(active_count)], nodes[u64(active_count)] = start, node
            active_count += node >= 0
        for i in range(active_count):
            nodes[i], pieces[i] = follow_edge(trie, nodes[i], code_points[u64(starts[i] + length)])
        length += 1
    for i in range(count):
        splits[u64(unpack_arc(by_length[i])[1] + 2)] += 1
    for start in range(size):  # A counting sort. The next loop shifts each split down to its final index.
        splits[start + 2] += splits[start + 1]
    for i in range(count):
        split_index = u64(unpack_arc(by_length[i])[1] + 1)
        by_start[u64(splits[split_index])] = by_length[i]
        splits[split_index] += 1
    return count
