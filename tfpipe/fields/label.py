"""One class for each document."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from tfpipe.core.decimals import parse_decimal, parse_decimals
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.formatting import format_count
from tfpipe.core.kernels import BoolArray
from tfpipe.core.options import (
    options_class,
)
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RowFinder,
    TokenizeContext,
)
from tfpipe.fields.classes import ClassFieldBuilder, ClassOptions, clean_names, format_names, match_names
from tfpipe.fields.named_classes import fold_case_and_width
from tfpipe.readers.documents import ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import LABEL

_MAX_LABELS_EXAMINED = 1000


@options_class
class LabelField(ClassOptions, FieldDefinition):
    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        return [LabelBuilder(self, ColumnSpec("label_field", self.label_field), context)] if self.label_field else []

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        lines = {}
        for name, split in dataset.manifest.splits.items():
            if count := split.counters.get("absent_label_count"):
                labels = format_names(dataset.get_vocabulary("labels").decode(split.absent_labels))
                is_divided = name in dataset.manifest.options.text_splits and not dataset.manifest.options.stratify
                hint = "; see --stratify" if is_divided else ""
                lines[f"{name} lacks"] = f"{format_count(count, 'label')}: {labels}{hint}"
        return lines

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        if LABEL not in dataset.schema:
            return
        vocab, options = dataset.get_vocabulary("labels"), dataset.manifest.options
        labels = vocab[:_MAX_LABELS_EXAMINED]
        numbers = parse_decimals(labels) or []
        if fractions := [number for number in numbers if number != number.to_integral_value()]:
            yield f"Labels such as {fractions[0]} are classes here. If they are scores, pass --value_field instead."
        if (name := options.label_field) and name.casefold() in map(str.casefold, labels):
            yield f"One label is {quote_text(name)}, the name of its field. Is the header repeated inside the file?"
        if (unused_count := int((dataset.counts("labels") == 0).sum())) > 1:  # Labels that count from 1 leave one.
            cause = ", since integers keep their value" if numbers and not options.classes else ""
            yield f"{unused_count:,} of the {len(vocab):,} label ids have no document{cause}."


class LabelBuilder(ClassFieldBuilder):
    field = LABEL
    noun = "label"

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: clean_names(join_list_cells(cells[self.flag]))}

    def get_labels(self, cells: DocumentColumns) -> Strings:
        return join_list_cells(cells[self.flag])

    def _get_skipped_labels(self) -> list[str]:
        """Returns the names in --skip_labels, which may give a ClassLabel's classes by name or by id."""
        labels = self.options.skip_labels
        if not self.class_names:
            return list(labels)
        decoded = self.decode_class_ids(Strings.from_texts(labels), self.class_names)
        return [label if label in self.class_names else name for label, name in zip(labels, decoded, strict=True)]

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        labels, skipped_labels = self.get_labels(cells), self._get_skipped_labels()
        is_skipped = match_names(labels, skipped_labels)
        counts = Counter(
            minus_one=int(match_names(labels, ["-1"]).sum()),
            skipped=int(is_skipped.sum()),
            skipped_ignoring_case=int(match_names(labels, skipped_labels, fold_case_and_width).sum()),
        )
        return FieldStatistics(int((labels.sizes > 0).sum()), counts, self.collect_class_names(labels[~is_skipped]))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        """Raises if --skip_labels matches labels only when case and width are ignored."""
        if statistics.counts["skipped_ignoring_case"] and not statistics.counts["skipped"]:
            value = quote_text(",".join(self.options.skip_labels))
            raise Error(f"--skip_labels={value} matches no label, but for its case or width. Write it as the files do.")
        return super().resolve(statistics, train_statistics)

    def is_missing(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> bool:
        """Returns whether all labels are empty, or -1 if that is not a class: GLUE writes -1 for withheld labels."""
        classes = self.options.classes or self.load_reused_vocabulary("labels")
        is_class = _has_minus_one(classes) if classes else train_statistics.counts["minus_one"] > 0
        is_class &= not _has_minus_one(self.options.skip_labels)
        return statistics.present_count == (0 if is_class else statistics.counts["minus_one"])

    def find_skipped_rows(self, cells: DocumentColumns) -> BoolArray:
        return match_names(self.get_labels(cells), self._get_skipped_labels())

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        labels = self.get_labels(cells)
        missing = f"the label is missing{' or -1' if self.class_names else ''} (--label_field={self.columns[0].field})."
        unknown = self.find_unknown_classes(TokenSpans(labels, np.arange(len(labels) + 1)))
        return unknown | dict.fromkeys(np.flatnonzero(labels.sizes == 0).tolist(), missing)

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        labels = self.get_labels(cells)
        return {self.field: Ragged(context.get_word_table(self.field).add(labels), np.arange(len(labels) + 1))}

    def check_unambiguous(self, train_names: list[str], all_names: list[str], find_row: RowFinder) -> None:
        """Raises for labels that differ only in case or width, mixed-width digits, or -1 beside 0, 1 and 2."""
        names_by_key: dict[str, str] = {}
        for name in sorted(all_names):
            other = names_by_key.setdefault(fold_case_and_width(name), name)
            if other != name and parse_decimals([other, name]) is None:
                raise Error(
                    f"The labels {quote_text(other)} ({find_row([other])[1]}) and {quote_text(name)} "
                    f"({find_row([name])[1]}) differ only in case or width. List the classes in --classes: with one of "
                    "these spellings to join them, or with both to keep them apart. Or leave one out with "
                    "--skip_labels."
                )
        non_numeric = [name for name in train_names if parse_decimal(name) is None]
        if 0 < len(non_numeric) < len(train_names) and parse_decimals(
            [fold_case_and_width(name) for name in non_numeric]
        ):
            name, location = find_row(non_numeric)
            raise Error(
                f"{location}: the label {quote_text(name)} is a number in other digits than the rest. See --classes."
            )
        numbers = set(parse_decimals(train_names) or ())
        if {-1, 0, 1, 2} <= numbers and min(numbers) == -1:
            name, location = find_row([name for name in train_names if parse_decimal(name) == -1])
            raise Error(
                f"{location}: the label {name} beside 0, 1 and 2 usually means that a document has none. Leave those "
                "out with --skip_labels=-1; or, if it is a class, list all of them in --classes."
            )

    def get_unknown_class_hint(self, name: str) -> str:
        number = parse_decimal(name)
        if number is not None and number != number.to_integral_value():
            return " If these are scores and not classes, pass --value_field in place of --label_field."
        if number == -1 and self.options.reuse:
            return " If the file has no labels, drop --label_field; if some rows lack one, pass --skip_labels=-1."
        return " Leave such documents out with --skip_labels, or list all classes in --classes."


def _has_minus_one(names: Iterable[str]) -> bool:
    return any(parse_decimal(name) == -1 for name in names)
