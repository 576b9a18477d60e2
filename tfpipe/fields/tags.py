"""A class for each word."""

from collections.abc import Collection

import numpy as np

from tfpipe.core.options import (
    option,
    options_class,
)
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import TokenSpans
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RecordChecks,
    TokenizeContext,
    find_first_items,
)
from tfpipe.fields.classes import TAGGED_FORMATS, ClassFieldBuilder, ClassOptions, clean_names
from tfpipe.fields.list_cells import find_malformed_lists, split_cells
from tfpipe.fields.words import to_item_lists
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, DocumentColumns
from tfpipe.storage.schema import TAGS, WORD_LENGTHS
from tfpipe.text.words.table import build_word_table

OUTSIDE_TAG = "O"
_PLACEHOLDER_TAGS = ("", "_", "-1")  # What files without tags have instead.


@options_class
class TagsField(ClassOptions, FieldDefinition):
    help_group = "Tagging"

    tags_field: str | None = option(None, "The field with a tag for each word. The text is then a list of words.")

    def validate(self) -> None:
        super().validate()
        reason = "does not go with tags, which are for the words of one text"
        self.reject_unless(not self.has_tags, reason, "pair_field", "target_field", "target")

    def validate_with_format(self) -> None:
        super().validate_with_format()
        is_ambiguous = self.label_field and self.has_tags
        self.reject_unless(not is_ambiguous, "could be meant for the labels or the tags", "classes")

    @property
    def has_tags(self) -> bool:
        return bool(self.tags_field) or self.format in TAGGED_FORMATS

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if not self.has_tags:
            return []
        source_field = self.tags_field or TAGGED_FORMATS[str(self.format)]
        builder = TagsBuilder(self, ColumnSpec("tags_field", source_field, allows_lists=True), context)
        builder.is_implied = self.tags_field is None
        return [builder]

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        if TAGS in columns and WORD_LENGTHS in columns:
            yield "it has not one tag for each word", columns[TAGS].lengths != columns[WORD_LENGTHS].lengths


class TagsBuilder(ClassFieldBuilder):
    field = TAGS
    noun = "tag"

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        tags, row_splits = split_cells(cells[self.flag], to_item_lists)
        return {self.flag: TokenSpans(clean_names(tags), row_splits)}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        tags = to_item_lists(cells[self.flag]).tokens
        present_count = int((build_word_table(_PLACEHOLDER_TAGS).find(tags) < 0).sum())
        return FieldStatistics(present_count, class_names=self.collect_class_names(tags))

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        lists = to_item_lists(cells[self.flag])
        problems = self.find_unknown_classes(lists)
        for index in find_first_items(lists.row_splits, lists.tokens.sizes == 0):
            problems[index] = f"a tag is empty ({self.option_text})."
        word_counts, tag_counts = np.diff(to_item_lists(cells[TEXT_FLAG]).row_splits), np.diff(lists.row_splits)
        for index in np.flatnonzero(word_counts != tag_counts).tolist():
            counts = f"{word_counts[index]:,} words and {tag_counts[index]:,} tags"
            problems[index] = f"there are {counts} ({self.option_text})."
        return problems | find_malformed_lists(lists, self.option_text)

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        lists = to_item_lists(cells[self.flag])
        return {self.field: Ragged(context.get_word_table(self.field).add(lists.tokens), lists.row_splits)}

    def sort_class_names(self, names: Collection[str]) -> list[str]:
        """Sorts like the base class, and then moves the tag "O" to id 0."""
        return sorted(super().sort_class_names(names), key=lambda name: name != OUTSIDE_TAG)
