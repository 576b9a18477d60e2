"""`target="completion"`: causal language modeling on prompts and responses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from tfpipe.core.errors import Error, check_choice
from tfpipe.core.tensors import Tensor
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import (
    CONTENT_SPANS,
    EXCHANGE_STARTS,
    RESPONSE_SPANS,
    TARGET,
    TEXT_VOCABULARY,
    TOKENS,
    SchemaField,
)
from tfpipe.targets.base import DocumentChunk, EnclosingIds, RowLayout, Target, make_prediction_group
from tfpipe.targets.chat import make_chat_rows
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import (
    INPUT_GROUP,
    MaskSpec,
    ShiftedSequence,
    TokenSequence,
    UnpaddedRows,
    clip_lengths,
    compute_max_tokens,
    join_texts,
    truncate_longest_first,
)


@dataclass(frozen=True)
class Completion(Target):
    """The target for training a causal language model on prompts and responses, or on chats (`"completion"`).

    The prompt [7, 8] and the response [5, 6] give the input [START, 7, 8, 5, 6], the target [7, 8, 5, 6, END] and the
    weights [0, 0, 1, 1, 1]. Truncation removes the start of a prompt and the end of a response. A truncated response
    has no END.

    Args:
        learn_prompt: If True, the prompt's tokens also have weight 1.
        turns: In a chat, "all" trains on every response, and "last" only on the final one.

    Raises:
        Error: `turns` is invalid, or is "last" with `learn_prompt=True`. `input_fn` also raises it if `turns` is "last"
            and the dataset has no chats.
    """

    learn_prompt: bool = False
    turns: Literal["all", "last"] = "all"

    name = "completion"
    label_fields = (TARGET,)
    label_flags = "--target_field, --target or --messages_field"
    output_vocabulary = TEXT_VOCABULARY
    pair_modes = ()
    is_causal = True
    serves_prompts = True
    packing = "whole"

    def __post_init__(self) -> None:
        check_choice("turns", self.turns, ("all", "last"))
        if self.learn_prompt and self.turns == "last":
            raise Error('turns="last" has no effect with learn_prompt=True, which trains on every token.')

    def resolve_options(self, datasets: Sequence[StoredDataset]) -> Self:
        if self.turns == "last" and RESPONSE_SPANS not in datasets[0].schema:
            raise Error(f'turns="last" needs chats, and {datasets[0].name} was not built with --messages_field.')
        return self

    def get_options(self) -> dict[str, Any]:
        options = super().get_options()
        if self.turns == "all":  # The checkpoints of 0.3.0 lack this key.
            del options["turns"]
        return options

    def get_label_fields(self, layout: RowLayout) -> tuple[SchemaField, ...]:
        if not layout.is_chat:
            return self.label_fields
        needs_structure = layout.has_chat_structure and (layout.truncates_chats or self.turns == "last")
        return (RESPONSE_SPANS, EXCHANGE_STARTS, CONTENT_SPANS) if needs_structure else (RESPONSE_SPANS,)

    def get_enclosing_ids(self, layout: RowLayout) -> EnclosingIds:
        return {TOKENS: (layout.template.start_id, None), TARGET: (None, layout.template.end_id)}

    def compute_lengths(self, text_lengths: Mapping[str, Any], layout: RowLayout) -> dict[str, Any]:
        if layout.is_chat:
            return {INPUT_GROUP: text_lengths[TOKENS.name] - 1}
        return {INPUT_GROUP: text_lengths[TOKENS.name] + text_lengths[TARGET.name] + 1}

    def make_rows(self, chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
        if layout.is_chat:
            return make_chat_rows(chunk, layout, learn_prompt=self.learn_prompt, last_only=self.turns == "last")
        return make_completion_rows(chunk, chunk[TARGET].row_lengths(), layout, learn_prompt=self.learn_prompt)


def make_completion_rows(
    chunk: DocumentChunk, response_lengths: Tensor, layout: RowLayout, *, learn_prompt: bool
) -> UnpaddedRows:
    """Returns the rows of plain prompts and responses. Prompts are truncated as for responses of `response_lengths`."""
    prompt, response = chunk[TOKENS], chunk[TARGET]
    template, length_limit = layout.template, layout.length_limits.get(INPUT_GROUP)
    max_tokens = compute_max_tokens(length_limit, 1)
    prompt_length, response_length = truncate_longest_first(prompt.row_lengths(), response_lengths, max_tokens)
    # A truncated response gets its next token in the position of END, which then lies past the length limit.
    kept_lengths = prompt_length, tf.minimum(response_length + 1, response.row_lengths())
    tokens = join_texts(prompt, (), response, kept_lengths, keep_first_tail=True)
    labels = TokenSequence(tokens, suffix=(template.end_id,), pad_value=template.pad_id)
    weights = MaskSpec(tf.float32, None if learn_prompt else prompt_length)
    inputs = ShiftedSequence(labels, template.start_id)
    lengths = clip_lengths(labels.lengths, length_limit)
    group = make_prediction_group(labels, lengths, chunk, input_data=inputs, weights=weights)
    return UnpaddedRows({INPUT_GROUP: group})
