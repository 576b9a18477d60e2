"""Samples token positions in each row, without replacement.

A random number is a hash of its row's key and its column, so a row gets the same numbers in any batch, at any sequence
length and on any worker. The positions with the highest log(number) / weight are selected (Efraimidis and Spirakis,
2006).
"""

import numpy as np

from tfpipe.core.tensors import Tensor
from tfpipe.targets.lazy_tensorflow import tf

# A longer word counts as several, because in a script without spaces a whole sentence looks like one word.
MAX_WORD_PIECES = 16
_GOLDEN_RATIO = 0x9E3779B9


def generate_random_bits(keys: Tensor, columns: Tensor, stream: int) -> Tensor:
    """Returns uint32 hashes of int32 `keys` and `columns`, which broadcast. Each `stream` is independent."""
    start = _mix_bits(_mix_bits(tf.bitcast(keys, tf.uint32)) + np.uint32(stream))
    return _mix_bits(start + tf.bitcast(columns, tf.uint32) * np.uint32(_GOLDEN_RATIO))


def sample_uniform(keys: Tensor, columns: Tensor, stream: int) -> Tensor:
    """Returns float32 numbers in the open interval (0, 1), from the arguments of `generate_random_bits`."""
    bits = tf.bitcast(tf.bitwise.right_shift(generate_random_bits(keys, columns, stream), np.uint32(9)), tf.int32)
    return (tf.cast(bits, tf.float32) + 0.5) * 2.0**-23


def _mix_bits(bits: Tensor) -> Tensor:
    """Applies the 32-bit finalizer of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint32(shift))) * np.uint32(factor)
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint32(16)))


def sample_tokens(noise: Tensor, weights: Tensor | None, is_token: Tensor, counts: Tensor) -> Tensor:
    """Returns a boolean matrix that is True at `counts[i]` of the tokens in row i. `noise` is uniform in (0, 1)."""
    max_count = tf.reduce_max(counts)
    top_columns = tf.math.top_k(_compute_scores(noise, weights, is_token), max_count).indices
    return _scatter_mask(top_columns, tf.range(max_count) < counts[:, None], tf.shape(noise))


def sample_words(
    noise: Tensor, weights: Tensor | None, is_token: Tensor, starts_word: Tensor, counts: Tensor
) -> Tensor:
    """Returns a boolean matrix that is True at whole words, with about `counts[i]` pieces in row i.

    The sampling weight of a word is the mean of the `weights` of its pieces.
    """
    shape, follows_token = tf.shape(noise), tf.pad(is_token[:, :-1], [[0, 0], [1, 0]])
    indexes = tf.reshape(tf.range(tf.size(noise)), shape)
    is_start = tf.reshape(starts_word | ~is_token | ~follows_token, [-1])
    # For each position, the flat index of the first piece of its word.
    word_starts = tf.gather(tf.cast(tf.where(is_start)[:, 0], tf.int32), tf.cumsum(tf.cast(is_start, tf.int32)) - 1)
    word_starts = indexes - (indexes - tf.reshape(word_starts, shape)) % MAX_WORD_PIECES

    def sum_by_word(values: Tensor) -> Tensor:
        return tf.reshape(tf.math.unsorted_segment_sum(values, word_starts, tf.size(noise)), shape)

    sizes = sum_by_word(tf.cast(is_token, tf.int32))
    if weights is not None:
        weights = sum_by_word(weights) / tf.cast(sizes, tf.float32)
    max_word_count = tf.reduce_max(tf.reduce_sum(tf.minimum(sizes, 1), 1))
    top_columns = tf.math.top_k(_compute_scores(noise, weights, sizes > 0), tf.maximum(max_word_count, 1)).indices
    is_selected = _select_words_greedily(tf.gather(sizes, top_columns, batch_dims=1), counts[:, None])
    return tf.gather(tf.reshape(_scatter_mask(top_columns, is_selected, shape), [-1]), word_starts)


def _select_words_greedily(sizes: Tensor, counts: Tensor) -> Tensor:
    """Selects each word in order that fits the row's count, then the shortest other if that gets closer to the count.

    The sizes [[2, 3, 1, 1]] and the counts [[4]] give [[True, False, True, True]]. A size of 0 is padding.
    """

    def filter_by_size(remaining: Tensor, capacity: Tensor) -> Tensor:
        return tf.where(remaining <= capacity, remaining, 0)

    def select_prefix(remaining: Tensor, capacity: Tensor) -> tuple[Tensor, Tensor]:
        candidates = filter_by_size(remaining, capacity)
        selected_sizes = tf.where(tf.cumsum(candidates, 1) <= capacity, candidates, 0)
        return remaining - selected_sizes, capacity - tf.reduce_sum(selected_sizes, 1, keepdims=True)

    remaining, capacity = tf.while_loop(
        lambda *state: tf.reduce_any(filter_by_size(*state) > 0),
        select_prefix,
        (sizes, counts),
        shape_invariants=(tf.TensorShape([None, None]),) * 2,
    )
    unselected_sizes = tf.where(remaining > 0, remaining, 4 * MAX_WORD_PIECES)
    shortest = tf.reduce_min(unselected_sizes, 1, keepdims=True)
    is_nearer = (shortest < 2 * capacity) | (capacity == counts)
    is_shortest = tf.range(tf.shape(sizes)[1]) == tf.argmin(unselected_sizes, 1, tf.int32)[:, None]
    return (sizes > 0) & ((remaining == 0) | (is_shortest & is_nearer))


def _compute_scores(noise: Tensor, weights: Tensor | None, is_candidate: Tensor) -> Tensor:
    return tf.where(is_candidate, noise if weights is None else tf.math.log(noise) / weights, -np.inf)


def _scatter_mask(columns: Tensor, keep_mask: Tensor, shape: Tensor) -> Tensor:
    """Returns a boolean matrix of `shape` that is True at each row's `columns` where `keep_mask` is True."""
    indexes = columns + shape[1] * tf.range(shape[0])[:, None]
    return (
        tf.reshape(tf.math.unsorted_segment_sum(tf.cast(keep_mask, tf.int32), indexes, shape[0] * shape[1]), shape) > 0
    )
