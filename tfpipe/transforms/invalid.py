"""Raises for the first invalid row or, with --on_invalid=skip, drops each."""

import numpy as np

from tfpipe.core.options import option, options_class
from tfpipe.core.strings import Strings
from tfpipe.fields.base import InvalidValueError
from tfpipe.readers.invalid_rows import SKIP_HINT, get_problems
from tfpipe.transforms.base import Documents, Filter, FilterResult, Step, Transform, TransformContext, TransformOptions

INVALID = "invalid"


@options_class
class InvalidOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    on_invalid: str = option(
        "error", "What to do with an invalid row, such as malformed JSON or a missing label.", choices=("error", "skip")
    )

    def create_read_error_filter(self) -> Transform:
        """Returns the filter for the rows that a reader could not parse."""
        return InvalidRowFilter(Step.READ, self.on_invalid)

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [InvalidFieldFilter(Step.READ, self.on_invalid), InvalidRowFilter(Step.TOKENIZE, self.on_invalid)]


class InvalidRowFilter(Filter[Documents]):
    """Handles the rows that were found invalid during `step`, by a reader or by a field's `tokenize`."""

    reason = INVALID

    def __init__(self, step: Step, on_invalid: str) -> None:
        self.step, self._on_invalid = step, on_invalid

    def find_problems(self, documents: Documents) -> dict[int, str]:
        """Returns a message for each invalid document, by index."""
        return get_problems(documents.cells)

    def apply(self, documents: Documents) -> FilterResult:
        problems = self.find_problems(documents)
        indices = sorted(problems)
        if indices and self._on_invalid == "error":
            raise InvalidValueError(indices[0], f"{problems[indices[0]]} {SKIP_HINT}")
        keep_mask = np.ones(len(documents), np.bool_)
        keep_mask[indices] = False
        return FilterResult(keep_mask, Strings.from_texts([problems[index] for index in indices]))


class InvalidFieldFilter(InvalidRowFilter):
    """Has each field validate its cells. Of several problems in a row, that of the first field is reported."""

    def find_problems(self, documents: Documents) -> dict[int, str]:
        problems: dict[int, str] = {}
        for field in documents.fields:
            problems = field.find_invalid_rows(documents.cells) | problems
        return problems
