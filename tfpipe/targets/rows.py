"""The unpadded description of a chunk's rows that a target returns. `padding.py` converts it to tensors."""

from dataclasses import dataclass, field
from typing import Any

from tfpipe.core.kernels import Array
from tfpipe.core.ragged import Ragged
from tfpipe.core.tensors import Tensor
from tfpipe.targets.lazy_tensorflow import tf

# The sequence groups of the built-in targets.
INPUT_GROUP, PAIR_GROUP, DECODER_GROUP, NEGATIVE_GROUP = "input", "pair", "decoder", "negative"


@dataclass(frozen=True, eq=False)
class TokenSequence:
    """A column with at most `max_tokens` values of each row of `tokens`, between constant ids.

    [[7, 8], [9]] with prefix=(1,) and suffix=(2,) gives [[1, 7, 8, 2], [1, 9, 2]].
    """

    tokens: Any  # A RaggedTensor with int32 row splits.
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    pad_value: int = 0
    max_tokens: int | None = None

    @property
    def suffix_starts(self) -> Tensor:
        return clip_lengths(self.tokens.row_lengths(), self.max_tokens) + len(self.prefix)

    @property
    def lengths(self) -> Tensor:
        return self.suffix_starts + len(self.suffix)


@dataclass(frozen=True, eq=False)
class ShiftedSequence:
    """A column with `sequence` shifted right by one position. `sequence` must have a suffix.

    [[7, 8, 2]] gives [[first_id, 7, 8]].
    """

    sequence: TokenSequence
    first_id: int


@dataclass(frozen=True, eq=False)
class MaskSpec:
    """A column of ones from position `start[i]` to the end of row i. None starts at position 0."""

    dtype: Any
    start: Tensor = None


ColumnSpec = TokenSequence | ShiftedSequence | MaskSpec


@dataclass
class SequenceGroup:
    """Named columns that share one padded length. Row i of each is truncated to `lengths[i]`."""

    lengths: Tensor
    columns: dict[str, ColumnSpec]


@dataclass
class UnpaddedRows:
    """The features, labels and weights of a chunk, by their canonical names."""

    groups: dict[str, SequenceGroup]
    per_row: dict[str, Any] = field(default_factory=dict)  # Unpadded tensors, with an entry for each input row.


def clip_lengths(lengths: Tensor, limit: int | None) -> Tensor:
    return lengths if limit is None else tf.minimum(lengths, limit)


def compute_max_tokens(length_limit: int | None, special_token_count: int) -> int | None:
    """Returns the number of text tokens that fit in a row, or None if there is no limit."""
    return None if length_limit is None else length_limit - special_token_count


def truncate_longest_first(first: Tensor, second: Tensor, max_tokens: int | None) -> tuple[Tensor, Tensor]:
    """Returns the lengths of two texts after the longer is truncated first, to a total of `max_tokens`.

    If both are truncated and `max_tokens` is odd, the longer keeps one more token.
    """
    if max_tokens is None:
        return first, second
    half = tf.where(first > second, max_tokens - max_tokens // 2, max_tokens // 2)
    first_kept = tf.minimum(first, tf.maximum(max_tokens - second, half))
    return first_kept, tf.minimum(second, max_tokens - first_kept)


def to_ragged_tensor(rows: Ragged) -> Any:
    """Returns `rows` as a RaggedTensor whose values and row splits are int32, apart from float32 values."""
    return tf.RaggedTensor.from_row_splits(*map(to_32_bits, (rows.values, rows.row_splits)), validate=False)


def to_32_bits(array: Array) -> Array:
    return array.astype("float32" if array.dtype.kind == "f" else "int32")


def make_ranges(starts: Tensor, lengths: Tensor) -> Any:
    """Returns a ragged range for each start and length: [5, 0] and [2, 3] give [[5, 6], [0, 1, 2]]."""
    splits, values = tf.raw_ops.RaggedRange(starts=starts, limits=starts + lengths, deltas=1, Tsplits=tf.int32)
    return tf.RaggedTensor.from_row_splits(values, splits, validate=False)


def join_texts(
    first: Any, separator: tuple[int, ...], second: Any, lengths: tuple[Tensor, Tensor], *, keep_first_tail: bool
) -> Any:
    """Concatenates, in each row, `lengths[0]` ids of `first`, `separator`, and the first `lengths[1]` ids of `second`.

    The ids of `first` are its last ones if `keep_first_tail`, and otherwise its first ones.
    """
    values = tf.concat([first.values, tf.constant(separator, tf.int32), second.values], 0)
    first_starts = first.row_limits() - lengths[0] if keep_first_tail else first.row_starts()
    separator_starts = tf.fill(tf.shape(first_starts), tf.size(first.values))
    starts = [first_starts, separator_starts, second.row_starts() + separator_starts + len(separator)]
    return gather_ranges(values, starts, [lengths[0], tf.fill(tf.shape(first_starts), len(separator)), lengths[1]])


def gather_ranges(values: Tensor, starts: list[Tensor], lengths: list[Tensor]) -> Any:
    """Returns a RaggedTensor whose row i concatenates values[s[i]:s[i] + n[i]] for each s and n of the two lists."""
    indexes = make_ranges(tf.reshape(tf.stack(starts, 1), [-1]), tf.reshape(tf.stack(lengths, 1), [-1]))
    row_splits = indexes.row_splits[:: len(starts)]
    return tf.RaggedTensor.from_row_splits(tf.gather(values, indexes.values), row_splits, validate=False)


def split_text_lists(tokens: Any, item_lengths: Any | None) -> tuple[Any, Tensor]:
    """Returns a row for each text of the lists in `tokens`, and the row splits of the lists.

    A row without `item_lengths` is one text: [[7, 8, 9], [5]] and [[2, 1], []] give [[7, 8], [9], [5]] and [0, 2, 3].
    """
    if item_lengths is None:
        return tokens, tf.range(tokens.nrows() + 1)
    counts, fallback_starts = item_lengths.row_lengths(), tf.size(item_lengths.values) + tf.range(tokens.nrows())
    starts = tf.where(counts > 0, item_lengths.row_starts(), fallback_starts)
    lengths = gather_ranges(
        tf.concat([item_lengths.values, tokens.row_lengths()], 0), [starts], [tf.maximum(counts, 1)]
    )
    return tf.RaggedTensor.from_row_lengths(tokens.values, lengths.values, validate=False), lengths.row_splits


def to_multi_hot(ids: Any, size: int) -> Tensor:
    """Returns a float32 matrix of shape [rows, size] from ragged `ids`, which are unique within each row."""
    indexes = tf.stack([ids.value_rowids(), ids.values], axis=1)
    return tf.scatter_nd(indexes, tf.ones_like(ids.values, tf.float32), [ids.nrows(), size])
