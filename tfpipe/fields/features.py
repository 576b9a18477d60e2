"""Numeric and categorical columns, which a model gets as features of their own names."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import FloatArray
from tfpipe.core.options import StringsOption, option, options_class
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.fields.base import (
    CountedVocabulary,
    DocumentCounters,
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RowFinder,
    TokenizeContext,
)
from tfpipe.fields.counts import CorpusCounts
from tfpipe.fields.numbers import NumberBuilder, NumberOptions
from tfpipe.readers.documents import ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.cell_values import get_decimal_comma_counter, normalize_category_cells, normalize_number_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import SchemaField, get_category_vocabulary_name
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.vocabulary import Vocabulary

_ITEM = re.compile(r"(?P<source>.*?)(?: as (?P<name>[^=]*?))?(?:\s*=(?P<fill>[^=]*))?", re.DOTALL)
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class _FeatureRequest(NamedTuple):
    """One item of --numeric_fields or --categorical_fields, such as "age as years=0"."""

    column: ColumnSpec
    name: str
    fill_value: float | None


@options_class
class FeatureFields(NumberOptions, FieldDefinition):
    help_group = "Other columns of a table"

    numeric_fields: StringsOption = option(
        (), "Fields that are float32 features: amount,age=0. The =0 fills empty cells.", commas=True
    )
    categorical_fields: StringsOption = option(
        (), "Fields that are int32 features: channel,'source as origin'. The as renames one.", commas=True
    )

    def validate(self) -> None:
        super().validate()
        requests = [*self._parse_requests("numeric_fields"), *self._parse_requests("categorical_fields")]
        name_counts = Counter(request.name for request in requests)
        for column, name, _ in requests:
            rename_hint = f"Rename it with {column.option}={f'{column.field} as my_feature'!r}."
            if name_counts[name] > 1:
                raise Error(f"Two features are named {quote_text(name)}. {rename_hint}")
            if _is_reserved(name):
                raise Error(f"{column.option} has {quote_text(name)}, the name of a built-in feature. {rename_hint}")
            if "/" in name:
                raise Error(
                    f"The name of a Keras input cannot contain a slash, as {quote_text(name)} does. {rename_hint}"
                )

    def _parse_requests(self, flag: str) -> list[_FeatureRequest]:
        requests = []
        for index, item in enumerate(getattr(self, flag)):
            match = _ITEM.fullmatch(item)
            if not match or not (name := (match["name"] or match["source"].removesuffix("?")).strip()):
                raise Error(f"--{flag} takes field names with commas between them; got {quote_text(item)}.")
            if match["fill"] is not None and flag == "categorical_fields":
                raise Error(f"--{flag} takes no fill value, since an empty cell gets id 0; got {quote_text(item)}.")
            fill_value = None if match["fill"] is None else _parse_fill_value(match["fill"], item)
            allows_empty = flag == "categorical_fields" or fill_value is not None
            column = ColumnSpec(f"{flag}[{index}]", match["source"], may_be_omitted=allows_empty)
            requests.append(_FeatureRequest(column, name, fill_value))
        return requests

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        return [
            *(NumericFeatureBuilder(self, request) for request in self._parse_requests("numeric_fields")),
            *(CategoricalFeatureBuilder(self, request) for request in self._parse_requests("categorical_fields")),
        ]

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        lines = {}
        for field in dataset.input_fields:
            if stats := dataset.feature_stats.get(field.name):
                deviation = math.sqrt(stats.variance)
                lines[field.title] = f"numeric, mean {stats.mean:g}, standard deviation {deviation:g}"
                if filled_count := dataset.manifest.sum_counter(f"filled:{field.name}"):
                    lines[field.title] += f"; {filled_count:,} filled with {field.fill_value:g}"
            else:
                names = dataset.categories[field.name]
                preview = ", ".join([*(quote_text(name, 30) for name in names[1:7]), *["..."] * (len(names) > 7)])
                lines[field.title] = f"categorical, {len(names):,} ids: {preview}"
                if unknown_count := dataset.manifest.sum_counter(f"unknown:{field.name}"):
                    lines[field.title] += f"; {unknown_count:,} unknown or empty"
        return lines


class NumericFeatureBuilder(NumberBuilder):
    noun = "number"

    def __init__(self, options: NumberOptions, request: _FeatureRequest) -> None:
        super().__init__(options, request.column.flag, str(request.column.field))
        self.columns = (request.column._replace(parse_numbers=True),)
        self.field = SchemaField(
            request.name, is_scalar=True, dtype="float32", is_input=True, fill_value=request.fill_value
        )

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: normalize_number_cells(join_list_cells(cells[self.flag]))}

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        _check_has_values(self, statistics)
        return super().resolve(statistics, train_statistics)

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        texts, hint = join_list_cells(cells[self.flag]), f" To fill empty cells, append =0 to {self.field.name}."
        return {i: problem if texts[i] else problem + hint for i, problem in super().find_invalid_rows(cells).items()}

    def parse_values(self, cells: DocumentColumns) -> FloatArray:
        values = super().parse_values(cells)
        if self.field.fill_value is not None:
            values[join_list_cells(cells[self.flag]).sizes == 0] = self.field.fill_value
        return values

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        is_empty = join_list_cells(cells[self.flag]).sizes == 0
        context.counters[f"filled:{self.field.name}"] = is_empty.astype(np.int64)
        if self._decimal_mark == "comma":  # Inference reads this counter, to parse strings alike.
            context.counters[get_decimal_comma_counter(self.field.name)] = np.ones(len(is_empty), np.int64)
        return super().tokenize(cells, context)


class CategoricalFeatureBuilder(FieldBuilder):
    """Id 0 is the empty string, and stands for any value that train lacks. The others follow by descending count."""

    can_be_invalid = False

    def __init__(self, options: NumberOptions, request: _FeatureRequest) -> None:
        super().__init__(options, request.column)
        self.field = SchemaField(
            request.name, get_category_vocabulary_name(request.name), is_scalar=True, is_input=True
        )

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: normalize_category_cells(join_list_cells(cells[self.flag]))}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        return FieldStatistics(int(np.count_nonzero(join_list_cells(cells[self.flag]).sizes)))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        _check_has_values(self, statistics)
        return self

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        ids = context.get_word_table(self.field).add(join_list_cells(cells[self.flag]))
        return {self.field: Ragged(ids, np.arange(len(ids) + 1))}

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        if reused:
            return reused.vocab
        counts = counts.exclude_words([""])
        names = counts.words[rank_words(counts.words, counts.train_counts)]
        return Vocabulary(Strings.concatenate([Strings.from_text(""), names]), unk_id=0)

    def finalize_ids(self, ids: Ragged, vocab: Vocabulary) -> tuple[Ragged, DocumentCounters]:
        known_ids = Ragged(np.maximum(ids.values, 0), ids.row_splits)
        return known_ids, {f"unknown:{self.field.name}": known_ids.count_value(0)}


def _check_has_values(builder: FieldBuilder, statistics: FieldStatistics) -> None:
    """Raises if no row has the feature. With --reuse, the rows are new inputs, which may all lack it."""
    if not statistics.present_count and not builder.options.reuse:
        raise Error(f"No row has a value for {builder.option_text}. Check the field's name, or remove it.")


def _parse_fill_value(text: str, item: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= _MAX_FLOAT32:
        raise Error(f"In --numeric_fields, the fill value after = must be a finite number; got {quote_text(item)}.")
    return value


def _is_reserved(name: str) -> bool:
    from tfpipe.targets.features import RESERVED_NAMES  # Builds without features need not import the targets.

    return name in RESERVED_NAMES
