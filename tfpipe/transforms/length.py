"""Drops the documents of train that have too few or too many tokens."""

import math

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.options import option, options_class
from tfpipe.core.strings import Strings
from tfpipe.transforms.base import (
    Filter,
    FilterResult,
    Step,
    TokenizedDocuments,
    Transform,
    TransformContext,
    TransformOptions,
)


@options_class
class LengthOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    min_tokens: int | None = option(None, "Leave out documents of train with fewer tokens.", minimum=1)
    max_tokens: int | None = option(None, "Leave out documents of train with more tokens.", minimum=1)

    def validate(self) -> None:
        super().validate()
        has_train = "train" in self.split_fractions or not self.split_fractions  # --split_field is not read yet.
        self.reject_unless(has_train, "applies to train, and there is none", "min_tokens", "max_tokens")
        if (self.min_tokens or 0) > (self.max_tokens or math.inf):
            raise Error(f"--min_tokens={self.min_tokens} is above --max_tokens={self.max_tokens}.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        filters: list[Transform] = []
        if self.min_tokens:
            filters.append(LengthFilter("min_tokens", minimum=self.min_tokens))
        if self.max_tokens:
            filters.append(LengthFilter("max_tokens", maximum=self.max_tokens))
        return filters


class LengthFilter(Filter[TokenizedDocuments]):
    step = Step.TOKENIZE

    def __init__(self, reason: str, *, minimum: int = 0, maximum: float = math.inf) -> None:
        self.reason, self._minimum, self._maximum = reason, minimum, maximum

    def apply(self, documents: TokenizedDocuments) -> FilterResult:
        token_counts = documents.token_counts
        drop_mask = documents.is_train & ((token_counts < self._minimum) | (token_counts > self._maximum))
        distinct_counts, indices = np.unique(token_counts[drop_mask], return_inverse=True)
        details = Strings.from_texts(f"token count: {count}" for count in distinct_counts)
        return FilterResult(~drop_mask, details[indices])
