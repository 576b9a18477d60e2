"""A text that the model is to produce."""

import numpy as np

from tfpipe.core.formatting import format_percentage
from tfpipe.core.options import PathsOption, option, options_class
from tfpipe.core.ragged import Ragged, split_by_size
from tfpipe.core.strings import Strings
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    TokenizeContext,
)
from tfpipe.fields.text import TOKENIZE_BLOCK_BYTES, TextBuilder, count_subword_anomalies
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import BOUNDARY_EDIT, TARGET, TOKENS
from tfpipe.text.joined import JoinedEncoder, JoinedIds
from tfpipe.text.splitting.whitespace import is_whitespace_only


@options_class
class TargetField(FieldDefinition):
    help_group = "Translating, instructions and chats"

    target_field: str | None = option(None, "The field with a text to produce.")
    target: PathsOption = option((), "Files of such texts, aligned with those of --text line by line.", path=True)
    validation_target: PathsOption = option((), "Aligned with --validation_text.", path=True)
    test_target: PathsOption = option((), "Aligned with --test_text.", path=True)

    def validate(self) -> None:
        super().validate()
        self.reject_unless(not self.target_field, "and --target_field cannot both give the target", "target")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if not (self.target or self.target_field) or context.text_type == "chat":  # A chat includes its completion.
            return []
        builder_class = JoinedTargetBuilder if context.joins_target else TargetBuilder
        builder = builder_class(self, ColumnSpec("target_field", self.target_field))
        builder.input_type = "target" if self.target else "text"
        return [builder]

    @staticmethod
    def describe_split(dataset: StoredDataset, split: str) -> dict[str, str]:
        if BOUNDARY_EDIT not in dataset.get_fields(split):
            return {}
        lengths, counts = dataset.read_joint_lengths(split)
        target_token_count = int(lengths[TARGET.name] @ counts)
        return {"trained on": format_percentage(target_token_count, dataset.get_split(split).token_count)}


class TargetBuilder(TextBuilder):
    field = TARGET
    is_optional_in_held_out = drops_empty = can_be_invalid = True

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        return FieldStatistics(int((~is_whitespace_only(self.get_texts(cells))).sum()))


class JoinedTargetBuilder(TargetBuilder):
    """A target that is tokenized as one text with its prompt, whose ids it therefore replaces."""

    auxiliary_fields = (BOUNDARY_EDIT,)

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        prompts, targets = join_list_cells(cells[TEXT_FLAG]), self.get_texts(cells)
        ids = encode_joined_texts(prompts, targets, context.columns[TOKENS], context)
        count_joined_prompts(ids, context)
        return {TOKENS: ids.prompts, TARGET: ids.targets, BOUNDARY_EDIT: ids.boundaries}


def encode_joined_texts(
    prompts: Strings, targets: Strings, prompts_alone: Ragged, context: TokenizeContext
) -> JoinedIds:
    """Returns the result of `JoinedEncoder.encode` for a whole block."""
    count_subword_anomalies(targets, np.arange(len(targets) + 1), context)
    encoder = JoinedEncoder(context.encoder)
    batches = [
        encoder.encode(prompts[rows], targets[rows], prompts_alone.take(np.arange(rows.start, rows.stop)))
        for rows in split_by_size(prompts.sizes + targets.sizes, TOKENIZE_BLOCK_BYTES)
    ]
    return JoinedIds(*map(Ragged.concatenate, zip(*batches, strict=True)))


def count_joined_prompts(ids: JoinedIds, context: TokenizeContext) -> None:
    # A space joins a word but, in many vocabularies, no digit. New prompts are encoded as most stored ones were.
    context.counters["prompts"] = np.ones(len(ids.prompts), np.int64)
    context.counters["joined_prompts"] = ids.boundaries.lengths.clip(0, 1)
