"""`target="next"`: causal language modeling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfpipe.storage.schema import TEXT_VOCABULARY, TOKENS
from tfpipe.targets.base import DocumentChunk, EnclosingIds, RowLayout, Target, make_prediction_group
from tfpipe.targets.rows import INPUT_GROUP, ShiftedSequence, TokenSequence, UnpaddedRows, clip_lengths


@dataclass(frozen=True)
class Next(Target):
    """The target for causal language modeling (`"next"`).

    The text [7, 8] gives the input [START, 7, 8] and the target [7, 8, END]. A truncated row has no END. On a dataset
    with target texts or chats, it is equivalent to `Completion(learn_prompt=True)`.
    """

    name = "next"
    output_vocabulary = TEXT_VOCABULARY
    pair_modes = ()
    is_causal = True
    packing = "continued"

    def get_enclosing_ids(self, layout: RowLayout) -> EnclosingIds:
        return {TOKENS: (layout.template.start_id, layout.template.end_id)}

    def compute_lengths(self, text_lengths: Mapping[str, Any], layout: RowLayout) -> dict[str, Any]:
        return {INPUT_GROUP: text_lengths[TOKENS.name] + 1}

    def make_rows(self, chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
        template = layout.template
        labels = TokenSequence(chunk[TOKENS], suffix=(template.end_id,), pad_value=template.pad_id)
        lengths = clip_lengths(labels.lengths, layout.length_limits.get(INPUT_GROUP))
        inputs = ShiftedSequence(labels, template.start_id)
        return UnpaddedRows({INPUT_GROUP: make_prediction_group(labels, lengths, chunk, input_data=inputs)})
