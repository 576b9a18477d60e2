"""Keywords from columns of 0 and 1, as multi-label tables have them."""

import numpy as np

from tfpipe.core.decimals import parse_decimal
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, IntArray
from tfpipe.core.options import (
    options_class,
)
from tfpipe.core.ragged import compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import (
    CountedVocabulary,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RowFinder,
)
from tfpipe.fields.classes import match_names
from tfpipe.fields.counts import CorpusCounts
from tfpipe.fields.keywords import KeywordOptions, KeywordsBuilder
from tfpipe.readers.documents import ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.text.splitting.whitespace import strip_whitespace
from tfpipe.text.words.table import deduplicate_words
from tfpipe.text.words.vocabulary import Vocabulary

_ABSENT, _PRESENT, _UNLABELED, _INVALID = range(4)
_INDICATOR_CODES: dict[object, int] = {
    0: _ABSENT,
    "false": _ABSENT,
    1: _PRESENT,
    "true": _PRESENT,
    -1: _UNLABELED,
    "": _UNLABELED,
}


@options_class
class KeywordColumnsField(KeywordOptions, FieldDefinition):
    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        names = enumerate(self.keyword_columns)
        columns = [ColumnSpec(f"keyword_columns[{i}]", name, parse_numbers=True) for i, name in names]
        return [KeywordColumnsBuilder(self, *columns)] if columns else []


class KeywordColumnsBuilder(KeywordsBuilder):
    is_optional_in_held_out = True

    def __init__(self, options: KeywordOptions, *columns: ColumnSpec) -> None:
        super().__init__(options, *columns)
        if len(set(self._names)) < len(columns):
            raise Error(f"Two of --keyword_columns are the same keyword under --normalize={options.normalize}.")

    def set_class_names(self, names: tuple[str, ...], model_labels: tuple[str, ...]) -> None:
        """Does nothing, because --keyword_columns determines the classes and their ids."""

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return FieldBuilder.prepare_cells(self, cells)

    def find_skipped_rows(self, cells: DocumentColumns) -> BoolArray:
        columns = (strip_whitespace(join_list_cells(cells[column.flag])) for column in self.columns)
        return np.logical_or.reduce([match_names(column, self.options.skip_labels) for column in columns])

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        return FieldStatistics(int((self._parse_indicators(cells) != _UNLABELED).sum()))

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        is_invalid, problems = self._parse_indicators(cells) > _PRESENT, {}
        for index in np.flatnonzero(is_invalid.any(axis=1)).tolist():
            column = self.columns[is_invalid[index].argmax()]
            cell = join_list_cells(cells[column.flag])[index]
            problems[index] = (
                f"the column {quote_text(str(column.field))} holds {quote_text(cell)}, but --keyword_columns takes 0, "
                "1, true or false. See --skip_labels."
            )
        return problems

    def get_keyword_lists(self, cells: DocumentColumns) -> TokenSpans:
        codes = self._parse_indicators(cells)
        return TokenSpans(self._names[np.nonzero(codes)[1]], compute_offsets(codes.sum(axis=1)))

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        return reused.vocab if reused else Vocabulary(self._names)

    @property
    def _names(self) -> Strings:
        """The keyword of each column: its normalized name."""
        return self._splitter.split_document(self.options.keyword_columns)

    def _parse_indicators(self, cells: DocumentColumns) -> IntArray:
        """Returns a code such as _PRESENT for each cell, in shape [documents, columns]."""
        codes = []
        for column in self.columns:
            distinct_cells, indices = deduplicate_words(join_list_cells(cells[column.flag]))
            codes.append(np.array(list(map(_parse_indicator, distinct_cells)), np.int8)[indices])
        return np.stack(codes, axis=1)


def _parse_indicator(cell: str) -> int:
    """Returns _ABSENT, _PRESENT, _UNLABELED or _INVALID."""
    number = parse_decimal(cell.strip())
    return _INDICATOR_CODES.get(cell.strip().lower() if number is None else number, _INVALID)
