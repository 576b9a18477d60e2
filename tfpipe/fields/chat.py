"""A chat: its ids as the model's template renders it, and the positions of its responses."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpipe.core.errors import Error, check_choice, quote_text
from tfpipe.core.formatting import format_count, format_percentage
from tfpipe.core.kernels import BoolArray
from tfpipe.core.options import (
    Converted,
    OptionalPathOption,
    StringsOption,
    option,
    options_class,
)
from tfpipe.core.ragged import compute_offsets, split_by_size
from tfpipe.core.strings import Strings
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    RecordChecks,
    TokenizeContext,
)
from tfpipe.fields.text import TextBuilder, count_subword_anomalies
from tfpipe.pretrained.chat import messages
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import CONTENT_SPANS, EXCHANGE_STARTS, RESPONSE_SPANS, TOKENS, SchemaField
from tfpipe.text.normalizing.normalizers import Normalizer

if TYPE_CHECKING:
    from tfpipe.pretrained.chat.encoder import EncodedChats
    from tfpipe.pretrained.chat.plain import PlainChats

# Each column's flag, and the parameter of `parse_chat` that it fills.
_PARAMETERS_BY_FLAG = {
    "messages_field": "messages",
    "target_field": "completion",
    "tools_field": "tools",
    "tools_field[older]": "functions",
    "system_field": "system",
}
_DEFAULT_FIELDS = {"tools_field": "tools?", "tools_field[older]": "functions?", "system_field": "system?"}
CHAT_OPTIONS = ("chat_template", "tools_field", "system_field", "template_args", "allow_dropped")
_EMPTY_CELLS = ("", "[]", '""', '"[]"')
CHAT_BATCH_BYTES = 1 << 21
_OMITTED_PARTS = {
    "earlier_reasoning": "earlier reasoning",
    "content": "the text of a message",
    "reasoning": "the last reasoning",
    "system": "the system message",
    "tools": "tools",
    "tool_calls": "tool calls",
}


@options_class
class ChatField(FieldDefinition):
    help_group = "Translating, instructions and chats"

    messages_field: str | None = option(None, "In place of --text_field: the field with a chat's list of messages.")
    tools_field: str | None = option(None, "The field with a chat's tool definitions. By default tools, if present.")
    system_field: str | None = option(None, "The field with a chat's system message. By default system, if present.")
    chat_template: OptionalPathOption = option(
        None, "A Jinja file that lays out a chat, for a model that has none.", path=True
    )
    template_args: Converted[str | Mapping[str, object] | None, Any] = option(
        None, 'Variables for the chat template, as JSON: {"enable_thinking": false}.'
    )
    allow_dropped: StringsOption = option(
        (), f"The parts of a chat that its template may leave out: {','.join(messages.DROPPABLE_PARTS)}.", commas=True
    )

    @property
    def may_have_chats(self) -> bool:
        """Whether the build may render chats. For preferences, only the files tell."""
        return self.has_any("messages_field", "chosen_field")

    def validate(self) -> None:
        super().validate()
        reason = "does not go with --messages_field, which holds the whole document"
        self.reject_unless(not self.messages_field, reason, "text_field", "tags_field", "pair_field", "target")
        self.reject_unless(not self.messages_field, "does not apply to chats, which need a response", "keep_empty")
        self.reject_unless(self.may_have_chats, "needs --messages_field", *CHAT_OPTIONS)
        for part in self.allow_dropped:
            check_choice("Each item of --allow_dropped", part, messages.DROPPABLE_PARTS)
        if self.template_args is not None:
            object.__setattr__(self, "template_args", _parse_template_args(self.template_args))

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if context.text_type != "chat":
            return []
        flags = [flag for flag in ("messages_field", "target_field") if self.has_any(flag)]
        columns = [ColumnSpec(flag, getattr(self, flag), as_json=True) for flag in flags]
        return [ChatBuilder(self, *columns, *get_context_columns(self))]

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        counts = {title: dataset.manifest.sum_counter(f"omitted_{part}") for part, title in _OMITTED_PARTS.items()}
        parts = [f"{title} in {format_count(count, 'chat')}" for title, count in counts.items() if count]
        return {"template omits": ", ".join(parts)} if parts else {}

    @staticmethod
    def describe_split(dataset: StoredDataset, split: str) -> dict[str, str]:
        metadata = dataset.get_split(split)
        trained_count = metadata.counters.get("trained_tokens")
        return {} if trained_count is None else {"trained on": format_percentage(trained_count, metadata.token_count)}

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        count = dataset.manifest.sum_counter("spell_specials_beside_unk")
        total = sum(map(dataset.num_documents, dataset.splits))
        if RESPONSE_SPANS in dataset.schema and 2 * count > total and not dataset.manifest.options.allow_special:
            yield (
                f"{count:,} of the {total:,} chats contain the text of a special token, which stays text. To make it "
                "the token, list it in --allow_special."
            )

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        for field, group_size in ((RESPONSE_SPANS, 2), (CONTENT_SPANS, 2), (EXCHANGE_STARTS, 1)):
            yield from check_token_indices(columns, field, TOKENS, group_size)


class ChatBuilder(TextBuilder):
    auxiliary_fields = (RESPONSE_SPANS, EXCHANGE_STARTS, CONTENT_SPANS)
    can_be_invalid = True

    def find_blank_rows(self, cells: DocumentColumns) -> BoolArray:
        is_blank = find_empty_cells(join_list_cells(cells[self.flag]))
        if "target_field" in cells:
            is_blank &= find_empty_cells(join_list_cells(cells["target_field"]))
        return is_blank

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        """Finds only empty fields. `tokenize` reports the other problems, since it parses the chats."""
        return {
            index: f"the field {quote_text(str(column.field))} ({column.option}) is empty."
            for column in self.columns
            if column.flag not in _DEFAULT_FIELDS
            for index in np.flatnonzero(find_empty_cells(join_list_cells(cells[column.flag]))).tolist()
        }

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        """Moves each normalized chat, with its completion and system message, into the column of messages."""
        if not normalizers:
            return {}
        chats, _ = self._parse_chats(cells)
        columns = {x.flag: join_list_cells(cells[x.flag]).tolist() for x in self.columns if x.option != "--tools_field"}
        for index, chat in chats.items():
            for texts in columns.values():
                texts[index] = ""
            columns[self.flag][index] = json.dumps(
                messages.to_source_messages(messages.normalize_chat(chat, normalizers))
            )
        return {flag: Strings.from_texts(texts) for flag, texts in columns.items()}

    def get_texts(self, cells: DocumentColumns) -> Strings:
        """Returns each first user message, so that all responses to one prompt share a split."""
        if (plain := self._parse_plain_chats(cells)) and (first_prompts := plain.get_first_prompts()) is not None:
            return first_prompts
        chats, errors = self._parse_chats(cells)
        prompts = {index: messages.get_first_prompt(chat) for index, chat in chats.items()} | errors
        return _to_strings(prompts)

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        chats, errors = self._parse_chats(cells)
        texts = {
            index: json.dumps([messages.to_source_messages(chat), chat.tools], ensure_ascii=False)
            for index, chat in chats.items()
        }
        return [_to_strings(texts | {index: join_list_cells(cells[self.flag])[index] for index in errors})]

    def list_similarity_texts(self, cells: DocumentColumns) -> list[Strings]:
        chats, errors = self._parse_chats(cells)
        sources = join_list_cells(cells[self.flag])
        chats |= {index: messages.Chat([{"role": "user", "content": sources[index]}]) for index in errors}
        return list_role_texts([chats[index] for index in range(len(sources))])

    def get_overlap_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [self.get_texts(cells)]

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        from tfpipe.pretrained.chat.encoder import EncodedChats  # Jinja is slow to import.

        sources = {column.flag: join_list_cells(cells[column.flag]) for column in self.columns}
        count, encoder, parts = len(sources[self.flag]), context.get_chat_encoder(), []
        for texts in sources.values():
            count_subword_anomalies(texts, np.arange(count + 1), context)
        for rows in split_by_size(np.sum([texts.sizes for texts in sources.values()], axis=0), CHAT_BATCH_BYTES):
            indices = np.arange(rows.start, rows.stop)
            if plain := self._parse_plain_chats({flag: texts[rows] for flag, texts in sources.items()}):
                accepted, encoded = encoder.encode_plain(plain)
                parts.append((indices[accepted], encoded))
                indices = np.delete(indices, accepted)
            if len(indices):
                chats, errors = self._parse_chats({flag: texts[indices] for flag, texts in sources.items()})
                context.invalid_rows |= {int(indices[index]): problem for index, problem in errors.items()}
                parts.append((indices[list(chats)], encoder.encode(list(chats.values()))))

        return store_chats(EncodedChats.merge(count, parts), context)

    def _parse_plain_chats(self, cells: DocumentColumns) -> PlainChats | None:
        """Returns the chats without making a Python object for each, if all are only roles and texts."""
        from tfpipe.pretrained.chat.plain import PlainChats

        has_other_fields = any(join_list_cells(cells[column.flag]).nbytes for column in self.columns[1:])
        return None if has_other_fields else PlainChats.from_json(join_list_cells(cells[self.flag]))

    def _parse_chats(self, cells: DocumentColumns) -> tuple[dict[int, messages.Chat], dict[int, str]]:
        """Returns the valid chats, and the reason why each other one is invalid, by index."""
        columns = {_PARAMETERS_BY_FLAG[column.flag]: join_list_cells(cells[column.flag]) for column in self.columns}
        # Most files have neither tools nor a system field.
        texts = {name: column.tolist() for name, column in columns.items() if name == "messages" or column.nbytes}
        chats, errors = {}, {}
        for index, row in enumerate(zip(*texts.values(), strict=True)):
            try:
                values: dict[str, Any] = {name: json.loads(text) for name, text in zip(texts, row, strict=True) if text}
                chats[index] = messages.parse_chat(**values)
            except (ValueError, RecursionError) as error:
                errors[index] = f"the chat is not valid JSON ({error})."
            except Error as error:
                errors[index] = str(error)
        return chats, errors


def get_context_columns(options: FieldDefinition) -> list[ColumnSpec]:
    """Returns the columns with a chat's tools and its system message."""
    fields = _DEFAULT_FIELDS | {
        flag: getattr(options, flag) for flag in options.get_non_default("tools_field", "system_field")
    }
    if options.get_non_default("tools_field"):
        del fields["tools_field[older]"]
    return [ColumnSpec(flag, field, as_json=True) for flag, field in fields.items() if field]


def list_role_texts(chats: Sequence[messages.Chat]) -> list[Strings]:
    """Returns a column for each text of `join_by_role`, so that a long shared prompt does not hide other responses."""
    rows = list(map(messages.join_by_role, chats))
    return [Strings.from_bytes([row[column].encode(errors="replace") for row in rows]) for column in range(3)]


def store_chats(chats: EncodedChats, context: TokenizeContext, *alternatives: EncodedChats) -> EncodedColumns:
    """Returns the columns of `chats`. It adds their errors and counters to `context`, with those of `alternatives`."""
    counters = context.counters
    for encoded in (*alternatives, chats):
        context.invalid_rows |= encoded.errors
        for part, mask in encoded.omitted.items():
            counters[f"omitted_{part}"] = np.where(mask, 1, counters.get(f"omitted_{part}", 0))
        offsets = compute_offsets(encoded.responses.values[1::2] - encoded.responses.values[::2])
        trained_counts = np.diff(offsets[encoded.responses.row_splits // 2])
        counters["trained_tokens"] = np.add(trained_counts, counters.get("trained_tokens", 0))
    context.measurements["minimum_length"] = chats.compute_minimum_lengths()
    return dict(zip((TOKENS, *ChatBuilder.auxiliary_fields), chats[:4], strict=True))


def check_token_indices(
    columns: EncodedColumns, field: SchemaField, text: SchemaField, group_size: int
) -> RecordChecks:
    """Checks that `field`, if the records have it, holds groups of `group_size` indexes into `text`."""
    if indices := columns.get(field):
        too_large = indices.filter_values(indices.values > np.repeat(columns[text].lengths, indices.lengths))
        is_corrupt = (indices.lengths % group_size > 0) | (too_large.lengths > 0)
        yield f"{field.name} are not {'pairs of ' * (group_size == 2)}indexes into its {text.name}", is_corrupt


def _parse_template_args(value: Any) -> dict[str, Any]:
    """Returns --template_args, a mapping or its JSON, as a dict of JSON types."""
    try:
        arguments = json.loads(value if isinstance(value, str) else json.dumps(value))
    except TypeError, ValueError, RecursionError:
        arguments = None
    if not isinstance(arguments, dict):
        example = '{"enable_thinking": false}'
        raise Error(f"--template_args must be a JSON object, such as {example}; got {quote_text(str(value))}.")
    return arguments


def find_empty_cells(cells: Strings) -> BoolArray:
    """Returns a mask of the cells that are empty, or hold an empty JSON list or string."""
    is_empty: BoolArray = cells.sizes <= max(map(len, _EMPTY_CELLS))
    is_empty[is_empty] = [cell.replace(" ", "") in _EMPTY_CELLS for cell in cells[is_empty]]
    return is_empty


def _to_strings(texts: dict[int, str]) -> Strings:
    """Returns the texts by index. A lone surrogate is replaced here, and its chat is reported later."""
    return Strings.from_bytes([texts[index].encode(errors="replace") for index in range(len(texts))])
