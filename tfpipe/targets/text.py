"""`target="text"`: sequence-to-sequence training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfpipe.storage.schema import TARGET, TEXT_VOCABULARY
from tfpipe.targets.base import DocumentChunk, EnclosingIds, RowLayout, Target, get_inner_ids, make_prediction_group
from tfpipe.targets.rows import DECODER_GROUP, ShiftedSequence, TokenSequence, UnpaddedRows, compute_max_tokens


@dataclass(frozen=True)
class Text(Target):
    """The target for sequence-to-sequence training of an encoder-decoder model (`"text"`).

    The source [7, 8] and the target text [5, 6] give the input [START, 7, 8, END], the feature `decoder_input`
    [START, 5, 6] and the target [5, 6, END]. The dataset must be built with `--target_field` or `--target`.
    """

    name = "text"
    label_fields = (TARGET,)
    label_flags = "--target_field or --target"
    output_vocabulary = TEXT_VOCABULARY

    def get_enclosing_ids(self, layout: RowLayout) -> EnclosingIds:
        template = layout.template
        enclosing_ids = get_inner_ids((template.decoder_start_id, *template.target_prefix), template.target_suffix)
        return super().get_enclosing_ids(layout) | {TARGET: enclosing_ids}

    def compute_lengths(self, text_lengths: Mapping[str, Any], layout: RowLayout) -> dict[str, Any]:
        decoder = len(layout.template.target_prefix) + text_lengths[TARGET.name] + len(layout.template.target_suffix)
        return super().compute_lengths(text_lengths, layout) | {DECODER_GROUP: decoder}

    def make_rows(self, chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
        template = layout.template
        prefix, suffix = template.target_prefix, template.target_suffix
        max_tokens = compute_max_tokens(layout.length_limits.get(DECODER_GROUP), len(prefix) + len(suffix))
        labels = TokenSequence(chunk[TARGET], prefix, suffix, template.pad_id, max_tokens)
        inputs = ShiftedSequence(labels, template.decoder_start_id)
        decoder = make_prediction_group(labels, labels.lengths, chunk, decoder_input=inputs)
        return UnpaddedRows(super().make_rows(chunk, layout).groups | {DECODER_GROUP: decoder})
