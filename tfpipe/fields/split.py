"""A column that names each row's split. It is not stored."""

import re

import numpy as np

from tfpipe.core.errors import Error, quote_text, suggest_name
from tfpipe.core.kernels import IntArray
from tfpipe.core.options import options_class
from tfpipe.fields.base import FieldBuilder, FieldContext, FieldDefinition, FieldStatistics
from tfpipe.readers.documents import ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.schema import SchemaField
from tfpipe.text.categories import normalize_categories
from tfpipe.text.words.table import deduplicate_words

_VALIDATION_NAMES = ("validation", "valid", "val", "dev")
USUAL_SPLITS = ("train", *_VALIDATION_NAMES, "test")
_FOLDS = tuple(f"fold{i}" for i in range(101))


@options_class
class SplitField(FieldDefinition):
    """Its option, --split_field, is in `CorpusOptions`, because it changes the meaning of --splits."""

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        return [SplitBuilder(self, ColumnSpec("split_field", self.split_field))] if self.split_field else []


class SplitBuilder(FieldBuilder):
    """Accepts the names that --splits lists, or else the usual ones, so that a typo does not become a split."""

    field = SchemaField("split")
    is_stored = False
    is_optional_in_held_out = True
    split_names: list[str]  # Set by `resolve`.

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: normalize_categories(join_list_cells(cells[self.flag]))}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        names = map(_to_split_name, deduplicate_words(join_list_cells(cells[self.flag]))[0])
        return FieldStatistics(class_names={*USUAL_SPLITS, *_FOLDS}.intersection(names))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        present_names = [name for name in (*USUAL_SPLITS, *_FOLDS) if name in train_statistics.class_names]
        synonyms = [name for name in present_names if name in _VALIDATION_NAMES]
        if len(synonyms) > 1 and not self.options.split_fractions:
            raise Error(
                f"{self.option_text} has both {synonyms[0]!r} and {synonyms[1]!r}. If they are one split, use one name "
                f"in the column. To keep them separate, list all names: --splits={','.join(present_names)}."
            )
        self.split_names = list(self.options.split_fractions) or present_names or ["train"]
        return self

    def is_missing(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> bool:
        """Returns True, since the flag of a held-out file names its split."""
        return True

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        values = join_list_cells(cells[self.flag])
        return {i: self._describe_unknown(values[i]) for i in np.flatnonzero(self.get_splits(cells) < 0).tolist()}

    def get_splits(self, cells: DocumentColumns) -> IntArray:
        """Returns each document's index into `split_names`, or -1."""
        values, indices = deduplicate_words(join_list_cells(cells[self.flag]))
        splits = {name: index for index, name in enumerate(self.split_names)}
        return np.array([splits.get(_to_split_name(value), -1) for value in values], np.int64)[indices]

    def _describe_unknown(self, value: str) -> str:
        if not value:
            return f"the split is missing ({self.option_text})."
        expected = list(self.options.split_fractions) or [*USUAL_SPLITS, "foldN"]
        return (
            f"the split {quote_text(value)} ({self.option_text}) is none of {', '.join(expected)}."
            f"{suggest_name(value, expected)} For other names, list all of them: --splits=train,calibration."
        )


def _to_split_name(value: str) -> str:
    """Returns the value in lower case, and a fold's name for "3" or "fold_3"."""
    match = re.fullmatch(r"(?:fold[ _-]?)?([0-9]{1,3})", value.lower())
    return f"fold{int(match[1])}" if match else value.lower()
