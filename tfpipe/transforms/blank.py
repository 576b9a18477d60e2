"""Drops the documents whose text or target is empty."""

import numpy as np

from tfpipe.core.options import option, options_class
from tfpipe.transforms.base import Documents, Filter, FilterResult, Step, Transform, TransformContext, TransformOptions

BLANK = "blank"


@options_class
class BlankOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    keep_empty: bool = option(False, "Keep blank documents.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [] if self.keep_empty else [BlankFilter()]


class BlankFilter(Filter[Documents]):
    step = Step.READ
    reason = BLANK

    def apply(self, documents: Documents) -> FilterResult:
        keep_mask = np.ones(len(documents), np.bool_)
        for field in documents.fields:
            if (is_blank := field.find_blank_rows(documents.cells)) is not None:
                keep_mask &= ~is_blank
        return FilterResult(keep_mask)
