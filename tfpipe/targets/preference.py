"""`target="preference"`: two rows for each prompt, for DPO and reward models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.tensors import Tensor
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import (
    CONTENT_SPANS,
    DISTINCT_LENGTH,
    EXCHANGE_STARTS,
    PROMPT_LENGTH,
    REJECTED,
    REJECTED_SPANS,
    RESPONSE_SPANS,
    TARGET,
    TEXT_VOCABULARY,
    TOKENS,
    SchemaField,
)
from tfpipe.targets import chat
from tfpipe.targets.base import DocumentChunk, EnclosingIds, RowLayout, Target
from tfpipe.targets.completion import Completion, make_completion_rows
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import INPUT_GROUP, UnpaddedRows, gather_ranges


@dataclass(frozen=True)
class Preference(Target):
    """The target for training on a chosen and a rejected response to each prompt (`"preference"`).

    A batch has `2 * batch_size` rows, each as for `Completion`. The prompt [7, 8] with the responses [5] and [6] gives
    the inputs [START, 7, 8, 5] and [START, 7, 8, 6], the targets [7, 8, 5, END] and [7, 8, 6, END], and the weights
    [0, 0, 1, 1] twice. Truncation leaves both rows the same prompt. The dataset must be built with `--chosen_field`
    and `--rejected_field`.
    """

    name = "preference"
    label_fields = (TARGET, REJECTED)
    label_flags = "--chosen_field and --rejected_field"
    output_vocabulary = TEXT_VOCABULARY
    pair_modes = ()
    is_causal = True

    def get_inference_target(self) -> Target:
        return Completion()

    def check_split(self, dataset: StoredDataset, split: str, layout: RowLayout) -> None:
        limit = layout.length_limits.get(INPUT_GROUP)
        required_length = int(dataset.get_split(split).value_ranges[DISTINCT_LENGTH.name][-1])
        if limit is not None and limit < required_length:
            rows = dataset.column("row", split)[dataset.column(DISTINCT_LENGTH.name, split) > limit]
            raise Error(
                f"Truncating to {limit:,} tokens would make the two responses equal, or remove a role header, in "
                f"{len(rows):,} of the pairs in {split} of {dataset.name}; the first has row={np.min(rows)}. Pass at "
                f"least num_steps={required_length}, or build with --max_tokens."
            )

    def get_label_fields(self, layout: RowLayout) -> tuple[SchemaField, ...]:
        if not layout.is_chat:
            return self.label_fields
        structure = (PROMPT_LENGTH, EXCHANGE_STARTS, CONTENT_SPANS) if layout.truncates_chats else ()
        return REJECTED, REJECTED_SPANS, RESPONSE_SPANS, *structure

    def get_enclosing_ids(self, layout: RowLayout) -> EnclosingIds:
        enclosing_ids = Completion().get_enclosing_ids(layout)
        return enclosing_ids | {REJECTED: enclosing_ids[TARGET]}

    def get_rows_per_document(self, group: str) -> int:
        return 2

    def compute_lengths(self, text_lengths: Mapping[str, Any], layout: RowLayout) -> dict[str, Any]:
        name = TOKENS.name if layout.is_chat else TARGET.name
        chosen, rejected = text_lengths[name], text_lengths[REJECTED.name]
        longest = (chosen + rejected + abs(chosen - rejected)) // 2  # The maximum of ints, arrays or tensors.
        return Completion().compute_lengths({**text_lengths, name: longest}, layout)

    def make_rows(self, chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
        if layout.is_chat:
            return _make_chat_rows(chunk, layout)
        prompts = _interleave_rows(chunk[TOKENS], chunk[TOKENS])
        responses = _interleave_rows(chunk[TARGET], chunk[REJECTED])
        longest = _repeat_rows(tf.maximum(chunk[TARGET].row_lengths(), chunk[REJECTED].row_lengths()))
        row_chunk = DocumentChunk({TOKENS.name: prompts, TARGET.name: responses}, _repeat_rows(chunk.is_real))
        return make_completion_rows(row_chunk, longest, layout, learn_prompt=False)


def _make_chat_rows(chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
    text = _interleave_rows(chunk[TOKENS], chunk[REJECTED])
    spans = _interleave_rows(chunk[RESPONSE_SPANS], chunk[REJECTED_SPANS])
    is_trained = chat.mark_spans(text, spans.values, spans.value_rowids())
    length_limit = layout.length_limits.get(INPUT_GROUP)
    if length_limit is not None and layout.truncates_chats:
        # Both rows lose the spans of one chat that has the prompt and a response as long as the longer of the two.
        prompt_lengths = tf.cast(chunk[PROMPT_LENGTH], tf.int32)[:, None]
        lengths = tf.maximum(chunk[TOKENS].row_lengths(), chunk[REJECTED].row_lengths())[:, None]
        stops = tf.reduce_max(tf.reshape(tf.reduce_max(chat.to_matrix(spans, 1), 1), [-1, 2]), 1, keepdims=True)
        prompt_contents = tf.minimum(chat.to_matrix(chunk[CONTENT_SPANS], 2)[:, 2:], prompt_lengths)
        exchanges = chat.to_matrix(chunk[EXCHANGE_STARTS], 1)
        removed_spans = chat.choose_removed_spans(
            lengths,
            tf.concat([prompt_lengths, stops, prompt_contents], 1),
            tf.where(exchanges < prompt_lengths, exchanges, 0),
            length_limit + 1,
        )
        removed_spans = tf.minimum(_repeat_rows(removed_spans), text.row_lengths()[:, None])
        text, is_trained = chat.filter_tokens(text, is_trained, ~chat.mark_dense_spans(text, removed_spans))
    return chat.make_shifted_rows(text, is_trained, layout)


def _interleave_rows(first: Any, second: Any) -> Any:
    """Returns a RaggedTensor with the rows first[0], second[0], first[1], second[1] and so on."""
    starts = tf.stack([first.row_starts(), second.row_starts() + tf.size(first.values)], 1)
    lengths = tf.stack([first.row_lengths(), second.row_lengths()], 1)
    values = tf.concat([first.values, second.values], 0)
    return gather_ranges(values, [tf.reshape(starts, [-1])], [tf.reshape(lengths, [-1])])


def _repeat_rows(tensor: Tensor) -> Tensor:
    return tf.gather(tensor, tf.range(2 * tf.shape(tensor)[0]) // 2)
