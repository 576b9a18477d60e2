"""The graph equivalent of `Segmenter`, for float64 scores. TF Text sums in float32, which breaks ties differently."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.tensors import Tensor
from tfpipe.text.subwords.trie import ROOT, get_trie_columns
from tfpipe.text.unigram.segmenter import Segmenter

_VECTOR, _MATRIX = tf.TensorShape([None]), tf.TensorShape([None, None])


class GraphSegmenter(tf.Module):
    """Viterbi segmentation, vectorized over words: each step processes one character of every word."""

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self._parents, self._bases, self._pieces = map(tf.constant, get_trie_columns(segmenter.trie))
        self._scores = tf.constant(np.append(-np.inf, segmenter.scores))  # Indexed by id + 1; -1 means no piece.
        self._dead_node = len(segmenter.trie) - 1
        self._unk_id, self._max_piece_length = segmenter.unk_id, segmenter.max_piece_length

    def __call__(self, words: Tensor) -> Any:
        """Returns the piece ids of each of `words`, which must not be empty strings."""
        # The extra word makes every loop run at least once.
        distinct, word_indices = tf.unique(tf.concat([words, ["."]], 0))
        chars = tf.strings.unicode_decode(distinct, "UTF-8").with_row_splits_dtype(tf.int32)
        pieces, piece_lengths = self._find_best_last_pieces(chars)
        ends = _backtrack_piece_ends(piece_lengths, chars.row_splits)
        ids = tf.gather(pieces, ends - 1)
        starts_word = tf.gather(tf.ragged.range(chars.row_lengths()).values + 1 == piece_lengths, ends - 1)
        # Consecutive unknown pieces in a word are merged into one.
        keep_mask = starts_word | (ids != self._unk_id) | (tf.roll(ids, 1, 0) != self._unk_id)
        row_splits = tf.searchsorted(
            tf.boolean_mask(ends, keep_mask), chars.row_splits, side="right", out_type=tf.int64
        )
        rows = tf.RaggedTensor.from_row_splits(tf.boolean_mask(ids, keep_mask), row_splits, validate=False)
        return tf.gather(rows, word_indices[:-1])

    def _find_best_last_pieces(self, chars: Any) -> tuple[Tensor, Tensor]:
        """Returns, for each character, the id and length of the last piece of the best path that ends there.

        The state of a word has a column for each of its last `_max_piece_length` characters, as candidate starts of a
        piece. `nodes` holds the trie node for the text since that start, and `prefix_scores` the best score before it.
        """
        is_single_char = tf.range(self._max_piece_length) == self._max_piece_length - 1

        def extend_paths(
            step: Tensor, offsets: Tensor, ends: Tensor, nodes: Tensor, prefix_scores: Tensor, results: Any
        ) -> list[Any]:
            children = tf.gather(self._bases, nodes) + tf.gather(chars.values, offsets)[:, None]
            children = tf.clip_by_value(children, 0, self._dead_node)
            nodes = tf.where(tf.gather(self._parents, children) == nodes, children, self._dead_node)
            pieces = tf.gather(self._pieces, nodes)
            pieces = tf.where(is_single_char & (pieces < 0), self._unk_id, pieces)
            scores = prefix_scores + tf.gather(self._scores, pieces + 1)
            best = tf.reduce_max(scores, 1, keepdims=True)
            best_columns = tf.where(scores == best, tf.range(self._max_piece_length), self._max_piece_length)
            column = tf.reduce_min(best_columns, 1)  # Ties go to the longest piece.
            results = results.write(
                step, tf.stack([offsets, tf.gather(pieces, column, batch_dims=1), self._max_piece_length - column], 1)
            )
            nodes = tf.pad(nodes[:, 1:], [[0, 0], [0, 1]], constant_values=ROOT)
            prefix_scores = tf.concat([prefix_scores[:, 1:], best], 1)
            active = tf.where(offsets + 1 < ends)[:, 0]
            return [
                step + 1,
                *(tf.gather(state, active) for state in (offsets + 1, ends, nodes, prefix_scores)),
                results,
            ]

        nodes = tf.tile(tf.where(is_single_char, ROOT, self._dead_node)[None], [chars.nrows(), 1])
        initial_state = [
            0,
            chars.row_starts(),
            chars.row_limits(),
            nodes,
            tf.zeros_like(nodes, tf.float64),
            _make_tensor_array([None, 3]),
        ]
        shapes = [tf.TensorShape([]), _VECTOR, _VECTOR, _MATRIX, _MATRIX, tf.TensorShape(None)]
        final_state = tf.while_loop(lambda _, offsets, *rest: tf.size(offsets) > 0, extend_paths, initial_state, shapes)
        results = final_state[-1].concat()
        results = tf.gather(results, tf.math.invert_permutation(results[:, 0]))
        return results[:, 1], results[:, 2]


def _backtrack_piece_ends(piece_lengths: Tensor, row_splits: Tensor) -> Tensor:
    """Returns the sorted end offsets of the pieces on each word's best path."""

    def step_back(step: Tensor, ends: Tensor, starts: Tensor, results: Any) -> list[Any]:
        previous_ends = ends - tf.gather(piece_lengths, ends - 1)
        active = tf.where(previous_ends > starts)[:, 0]
        return [step + 1, tf.gather(previous_ends, active), tf.gather(starts, active), results.write(step, ends)]

    initial_state = [0, row_splits[1:], row_splits[:-1], _make_tensor_array([None])]
    shapes = [tf.TensorShape([]), _VECTOR, _VECTOR, tf.TensorShape(None)]
    final_state = tf.while_loop(lambda _, ends, *rest: tf.size(ends) > 0, step_back, initial_state, shapes)
    return tf.sort(final_state[-1].concat())


def _make_tensor_array(shape: list[int | None]) -> Any:
    return tf.TensorArray(tf.int32, 0, dynamic_size=True, infer_shape=False, element_shape=shape)
