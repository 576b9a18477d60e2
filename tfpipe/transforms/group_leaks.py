"""Raises if a group of --group_field is in both --text and a held-out file."""

from collections.abc import Sequence

import numpy as np

from tfpipe.core.errors import quote_text
from tfpipe.core.kernels import Array, BoolArray, IntArray
from tfpipe.core.options import options_class
from tfpipe.core.strings import Strings
from tfpipe.fields.base import InvalidValueError
from tfpipe.fields.group import GroupBuilder
from tfpipe.storage.dropped_rows import SOURCE_NAMES
from tfpipe.transforms.base import (
    CorpusFilter,
    Documents,
    FilterResult,
    KeyedValues,
    Transform,
    TransformContext,
    TransformOptions,
)
from tfpipe.transforms.dedupe import assign_ids, find_first_occurrences


@options_class
class GroupLeakOptions(TransformOptions):
    def create_transforms(self, context: TransformContext) -> list[Transform]:
        builders = [x for fields in context.fields.values() for x in fields if isinstance(x, GroupBuilder)]
        return [GroupLeakCheck(builders[0])] if len(builders) > 1 else []  # A held-out file has groups too.


class GroupLeakCheck(CorpusFilter):
    """An item is a block's first row of a group. Its value is the index of its source."""

    reason = "group_field"
    value_count = 1

    def __init__(self, builder: GroupBuilder) -> None:
        self._builder = builder

    def emit_keys(self, documents: Documents) -> tuple[KeyedValues, list[Array]]:
        groups = self._builder.get_groups(documents.cells)
        indices = np.flatnonzero(find_first_occurrences(assign_ids(groups)) & (groups.sizes > 0))
        return KeyedValues(groups[indices], indices, (np.full(len(indices), SOURCE_NAMES.index(documents.source)),)), []

    def select_drops(self, keys: Strings, values: Sequence[IntArray]) -> tuple[BoolArray, Sequence[IntArray]]:
        """Selects the items of --text whose group is held out, and gives each that held-out source."""
        ids, [sources] = assign_ids(keys), values
        held_out_sources = np.zeros(len(ids), np.int64)
        np.maximum.at(held_out_sources, ids, sources)
        is_leak = (sources == 0) & (held_out_sources[ids] > 0)
        return is_leak, [held_out_sources[ids[is_leak]]]

    def apply(
        self, documents: Documents, state: list[Array], indices: IntArray, values: Sequence[IntArray]
    ) -> FilterResult:
        if not len(indices):
            return FilterResult(np.ones(len(documents), np.bool_))
        index, source = int(indices.min()), SOURCE_NAMES[values[0][indices.argmin()]]
        group = quote_text(self._builder.get_groups(documents.cells)[index])
        raise InvalidValueError(
            index,
            f"the group {group} ({self._builder.option_text}) is also in --{source}_text, so it would leak between "
            "splits. Remove it from one of them, or pass all files as --text and divide them with --splits.",
        )
