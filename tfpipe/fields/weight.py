"""A sample weight for each document."""

from collections.abc import Iterator

import numpy as np

from tfpipe.core.options import option, options_class
from tfpipe.fields.base import EncodedColumns, FieldBuilder, FieldContext, FieldDefinition, RecordChecks
from tfpipe.fields.numbers import NumberBuilder, NumberOptions
from tfpipe.readers.documents import DocumentColumns
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import SchemaField

WEIGHT = SchemaField("weight", is_scalar=True, dtype="float32", scales_weights=True)


@options_class
class WeightField(NumberOptions, FieldDefinition):
    help_group = "Other columns of a table"

    weight_field: str | None = option(None, "The field with a number, at least 0, that multiplies a row's weights.")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        return [WeightBuilder(self, "weight_field", self.weight_field)] if self.weight_field else []

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        for name, split in dataset.manifest.splits.items():
            if split.value_ranges.get(WEIGHT.name) == [0, 0]:
                yield f"Every weight of the split {name} is 0, so its loss is 0 for any model."

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        if WEIGHT in columns:
            yield "its weight is negative", columns[WEIGHT].values < 0


class WeightBuilder(NumberBuilder):
    field = WEIGHT
    noun = "weight"
    is_optional_in_held_out = True  # Its documents then have the weight 1.

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        weights = self.parse_values(cells)
        negative_indices = np.flatnonzero(weights < 0).tolist()
        problems = {i: f"the weight {weights[i]:g} is negative ({self.option_text})." for i in negative_indices}
        return problems | super().find_invalid_rows(cells)
