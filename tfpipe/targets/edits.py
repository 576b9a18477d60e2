"""Edits of stored texts that some targets need before they lay out their rows.

A dataset serves several targets, so the build cannot make these edits: it does not know which target will read it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import gather_ranges, split_text_lists


def strip_special_tokens(text: Any, first_id: int | None, last_id: int | None, whitespace_ids: Sequence[int]) -> Any:
    """Removes `first_id` from the start of each row, and `last_id` with any whitespace after it from the end.

    With first_id=1, last_id=2 and whitespace_ids=[9], [[1, 7, 2, 9], [7, 9]] gives [[7], [7, 9]].
    """
    starts, limits = text.row_starts(), text.row_limits()
    values = tf.pad(text.values, [[0, 1]])  # An empty last row starts past the last value.
    if first_id is not None:
        starts += tf.cast((starts < limits) & (tf.gather(values, starts) == first_id), tf.int32)
    if last_id is not None:
        table = np.isin(np.arange(max(whitespace_ids, default=0) + 2), whitespace_ids)
        is_whitespace = tf.gather(table, tf.minimum(text.values, len(table) - 1))
        indexes = tf.where(is_whitespace, -1, tf.range(tf.size(text.values)))
        last = tf.math.unsorted_segment_max(indexes, text.value_rowids(), text.nrows())
        limits = tf.where((last >= starts) & (tf.gather(values, tf.maximum(last, 0)) == last_id), last, limits)
    return gather_ranges(text.values, [starts], [limits - starts])


def edit_text_lists(tokens: Any, item_lengths: Any, edit: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Applies `edit` to each text of the lists in `tokens`, and returns the new `tokens` and `item_lengths`."""
    items, list_splits = split_text_lists(tokens, item_lengths)
    items = edit(items)
    return (
        tf.RaggedTensor.from_row_splits(items.values, tf.gather(items.row_splits, list_splits), validate=False),
        tf.RaggedTensor.from_row_splits(items.row_lengths(), list_splits, validate=False),
    )


def restore_separate_texts(prompt: Any, target: Any, boundary: Any) -> tuple[Any, Any]:
    """Returns the ids that a prompt and its target have alone, from the ids of their joined text.

    `schema.BOUNDARY_EDIT` describes the rows of `boundary`. [7], [5, 6] and [0, 1, 1, 9, 3, 4] give [7, 9] and
    [3, 4, 6].
    """
    header = boundary.to_tensor(shape=[None, 3])
    prompt_removed, target_removed, tail_length = tf.unstack(header, 3, axis=1)
    head_length = tf.maximum(boundary.row_lengths() - 3, 0) - tail_length
    values = tf.concat([boundary.values, prompt.values, target.values], 0)
    tail_start = boundary.row_starts() + 3
    prompt_start = prompt.row_starts() + tf.size(boundary.values)
    target_start = target.row_starts() + tf.size(boundary.values) + tf.size(prompt.values) + target_removed
    return (
        gather_ranges(values, [prompt_start, tail_start], [prompt.row_lengths() - prompt_removed, tail_length]),
        gather_ranges(
            values, [tail_start + tail_length, target_start], [head_length, target.row_lengths() - target_removed]
        ),
    )
