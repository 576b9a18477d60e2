"""A text that comes as words, usually with tags. Each is tokenized alone, and none is joined or dropped."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tfpipe.core.errors import quote_text
from tfpipe.core.kernels import BoolArray
from tfpipe.core.options import (
    options_class,
)
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    RecordChecks,
    TokenizeContext,
    find_first_items,
)
from tfpipe.fields.classes import TAGGED_FORMATS
from tfpipe.fields.list_cells import split_cells
from tfpipe.fields.text import TOKENIZE_BLOCK_BYTES, TextBuilder, count_subword_anomalies, normalize_strings
from tfpipe.readers.documents import TEXT_FLAG, Cells, ColumnSpec, DocumentColumns
from tfpipe.storage.schema import TOKENS, WORD_LENGTHS
from tfpipe.text.normalizing.normalizers import Normalizer
from tfpipe.text.splitting.splitters import WhitespaceTokenizer
from tfpipe.text.splitting.whitespace import is_whitespace_only

UNK_PLACEHOLDER = ""  # Stands for UNK in a block's table.


@options_class
class WordsField(FieldDefinition):
    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        column = ColumnSpec(TEXT_FLAG, self.text_field, allows_lists=True)
        return [WordsBuilder(self, column)] if context.text_type == "words" else []

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        if word_lengths := columns.get(WORD_LENGTHS):
            token_counts = np.diff(compute_offsets(word_lengths.values)[word_lengths.row_splits])
            yield "word_lengths do not add up to its tokens", token_counts != columns[TOKENS].lengths


class WordsBuilder(TextBuilder):
    auxiliary_fields = (WORD_LENGTHS,)

    @cached_property
    def _has_tags(self) -> bool:
        has_own_tags = self.options.has_any("tags_field") or self.options.format in TAGGED_FORMATS
        return has_own_tags or self.load_reused_vocabulary("tags") is not None

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {TEXT_FLAG: split_cells(cells[TEXT_FLAG], to_item_lists, strings_only=True)}

    def find_blank_rows(self, cells: DocumentColumns) -> BoolArray:
        words = to_item_lists(cells[TEXT_FLAG])
        tags = to_item_lists(cells.get("tags_field", words))
        has_excess_tags = np.diff(tags.row_splits) > np.diff(words.row_splits)  # That is an error to report.
        return is_whitespace_only(self.get_texts(cells)) & ~has_excess_tags

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        words, row_splits = to_item_lists(cells[TEXT_FLAG])
        return {TEXT_FLAG: TokenSpans(normalize_strings(words, normalizers), row_splits)}

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        words, row_splits = to_item_lists(cells[TEXT_FLAG])
        if context.encoder.keeps_listed_tokens and not self._has_tags:
            tokens = Ragged(context.get_word_table(self.field).add(words), row_splits)
            return {self.field: tokens, WORD_LENGTHS: Ragged(np.ones(len(words), np.int64), row_splits)}
        count_subword_anomalies(words, row_splits, context)
        encode = context.encoder.create_block_encoder(context.get_word_table(self.field).add, is_split_into_words=True)
        ids = Ragged.concatenate(map(encode, words.split_into_blocks(TOKENIZE_BLOCK_BYTES)), len(words))
        if (is_empty := ids.lengths == 0).any():
            tokenizer = context.encoder.subword_tokenizer
            if tokenizer is None:
                unk_id = int(context.get_word_table(self.field).add(Strings.from_text(UNK_PLACEHOLDER))[0])
            elif tokenizer.vocab.unk_id is not None:
                unk_id = tokenizer.vocab.unk_id
            else:
                unk_id = 0  # A placeholder in rows that are dropped.
                for document, index in find_first_items(row_splits, is_empty).items():
                    context.invalid_rows[document] = (
                        f"the word {quote_text(words[index])} has no token, and this model has no UNK."
                    )
            ids = ids.fill_empty_rows(unk_id)
        return {self.field: ids.merge_rows(row_splits), WORD_LENGTHS: Ragged(ids.lengths, row_splits)}


def to_item_lists(cells: Cells) -> TokenSpans:
    """Returns the items of each cell. A format without lists, such as CSV, has whitespace between them."""
    return WhitespaceTokenizer().tokenize_block(cells) if isinstance(cells, Strings) else cells
