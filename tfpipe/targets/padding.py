"""Converts the columns of a sequence group to concatenated vectors or padded matrices."""

from functools import cache
from typing import Any, NamedTuple

from tfpipe.core.tensors import Tensor
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import ColumnSpec, MaskSpec, SequenceGroup, ShiftedSequence, TokenSequence, make_ranges


class FlatRows(NamedTuple):
    """Concatenated rows without padding. Row i of a column is `values[name][row_splits[i]:row_splits[i + 1]]`."""

    row_splits: Tensor
    values: dict[str, Tensor]
    pad_values: dict[str, Tensor]

    def to_padded(self, shape: Tensor) -> dict[str, Tensor]:
        return {
            name: pad_rows(values, self.row_splits, shape, self.pad_values[name])
            for name, values in self.values.items()
        }


def flatten_group(group: SequenceGroup) -> FlatRows:
    """Evaluates each column of `group` as one vector."""
    row_splits = tf.concat([[0], tf.cumsum(group.lengths)], 0)

    def scatter_constant(values: Tensor, positions: Tensor, constant: int) -> Tensor:
        """Sets `positions[i]` of row i to `constant`, unless it is past the end of the row."""
        indexes = tf.gather(row_splits[:-1] + positions, tf.where(positions < group.lengths))
        updates = tf.fill(tf.shape(indexes)[:1], tf.cast(constant, values.dtype))
        return tf.tensor_scatter_nd_update(values, indexes, updates)

    @cache
    def flatten_column(column: ColumnSpec) -> Tensor:
        if isinstance(column, MaskSpec):
            if column.start is None:
                return tf.ones(row_splits[-1:], column.dtype)
            return tf.cast(make_ranges(-column.start, group.lengths).values >= 0, column.dtype)
        if isinstance(column, ShiftedSequence):
            return scatter_constant(tf.pad(flatten_column(column.sequence), [[1, 0]])[:-1], 0, column.first_id)
        # Each row is gathered with extra values at both ends, so that only the prefix and suffix need a scatter.
        tokens = tf.pad(column.tokens.values, [[len(column.prefix), len(column.suffix)]])
        values = tf.gather(tokens, make_ranges(column.tokens.row_starts(), group.lengths).values)
        for position, constant in enumerate(column.prefix):
            values = scatter_constant(values, position, constant)
        for position, constant in enumerate(column.suffix):
            values = scatter_constant(values, column.suffix_starts + position, constant)
        return values

    values = {name: tf.ensure_shape(flatten_column(column), [None]) for name, column in group.columns.items()}
    pad_values = {name: tf.cast(_get_pad_value(column), values[name].dtype) for name, column in group.columns.items()}
    return FlatRows(row_splits, values, pad_values)


def pad_group(group: SequenceGroup, sequence_length: Any) -> dict[str, Tensor]:
    """Returns each column as a matrix of shape [rows, sequence_length]. The length is an int or a tensor."""
    return flatten_group(group).to_padded(tf.stack([tf.size(group.lengths), sequence_length]))


def _get_pad_value(column: ColumnSpec) -> int:
    if isinstance(column, MaskSpec):
        return 0
    return column.pad_value if isinstance(column, TokenSequence) else column.sequence.pad_value


def pad_rows(values: Tensor, row_splits: Tensor, shape: Tensor, pad_value: Tensor) -> Tensor:
    """Returns the ragged rows as a matrix of `shape`, filled with `pad_value`."""
    return tf.raw_ops.RaggedTensorToTensor(
        shape=shape,
        values=values,
        default_value=pad_value,
        row_partition_tensors=[row_splits],
        row_partition_types=["ROW_SPLITS"],
    )
