"""Keeps a fraction of the documents, selected by a hash of their first text."""

from tfpipe.core.errors import Error
from tfpipe.core.kernels import u64
from tfpipe.core.options import option, options_class
from tfpipe.text.splitting.whitespace import hash_without_whitespace
from tfpipe.transforms.base import Documents, Filter, FilterResult, Step, Transform, TransformContext, TransformOptions


@options_class
class SampleOptions(TransformOptions):
    help_group = "Choosing and splitting documents"

    sample: float = option(1.0, "Keep this fraction of the documents, chosen by their text.")

    def validate(self) -> None:
        super().validate()
        if not 0 < self.sample <= 1:
            raise Error(f"--sample is a fraction above 0 and up to 1, such as 0.01; got {self.sample!r}.")

    def create_transforms(self, context: TransformContext) -> list[Transform]:
        return [SampleFilter(self.sample)] if self.sample < 1 else []


class SampleFilter(Filter[Documents]):
    step = Step.NORMALIZE
    reason = "sample"

    def __init__(self, fraction: float) -> None:
        self._fraction = fraction

    def apply(self, documents: Documents) -> FilterResult:
        hashes = hash_without_whitespace(documents.primary_texts)
        # The same hash chooses the split. Remixing it makes the sample independent of the split.
        for multiplier in (0xD6E8FEB86659FD93, 0xCA5A826395121157):
            hashes = (hashes ^ hashes >> u64(32)) * u64(multiplier)
        return FilterResult(hashes / 2.0**64 < self._fraction)
