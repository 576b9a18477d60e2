"""The labels of a fastText file: each document's class or, if any line has several, its keywords."""

import numpy as np

from tfpipe.core.options import options_class
from tfpipe.core.strings import TokenSpans
from tfpipe.fields.base import FieldBuilder, FieldContext, FieldDefinition, FieldStatistics
from tfpipe.fields.classes import clean_names
from tfpipe.fields.keywords import KeywordOptions, KeywordsBuilder
from tfpipe.fields.label import LabelBuilder
from tfpipe.fields.words import to_item_lists
from tfpipe.readers.documents import ColumnSpec, DocumentColumns


@options_class
class FastTextField(KeywordOptions, FieldDefinition):
    """It has no option of its own: the format implies it, unless another field reads the column "labels"."""

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if self.format != "fasttext" or "labels" in (self.label_field, self.keywords_field):
            return []
        return [FastTextLabelBuilder(self, ColumnSpec("format", "labels", allows_lists=True), context)]


class FastTextLabelBuilder(LabelBuilder):
    options: FastTextField
    is_implied = True

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        labels, row_splits = to_item_lists(cells[self.flag])
        return {self.flag: TokenSpans(clean_names(labels), row_splits)}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        statistics = super().collect_statistics(cells)
        statistics.counts["multi_label"] = int((np.diff(to_item_lists(cells[self.flag]).row_splits) > 1).sum())
        return statistics

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        """Returns a keywords builder if any line has several labels, or if --reuse has keywords and no labels."""
        options = self.options
        reuses_keywords = self.load_reused_vocabulary("keywords") and not self.load_reused_vocabulary("labels")
        if statistics.counts["multi_label"] or reuses_keywords:
            reason = "is for one label a document, and these fastText labels are keywords"
            options.reject_unless(options.label_field, reason, "classes", "skip_labels")
            keywords = _FastTextKeywordsBuilder(options, *self.columns)
            keywords.set_class_names((), self.model_labels)
            return keywords
        reason = "needs keywords, and these lines have one label each"
        options.reject_unless(options.keywords, reason, "keyword_min_count")
        return super().resolve(statistics, train_statistics)


class _FastTextKeywordsBuilder(KeywordsBuilder):
    is_optional_in_held_out = True

    def get_keyword_lists(self, cells: DocumentColumns) -> TokenSpans:
        return self._splitter(cells[self.flag])
