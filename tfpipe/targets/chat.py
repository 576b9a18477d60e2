"""Rows for chats, whose template has already added every special token."""

from typing import Any

from tfpipe.core.tensors import Tensor
from tfpipe.storage.schema import CONTENT_SPANS, EXCHANGE_STARTS, RESPONSE_SPANS, TOKENS
from tfpipe.targets.base import DocumentChunk, RowLayout
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import INPUT_GROUP, ColumnSpec, SequenceGroup, TokenSequence, UnpaddedRows, make_ranges


def make_chat_rows(chunk: DocumentChunk, layout: RowLayout, *, learn_prompt: bool, last_only: bool) -> UnpaddedRows:
    """Returns the inputs, labels and weights of chats, truncated if `layout.truncates_chats`.

    [4, 7, 8, 5, 6] with a response from 3 to 5 gives input [4, 7, 8, 5], target [7, 8, 5, 6] and weights [0, 0, 1, 1].

    Args:
        learn_prompt: If True, every token has weight 1.
        last_only: If True, only the last response has weight.
    """
    text, length_limit = chunk[TOKENS], layout.length_limits.get(INPUT_GROUP)
    if learn_prompt:
        is_trained = tf.ones_like(text.values, tf.bool)
    else:
        is_trained = mark_spans(text, chunk[RESPONSE_SPANS].values, chunk[RESPONSE_SPANS].value_rowids())
    if last_only:
        is_trained &= mark_dense_spans(text, _get_content_spans(chunk, layout)[:, :2])
    if length_limit is not None and layout.truncates_chats:
        lengths, has_exchanges = text.row_lengths()[:, None], EXCHANGE_STARTS.name in chunk.fields
        exchanges = to_matrix(chunk[EXCHANGE_STARTS], 1) if has_exchanges else tf.zeros_like(lengths)
        removed_spans = choose_removed_spans(lengths, _get_content_spans(chunk, layout), exchanges, length_limit + 1)
        is_kept = ~mark_dense_spans(text, removed_spans)
        text, is_trained = filter_tokens(text, is_trained & ~_mark_shortened_responses(chunk, layout, is_kept), is_kept)
    return make_shifted_rows(text, is_trained, layout)


def filter_tokens(text: Any, is_trained: Tensor, is_kept: Tensor) -> tuple[Any, Tensor]:
    """Returns `text` and `is_trained` with only the tokens where `is_kept` is True."""
    kept_indexes = tf.cast(tf.where(is_kept)[:, 0], tf.int32)
    row_splits = tf.searchsorted(kept_indexes, text.row_splits)
    text = tf.RaggedTensor.from_row_splits(tf.gather(text.values, kept_indexes), row_splits, validate=False)
    return text, tf.gather(is_trained, kept_indexes)


def make_shifted_rows(text: Any, is_trained: Tensor, layout: RowLayout) -> UnpaddedRows:
    """Returns rows in which each token of `text` predicts the next, with weight 1 where that one `is_trained`."""
    lengths = tf.maximum(text.row_lengths() - 1, 0)
    indexes = make_ranges(text.row_starts(), lengths)

    def make_column(values: Tensor, pad_value: int) -> TokenSequence:
        return TokenSequence(indexes.with_values(tf.gather(values, indexes.values)), pad_value=pad_value)

    columns: dict[str, ColumnSpec] = {
        "input_data": make_column(text.values, layout.template.pad_id),
        "target": make_column(text.values[1:], layout.template.pad_id),
        "weights": make_column(tf.cast(is_trained[1:], tf.float32), 0),
    }
    return UnpaddedRows({INPUT_GROUP: SequenceGroup(lengths, columns)})


def _mark_shortened_responses(chunk: DocumentChunk, layout: RowLayout, is_kept: Tensor) -> Tensor:
    """Returns whether each token is in an earlier response that was truncated, and so must not be trained on."""
    text, bounds, row_indexes = chunk[TOKENS], chunk[RESPONSE_SPANS].values, chunk[RESPONSE_SPANS].value_rowids()
    removed_before = tf.pad(tf.cumsum(tf.cast(~is_kept, tf.int32)), [[1, 0]])
    removed = tf.gather(removed_before, bounds + tf.gather(text.row_starts(), row_indexes))
    is_earlier = bounds[::2] < tf.gather(_get_content_spans(chunk, layout)[:, 0], row_indexes[::2])
    is_shortened = tf.repeat(is_earlier & (removed[1::2] > removed[::2]), 2)
    return mark_spans(text, tf.where(is_shortened, bounds, 0), row_indexes)


def _get_content_spans(chunk: DocumentChunk, layout: RowLayout) -> Tensor:
    """Returns `CONTENT_SPANS` as a matrix padded with zeros. Columns 0 and 1 are the last response."""
    if CONTENT_SPANS.name in chunk.fields:
        return to_matrix(chunk[CONTENT_SPANS], 2)
    # Format 2 stores only the responses, so all between a leading START and the last response is one content.
    response = chunk[RESPONSE_SPANS][:, -2:].to_tensor(shape=[None, 2])
    has_start = chunk[TOKENS].to_tensor(-1, shape=[None, 1]) == layout.template.start_id
    return tf.concat([response, tf.minimum(tf.cast(has_start, tf.int32), response[:, :1]), response[:, :1]], 1)


def choose_removed_spans(lengths: Tensor, spans: Tensor, exchanges: Tensor, max_tokens: int) -> Tensor:
    """Returns a matrix whose row i has [start, stop, start, ...] of the tokens that chat i loses.

    A chat that is too long loses, in this order and only as far as needed: what follows its last response; whole
    exchanges, oldest first; and parts of its longest contents. The last response loses its end, so that no stop token
    is trained in mid-sentence. Other contents lose their beginning.

    `lengths` is a column, and `spans` and `exchanges` are CONTENT_SPANS and EXCHANGE_STARTS padded with zeros.
    """
    stops = tf.where(lengths > max_tokens, spans[:, 1:2], lengths)
    excess = tf.maximum(stops - max_tokens, 0)

    candidates = exchanges - exchanges[:, :1]
    maximum = tf.reduce_max(candidates, 1, keepdims=True)
    dropped = tf.reduce_min(tf.where(candidates >= excess, candidates, maximum), 1, keepdims=True)

    starts, sizes = spans[:, ::2], spans[:, 1::2] - spans[:, ::2]
    removed = _shorten_longest(sizes, tf.maximum(excess - dropped, 0))
    starts = tf.concat([starts[:, :1] + sizes[:, :1] - removed[:, :1], starts[:, 1:]], 1)
    content_spans = tf.reshape(tf.stack([starts, starts + removed], 2), tf.shape(spans))
    return tf.concat([stops, lengths, exchanges[:, :1], exchanges[:, :1] + dropped, content_spans], 1)


def _shorten_longest(sizes: Tensor, excess: Tensor) -> Tensor:
    """Returns how much each size loses when `excess` is taken from the longest of its row. Earlier ones win ties.

    [[5, 9, 2]] with an excess of [[5]] gives [[0, 5, 0]].
    """
    ranks = tf.range(1, tf.shape(sizes)[1] + 1)
    totals = tf.cumsum(tf.sort(sizes, 1, "DESCENDING"), 1)
    removed = tf.maximum(sizes - tf.reduce_max((totals - excess) // ranks, 1, keepdims=True), 0)
    surplus, is_shortened = tf.reduce_sum(removed, 1, keepdims=True) - excess, tf.minimum(removed, 1)
    return removed - is_shortened * tf.cast(tf.cumsum(is_shortened, 1) <= surplus, tf.int32)


def to_matrix(rows: Any, minimum_length: int) -> Tensor:
    return rows.to_tensor(shape=tf.stack([rows.nrows(), tf.maximum(tf.reduce_max(rows.row_lengths()), minimum_length)]))


def mark_dense_spans(text: Any, spans: Tensor) -> Tensor:
    """Returns whether each token of `text` is in a span. Row i of `spans` has [start, stop, ...] for text i."""
    row_indexes = tf.broadcast_to(tf.range(tf.shape(spans)[0])[:, None], tf.shape(spans))
    return mark_spans(text, spans, row_indexes)


def mark_spans(text: Any, bounds: Tensor, row_indexes: Tensor) -> Tensor:
    """Returns whether each token of `text` is in a span. `bounds` has the starts and stops of disjoint spans."""
    edges = bounds + tf.gather(text.row_starts(), row_indexes)
    edge_counts = tf.cumsum(tf.math.unsorted_segment_sum(tf.ones_like(edges), edges, tf.size(text.values) + 1))
    return tf.bitwise.bitwise_and(edge_counts[:-1], 1) > 0
