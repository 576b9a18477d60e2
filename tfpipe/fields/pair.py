"""A second input text. For retrieval it is a query's positive or a list of them, and may come with negatives."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RecordChecks,
    TokenizeContext,
)
from tfpipe.fields.list_cells import find_malformed_lists, split_cells
from tfpipe.fields.text import TextBuilder, encode_texts, normalize_strings
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns
from tfpipe.storage.schema import ITEM_LENGTHS, NEGATIVE_LENGTHS, NEGATIVES, PAIR, PAIR_LENGTHS
from tfpipe.text.normalizing.normalizers import Normalizer
from tfpipe.text.splitting.whitespace import is_whitespace_only


@options_class
class PairField(FieldDefinition):
    help_group = "Classifying and scoring"

    pair_field: str | None = option(None, "The field with a second input text, or with a query's list of positives.")
    negatives_field: str | None = option(None, "For retrieval: the field with a query's negative, or a list of them.")

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.pair_field, "needs --pair_field, the field with the positives", "negatives_field")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if context.aligned_flag == "pair_field":
            return []
        pair = ColumnSpec("pair_field", self.pair_field, allows_lists=True)
        if not self.negatives_field:
            return [PairBuilder(self, pair)] if self.pair_field else []
        negatives = ColumnSpec("negatives_field", self.negatives_field, allows_lists=True)
        return [PositiveBuilder(self, pair), NegativeListBuilder(self, negatives)]

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        for field, lengths_field in ITEM_LENGTHS.items():
            if lengths := columns.get(lengths_field):
                token_counts = np.diff(compute_offsets(lengths.values)[lengths.row_splits])
                yield f"{lengths_field.name} do not add up to its {field.name}", token_counts != columns[field].lengths


class PairBuilder(TextBuilder):
    field = PAIR

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: _to_lists(cells[self.flag])}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        item_counts = np.diff(_to_lists(cells[self.flag]).row_splits)
        return FieldStatistics(counts=Counter(lists=int((item_counts > 1).sum())))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        return PositiveListBuilder(self.options, *self.columns) if statistics.counts["lists"] else self

    def find_blank_rows(self, cells: DocumentColumns) -> None:
        """Returns None, because a document whose second text is empty is still a valid input."""


class PositiveBuilder(PairBuilder):
    """A pair that is known to be a positive, so it must not be empty, and a CSV cell may hold a list of them."""

    can_be_invalid = True

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: split_cells(cells[self.flag], _to_lists, strings_only=True)}

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        column, is_empty = self.columns[0], is_whitespace_only(self.get_texts(cells))
        problem = f"the field {quote_text(str(column.field))} ({column.option}) has no positive."
        malformed = find_malformed_lists(_to_lists(cells[self.flag]), column.option)
        return dict.fromkeys(np.flatnonzero(is_empty).tolist(), problem) | malformed


class TextListBuilder(TextBuilder):
    """Stores the texts of a list concatenated, and the length of each in its one auxiliary field."""

    can_be_invalid = True

    def find_blank_rows(self, cells: DocumentColumns) -> None:
        """Returns None, because only the first text makes a document blank."""

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        """Also removes the empty texts from each list."""
        texts, row_splits = _to_lists(cells[self.flag])
        lists = TokenSpans(normalize_strings(texts, normalizers), row_splits)
        return {self.flag: lists.filter_tokens(~is_whitespace_only(lists.tokens))}

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        texts, row_splits = _to_lists(cells[self.flag])
        ids = encode_texts(texts, row_splits, context)
        return {self.field: ids.merge_rows(row_splits), self.auxiliary_fields[0]: Ragged(ids.lengths, row_splits)}


class PositiveListBuilder(TextListBuilder, PositiveBuilder):
    auxiliary_fields = (PAIR_LENGTHS,)


class NegativeListBuilder(TextListBuilder):
    field = NEGATIVES
    auxiliary_fields = (NEGATIVE_LENGTHS,)

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: split_cells(cells[self.flag], _to_lists, strings_only=True)}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        return FieldStatistics(int((~is_whitespace_only(self.get_texts(cells))).sum()))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        if not statistics.present_count:
            raise Error(f"{self.option_text} has no effect, since that field is empty in every row.")
        return self

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        return find_malformed_lists(_to_lists(cells[self.flag]), self.columns[0].option)


def _to_lists(cells: Cells) -> TokenSpans:
    """Returns list cells unchanged, and each text cell as a list of one text."""
    return TokenSpans(cells, np.arange(len(cells) + 1)) if isinstance(cells, Strings) else cells
