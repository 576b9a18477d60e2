"""A prompt with a chosen and a rejected response, as texts or as chats.

The prompt and the chosen response are stored as any completion is, so other targets can read them.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged, compute_offsets, split_by_size
from tfpipe.core.strings import Strings
from tfpipe.fields import preference_records as records
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RecordChecks,
    TokenizeContext,
)
from tfpipe.fields.chat import (
    CHAT_BATCH_BYTES,
    CHAT_OPTIONS,
    ChatBuilder,
    check_token_indices,
    find_empty_cells,
    get_context_columns,
    list_role_texts,
    store_chats,
)
from tfpipe.fields.target import count_joined_prompts, encode_joined_texts
from tfpipe.fields.text import TextBuilder, count_subword_anomalies, encode_texts
from tfpipe.pretrained.chat.messages import Chat, get_first_prompt, to_source_messages
from tfpipe.readers.documents import TEXT_FLAG, Cells, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.readers.json_cells import encode_text_cells
from tfpipe.storage.schema import (
    CONTENT_SPANS,
    DISTINCT_LENGTH,
    EXCHANGE_STARTS,
    PROMPT_LENGTH,
    REJECTED,
    REJECTED_SPANS,
    TARGET,
    TOKENS,
)
from tfpipe.text.joined import get_common_prefix_lengths, slice_rows
from tfpipe.text.normalizing.normalizers import Normalizer

_EQUAL_IDS = "the two responses (--chosen_field and --rejected_field) have equal token ids."
_NO_INDEX = np.iinfo(np.int32).max


@options_class
class PreferenceField(FieldDefinition):
    help_group = "Translating, instructions and chats"

    chosen_field: str | None = option(None, "The field with the preferred response: a text, or one or more messages.")
    rejected_field: str | None = option(None, "The field with the other response to the same prompt.")

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.rejected_field, "needs --rejected_field", "chosen_field")
        self.reject_unless(self.chosen_field, "needs --chosen_field", "rejected_field")
        other_texts = ("pair_field", "target_field", "target", "tags_field", "keep_empty")
        self.reject_unless(not self.chosen_field, "does not go with --chosen_field", *other_texts)

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if context.text_type != "preference":
            return []
        flags = self.get_non_default(*records.RESPONSE_FLAGS, TEXT_FLAG, "messages_field")
        columns = [ColumnSpec(flag, getattr(self, flag), as_json=flag != TEXT_FLAG) for flag in flags]
        builder = PreferenceBuilder(self, *columns, *get_context_columns(self))
        builder.context = context
        return [builder]

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        yield from check_token_indices(columns, REJECTED_SPANS, REJECTED, group_size=2)
        for text in (TOKENS, REJECTED):
            yield from check_token_indices(columns, PROMPT_LENGTH, text, group_size=1)


class PreferenceBuilder(TextBuilder):
    """Reads every cell as JSON. The responses of most rows then decide whether the dataset holds texts or chats."""

    context: FieldContext
    can_be_invalid = True

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {x.flag: cells[x.flag] if x.as_json else encode_text_cells(cells[x.flag]) for x in self.columns}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        counts: Counter[str] = Counter()
        for cell in join_list_cells(cells[self.flag]):
            with contextlib.suppress(Error):
                if value := records.decode_cell(cell, self.flag):
                    counts["texts" if isinstance(value, str) else "chats"] += 1
        return FieldStatistics(counts=counts)

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        is_chat = self.options.has_any("messages_field") or statistics.counts["chats"] > statistics.counts["texts"]
        self.options.reject_unless(is_chat, "needs chats. Name the prompt with --messages_field", *CHAT_OPTIONS)
        if is_chat and not self.context.has_chat_template:
            raise Error(
                f"{self.option_text} holds messages, which need a chat template. Name a model that has one with "
                "--pretrained, or pass --chat_template=FILE."
            )
        builder = (ChatPreferenceBuilder if is_chat else TextPreferenceBuilder)(self.options, *self.columns)
        builder.context = self.context
        return builder

    def find_blank_rows(self, cells: DocumentColumns) -> BoolArray:
        return np.all([find_empty_cells(join_list_cells(cells[x.flag])) for x in self.columns], axis=0)

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        flags = [x.flag for x in self.columns if x.option != "--tools_field"] if normalizers else []
        return {
            flag: Strings.from_texts(records.normalize_cell(x, flag, normalizers) for x in join_list_cells(cells[flag]))
            for flag in flags
        }

    def get_overlap_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [self.get_texts(cells)]

    def _parse_rows[Row](
        self, cells: DocumentColumns, parse: Callable[[records.Record], Row], placeholder: Row
    ) -> tuple[list[Row], dict[int, str]]:
        """Returns each parsed record, with `placeholder` for an invalid one, and the problems by index."""
        columns = {column.flag: join_list_cells(cells[column.flag]).tolist() for column in self.columns}
        rows, problems = [], {}
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            try:
                rows.append(parse(dict(zip(columns, values, strict=True))))
            except Error as error:
                rows.append(placeholder)
                problems[index] = str(error)
        return rows, problems


class TextPreferenceBuilder(PreferenceBuilder):
    auxiliary_fields = (TARGET, REJECTED, DISTINCT_LENGTH)

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        return self._parse_rows(cells, records.parse_texts, ("", "", ""))[1]

    def get_texts(self, cells: DocumentColumns) -> Strings:
        return self.list_texts(cells)[0]

    def list_texts(self, cells: DocumentColumns) -> list[Strings]:
        rows, _ = self._parse_rows(cells, records.parse_texts, ("", "", ""))
        return [Strings.from_texts([row[column] for row in rows]) for column in range(3)]

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [*self.list_texts(cells)]

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        prompts, *responses = self.list_texts(cells)
        row_splits = np.arange(len(prompts) + 1)
        prompt_ids = encode_texts(prompts, row_splits, context)
        if self.context.joins_target:
            prompt_ids, chosen, rejected = _encode_joined_responses(prompts, prompt_ids, responses, context)
        else:
            chosen, rejected = (encode_texts(texts, row_splits, context) for texts in responses)
        common_lengths = get_common_prefix_lengths(chosen, rejected)
        longest = np.maximum(chosen.lengths, rejected.lengths)
        # This inverts `truncate_longest_first`: the responses need one label more than they have in common.
        text_lengths = np.minimum(
            prompt_ids.lengths + common_lengths, 2 * common_lengths - (prompt_ids.lengths <= longest)
        )
        columns = _store_distinct_lengths(1 + text_lengths.clip(0), common_lengths == longest, context)
        return {TOKENS: prompt_ids, TARGET: chosen, REJECTED: rejected} | columns


class ChatPreferenceBuilder(PreferenceBuilder):
    auxiliary_fields = (*ChatBuilder.auxiliary_fields, REJECTED, REJECTED_SPANS, PROMPT_LENGTH, DISTINCT_LENGTH)

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        return self._parse_chats(cells)[1]

    def get_texts(self, cells: DocumentColumns) -> Strings:
        prompts = [get_first_prompt(chosen) for chosen, _ in self._parse_chats(cells)[0]]
        return Strings.from_bytes([prompt.encode(errors="replace") for prompt in prompts])

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        values = ([*map(to_source_messages, chats), chats[0].tools] for chats in self._parse_chats(cells)[0])
        return [Strings.from_bytes([json.dumps(x, ensure_ascii=False).encode(errors="replace") for x in values])]

    def list_similarity_texts(self, cells: DocumentColumns) -> list[Strings]:
        pairs = self._parse_chats(cells)[0]
        return [texts for side in range(2) for texts in list_role_texts([pair[side] for pair in pairs])]

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        from tfpipe.pretrained.chat.encoder import EncodedChats  # Jinja is slow to import.

        sources = [join_list_cells(cells[column.flag]) for column in self.columns]
        for texts in sources:
            count_subword_anomalies(texts, np.arange(len(texts) + 1), context)
        chats, problems = self._parse_chats(cells)
        encoder, indices = context.get_chat_encoder(), np.arange(len(chats))
        batches = split_by_size(np.sum([texts.sizes for texts in sources], axis=0), CHAT_BATCH_BYTES)
        chosen, rejected = (
            EncodedChats.merge(
                len(chats), [(indices[x], encoder.encode([pair[side] for pair in chats[x]])) for x in batches]
            )
            for side in range(2)
        )
        columns = store_chats(chosen, context, rejected)
        context.invalid_rows |= problems

        common_lengths = get_common_prefix_lengths(chosen.ids, rejected.ids)
        response_starts = [_find_trained_token(x.responses, 0 * common_lengths) for x in (chosen, rejected)]
        prompt_lengths = np.minimum(common_lengths, np.minimum(*response_starts))
        differences = np.minimum(*(_find_trained_token(x.responses, common_lengths) for x in (chosen, rejected)))
        last_indices = np.max([differences, *response_starts], axis=0)  # The last token that truncation must keep.
        distinct_lengths = last_indices - _count_removable_tokens(columns, prompt_lengths, last_indices)
        columns |= _store_distinct_lengths(distinct_lengths, last_indices == _NO_INDEX, context)
        return columns | {
            REJECTED: rejected.ids,
            REJECTED_SPANS: rejected.responses,
            PROMPT_LENGTH: _to_column(prompt_lengths),
        }

    def _parse_chats(self, cells: DocumentColumns) -> tuple[list[tuple[Chat, Chat]], dict[int, str]]:
        return self._parse_rows(cells, records.parse_chats, (Chat([]), Chat([])))


def _encode_joined_responses(
    prompts: Strings, prompts_alone: Ragged, responses: list[Strings], context: TokenizeContext
) -> tuple[Ragged, Ragged, Ragged]:
    """Returns the ids of the prompt and of both responses, each of which is tokenized as one text with the prompt.

    If the end of the prompt joins the first token of only one response, it becomes part of both responses.
    """
    chosen, rejected = (encode_joined_texts(prompts, texts, prompts_alone, context) for texts in responses)
    count_joined_prompts(chosen, context)
    prompt_lengths = get_common_prefix_lengths(chosen.prompts, rejected.prompts)
    chosen_ids, rejected_ids = (Ragged.join_rows([x.prompts, x.targets]) for x in (chosen, rejected))

    def remove_prompts(ids: Ragged) -> Ragged:
        return slice_rows(ids, ids.row_splits[:-1] + prompt_lengths, ids.row_splits[1:])

    starts = chosen_ids.row_splits[:-1]
    return (
        slice_rows(chosen_ids, starts, starts + prompt_lengths),
        remove_prompts(chosen_ids),
        remove_prompts(rejected_ids),
    )


def _find_trained_token(spans: Ragged, first_indices: IntArray) -> IntArray:
    """Returns, for each row, the first index from `first_indices` on that is in one of `spans`, or `_NO_INDEX`."""
    rows = np.repeat(np.arange(len(spans)), spans.lengths // 2)
    candidates = np.maximum(spans.values[::2], first_indices[rows])
    indices = np.full(len(spans), _NO_INDEX, np.int64)
    np.minimum.at(indices, rows, np.where(candidates < spans.values[1::2], candidates, _NO_INDEX))
    return indices


def _count_removable_tokens(columns: EncodedColumns, prompt_lengths: IntArray, last_indices: IntArray) -> IntArray:
    """Returns how many tokens truncation removes from each prompt before it removes the token at `last_indices`."""
    exchanges, contents = columns[EXCHANGE_STARTS], columns[CONTENT_SPANS]
    exchanges = exchanges.filter_values(exchanges.values < np.repeat(prompt_lengths, exchanges.lengths))
    counts, has_exchanges = np.zeros(len(exchanges), np.int64), exchanges.lengths > 0
    first, last = exchanges.row_splits[:-1][has_exchanges], exchanges.row_splits[1:][has_exchanges] - 1
    counts[has_exchanges] = exchanges.values[last] - exchanges.values[first]
    bounds = np.minimum(contents.values, np.repeat(prompt_lengths, contents.lengths))
    # The longest contents are shortened first, and each keeps at least one token.
    kept_lengths = np.repeat((last_indices - prompt_lengths).clip(1), contents.lengths // 2)
    return counts + np.diff(
        compute_offsets((bounds[1::2] - bounds[::2] - kept_lengths).clip(0))[contents.row_splits // 2]
    )


def _store_distinct_lengths(lengths: IntArray, is_equal: BoolArray, context: TokenizeContext) -> EncodedColumns:
    """Returns the column DISTINCT_LENGTH, and reports the pairs in `is_equal` as invalid."""
    context.invalid_rows = dict.fromkeys(np.flatnonzero(is_equal).tolist(), _EQUAL_IDS) | context.invalid_rows
    context.measurements[DISTINCT_LENGTH.name] = lengths
    return {DISTINCT_LENGTH: _to_column(lengths)}


def _to_column(values: IntArray) -> Ragged:
    return Ragged(values, np.arange(len(values) + 1))
