"""The double-array trie over code points in which the subword kernels look up pieces.

A node is a row. Its child for a code point is the row at its base plus that code point, if that row has the node as its
parent. So a transition is one load, and the unshared suffix of a piece lies in nearby rows.
"""

from typing import NamedTuple

import numpy as np

from tfpipe.core.intrinsics import count_leading_zeros
from tfpipe.core.kernels import Array, ByteArray, IntArray, decode_char, i64, inline_kernel, kernel, u64
from tfpipe.core.strings import Strings
from tfpipe.text.spans import TextArrays
from tfpipe.text.splitting.char_classes import CODE_POINT_COUNT
from tfpipe.text.words.sorting import sort_words

_PARENT, _BASE, _PIECE = range(3)  # _PIECE holds the piece id + 1. A row whose parent is 0 is free.
ROOT = 1
# The columns of the build buffers. A pending node has the range of pieces that share its prefix, and its depth in
# bytes. A child has its code point (_CHAR) and the first piece with that code point (_FIRST).
_NODE, _FIRST, _STOP, _DEPTH = range(4)
_CHAR = 0


class _TrieBuffers(NamedTuple):
    children: IntArray  # The children of the current node.
    pending: IntArray  # A stack of nodes.
    cursors: IntArray  # See _find_base.
    max_child_span: int  # An upper bound on the distance in rows from a node's first child to its last.


def build_trie(pieces: Strings, ids: IntArray) -> Array:
    """Builds a trie that maps pieces[i] to ids[i]. For duplicate pieces the highest id wins."""
    order = sort_words(pieces, np.flatnonzero(pieces.sizes), np.zeros(len(pieces), np.int64))
    pieces, capacity = pieces[order], pieces.nbytes
    children, pending = np.empty((len(pieces) + 1, 2), np.int64), np.empty((len(pieces) + 1, 4), np.int64)
    max_child_span = CODE_POINT_COUNT if pieces.data.max(initial=0) >= 0xF0 else 0x10000
    while True:
        trie = np.zeros((capacity + 2 * max_child_span, 3), np.int32)
        buffers = _TrieBuffers(children, pending, np.full(64, ROOT + 1), max_child_span)
        row_count = _insert_pieces(TextArrays.from_strings(pieces), ids[order], buffers, trie)
        if row_count:
            return trie[: row_count + 1].copy()  # The last row is free, and out-of-range lookups are clamped to it.
        capacity = 2 * len(trie)


def find_prefix_node(trie: Array, prefix: str) -> int:
    """Returns the node for `prefix`, or -1 if no piece starts with it."""
    return _follow_path(trie, np.array([ord(char) for char in prefix]))


def get_trie_columns(trie: Array) -> tuple[Array, Array, Array]:
    """Returns each row's parent, base and piece id, which is -1 if no piece ends there."""
    return trie[:, _PARENT], trie[:, _BASE], trie[:, _PIECE] - 1


@inline_kernel
def follow_edge(trie: Array, node: int, char: int) -> tuple[int, int]:
    """Returns the child of `node` for `char`, and the id of the piece that ends there. Each is -1 if absent."""
    child = min(u64(trie[u64(node), _BASE] + char), u64(len(trie) - 1))
    missing_mask = -i64(trie[child, _PARENT] != node)
    return i64(child) | missing_mask, trie[child, _PIECE] - 1 | missing_mask


@inline_kernel
def find_longest_piece(trie: Array, data: ByteArray, start: int, stop: int, node: int = ROOT) -> tuple[int, int]:
    """Returns the id and end offset of the longest piece that is a prefix of data[start:stop], or -1 and `start`."""
    offset, longest_piece, end = start, -1, start
    while offset < stop and node >= 0:
        char, size = decode_char(data, offset)
        offset += size
        node, piece = follow_edge(trie, node, char)
        if piece >= 0:
            longest_piece, end = piece, offset
    return longest_piece, end


@inline_kernel
def _find_base(trie: Array, children: IntArray, cursors: IntArray, max_child_span: int) -> int:
    """Returns a base at which the rows of all `children` are free, or one too near the end of `trie` to be used.

    Nodes with similar child counts share a cursor that only advances, so time is linear in the number of rows. Nodes
    with hundreds of widely spaced children leave many rows free.
    """
    size_class = count_leading_zeros(u64(len(children)))
    while cursors[size_class] + max_child_span < len(trie):
        base, free_count = cursors[size_class] - children[0, _CHAR], 0
        while free_count < len(children) and not trie[base + children[free_count, _CHAR], _PARENT]:
            free_count += 1
        if free_count == len(children):
            break
        cursors[size_class] += 1
    return cursors[size_class] - children[0, _CHAR]


@kernel
def _insert_pieces(pieces: TextArrays, ids: IntArray, buffers: _TrieBuffers, trie: Array) -> int:
    """Inserts the sorted `pieces` into `trie`. Returns the number of rows used, or 0 if `trie` is too small."""
    (data, starts, ends), (children, pending, cursors, max_child_span) = pieces, buffers
    pending[0, _NODE], pending[0, _FIRST], pending[0, _STOP], pending[0, _DEPTH] = ROOT, 0, len(starts), 0
    stack_size, row_count = 1, ROOT + 1
    while stack_size:
        stack_size -= 1
        node, first, stop, depth = (
            pending[stack_size, _NODE],
            pending[stack_size, _FIRST],
            pending[stack_size, _STOP],
            pending[stack_size, _DEPTH],
        )
        child_count = 0
        for piece in range(first, stop):
            if starts[piece] + depth == ends[piece]:
                trie[node, _PIECE] = max(trie[node, _PIECE], ids[piece] + 1)
                continue
            char = decode_char(data, starts[piece] + depth)[0]
            if not child_count or char != children[child_count - 1, _CHAR]:
                children[child_count, _CHAR], children[child_count, _FIRST], child_count = char, piece, child_count + 1
        if not child_count:
            continue
        base = trie[node, _BASE] = _find_base(trie, children[:child_count], cursors, max_child_span)
        if base + children[0, _CHAR] + max_child_span >= len(trie):
            return 0
        for i in range(child_count - 1, -1, -1):
            child, first = base + children[i, _CHAR], children[i, _FIRST]
            trie[child, _PARENT], row_count = node, max(row_count, child + 1)
            pending[stack_size, _NODE], pending[stack_size, _FIRST], pending[stack_size, _STOP] = child, first, stop
            pending[stack_size, _DEPTH] = depth + decode_char(data, starts[first] + depth)[1]
            stack_size, stop = stack_size + 1, first
    return row_count


@kernel
def _follow_path(trie: Array, chars: IntArray) -> int:
    """Returns the node that the code points `chars` lead to from ROOT, or -1."""
    node = ROOT
    for char in chars:
        if node >= 0:
            node = follow_edge(trie, node, char)[0]
    return node
