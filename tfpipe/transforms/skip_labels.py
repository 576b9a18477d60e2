"""Drops the documents that have one of --skip_labels."""

import numpy as np

from tfpipe.core.options import options_class
from tfpipe.fields.classes import ClassOptions
from tfpipe.transforms.base import Documents, Filter, FilterResult, Step, Transform, TransformContext, TransformOptions


@options_class
class SkipLabelsOptions(ClassOptions, TransformOptions):
    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [SkipLabelsFilter()] if self.skip_labels else []


class SkipLabelsFilter(Filter[Documents]):
    step = Step.READ
    reason = "skip_labels"

    def apply(self, documents: Documents) -> FilterResult:
        keep_mask = np.ones(len(documents), np.bool_)
        for field in documents.fields:
            if (is_skipped := field.find_skipped_rows(documents.cells)) is not None:
                keep_mask &= ~is_skipped
        return FilterResult(keep_mask)
