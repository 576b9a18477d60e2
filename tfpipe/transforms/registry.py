"""Every transform. The options of `build` inherit from each, which is how type checkers see its keywords."""

from typing import cast

from tfpipe.core.options import options_class
from tfpipe.transforms import (
    blank,
    decontaminate,
    dedupe,
    group_leaks,
    invalid,
    length,
    near_dedupe,
    sample,
    skip_labels,
    user_filter,
    window,
)
from tfpipe.transforms.base import Transform, TransformContext, TransformOptions


@options_class
class AllTransforms(
    # Transforms of one step run in this order.
    blank.BlankOptions,
    user_filter.UserFilterOptions,
    skip_labels.SkipLabelsOptions,
    invalid.InvalidOptions,
    decontaminate.DecontaminateOptions,
    sample.SampleOptions,
    near_dedupe.NearDedupeOptions,
    dedupe.DedupeOptions,
    group_leaks.GroupLeakOptions,
    length.LengthOptions,
    window.WindowOptions,
):
    def create_transforms(self, context: TransformContext) -> list[Transform]:
        bases = cast(tuple[type[TransformOptions], ...], AllTransforms.__bases__)
        transforms = [transform for base in bases for transform in base.create_transforms(self, context)]
        return [self.create_read_error_filter(), *transforms]  # Such rows are empty, so this precedes the blank filter.
