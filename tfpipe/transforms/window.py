"""Stores a long document as several overlapping windows."""

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import IntArray
from tfpipe.core.options import option, options_class
from tfpipe.fields.base import DocumentCounters, EncodedColumns
from tfpipe.storage.schema import ANSWER_SPAN, NEGATIVES, PAIR_LENGTHS, WINDOW_FIELDS
from tfpipe.targets.windows import WindowSplitter
from tfpipe.transforms.base import (
    Documents,
    FlatMap,
    Step,
    TokenizedDocuments,
    Transform,
    TransformContext,
    TransformOptions,
)
from tfpipe.transforms.invalid import InvalidRowFilter


@options_class
class WindowOptions(TransformOptions):
    help_group = "Spans, answers and long documents"

    window: int | None = option(
        None, "Store a long document as rows of at most this many ids, with the special tokens.", minimum=1
    )
    overlap: int = option(0, "The tokens that consecutive windows share.")

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.window or self.reuse, "needs --window", "overlap")
        reason = "does not go with --window, since a window would lack its prompt"
        self.reject_unless(not self.window, reason, "target_field", "target", "messages_field", "chosen_field")
        if self.window and self.overlap >= self.window:
            raise Error(f"--overlap={self.overlap} must be less than --window={self.window}.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        if not self.window:
            return []
        if context.max_length and self.window > context.max_length:
            raise Error(f"--window={self.window} exceeds the model's maximum length of {context.max_length:,}.")
        if any(
            {builder.field, *builder.auxiliary_fields} & {PAIR_LENGTHS, NEGATIVES} for builder in context.fields["text"]
        ):
            raise Error("--window does not go with negatives or lists of positives.")
        splitter = WindowSplitter(self.window, self.overlap, context.template)
        return [WindowCapacityFilter(splitter, context.on_invalid), WindowMap(splitter)]


class WindowCapacityFilter(InvalidRowFilter):
    """Handles the documents whose first text leaves too little of a window for the second."""

    def __init__(self, splitter: WindowSplitter, on_invalid: str) -> None:
        super().__init__(Step.TOKENIZE, on_invalid)
        self._splitter = splitter

    def find_problems(self, documents: Documents) -> dict[int, str]:
        assert isinstance(documents, TokenizedDocuments)
        return self._splitter.find_problems(documents.columns)


class WindowMap(FlatMap):
    added_fields = WINDOW_FIELDS

    def __init__(self, splitter: WindowSplitter) -> None:
        self._splitter = splitter

    def apply(self, documents: TokenizedDocuments) -> tuple[IntArray, EncodedColumns, DocumentCounters]:
        indices, columns = self._splitter.split(documents.columns)
        if ANSWER_SPAN not in columns:
            return indices, columns, {}
        is_held = np.bincount(indices, columns[ANSWER_SPAN].lengths, len(documents)) > 0
        is_lost = (documents.columns[ANSWER_SPAN].lengths > 0) & ~is_held
        return indices, columns, {"answers_in_no_window": is_lost.astype(np.int64)}
