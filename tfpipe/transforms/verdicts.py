"""Applies the verdicts of a filter that is too costly, or not repeatable enough, to run each time a block is loaded."""

import numpy as np

from tfpipe.readers.documents import join_list_cells
from tfpipe.transforms.base import Documents, Filter, FilterResult, Step


class VerdictFilter(Filter[Documents]):
    """Drops the documents whose cell in the column named `reason` is not empty. Held-out blocks lack that column."""

    step = Step.READ

    def __init__(self, reason: str, *, has_details: bool) -> None:
        self.reason, self._has_details = reason, has_details

    def apply(self, documents: Documents) -> FilterResult:
        if documents.source != "text":
            return FilterResult(np.ones(len(documents), np.bool_))
        verdicts = join_list_cells(documents.cells[self.reason])
        keep_mask = verdicts.sizes == 0
        return FilterResult(keep_mask, verdicts[~keep_mask] if self._has_details else None)
