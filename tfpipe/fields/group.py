"""A value, such as a user's id, whose rows must share a split. It is not stored."""

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.numbers import match_pattern
from tfpipe.core.options import option, options_class
from tfpipe.core.strings import Strings
from tfpipe.fields.base import FieldBuilder, FieldContext, FieldDefinition, FieldStatistics, InvalidValueError
from tfpipe.readers.documents import ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.cell_values import normalize_category_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import SchemaField


@options_class
class GroupField(FieldDefinition):
    help_group = "Choosing and splitting documents"

    group_field: str | None = option(None, "Rows with equal values in this field, such as a user id, share a split.")

    def validate(self) -> None:
        super().validate()
        self.reject_unless(not self.split_field, "does not go with --split_field, which decides", "group_field")
        self.reject_explicit_if(self.group_field, "does not go with --group_field, which decides", "split_by")
        self.reject_unless(len(self.split_names) > 1, "needs --splits or a held-out file", "group_field")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        column = ColumnSpec("group_field", self.group_field, may_be_omitted=True)
        return [GroupBuilder(self, column)] if self.group_field else []

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        field = dataset.manifest.options.group_field
        return {"groups": f"rows with equal {quote_text(field.removesuffix('?'))} share a split"} if field else {}


class GroupBuilder(FieldBuilder):
    field = SchemaField("group")
    is_stored = can_be_invalid = False

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: normalize_category_cells(self.get_groups(cells))}

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        return FieldStatistics(int(np.count_nonzero(self.get_groups(cells).sizes)))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        if not train_statistics.present_count:
            raise Error(f"No row of --text has a value for {self.option_text}. Check the field's name, or remove it.")
        return self

    def is_missing(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> bool:
        """Returns whether a held-out source has no groups. Raises in that case unless the field ends in `?`."""
        if not statistics.present_count and not self.columns[0].is_marked_optional:
            raise Error(
                f"A held-out split has no value for {self.option_text}, so it cannot be checked for groups that are "
                "also in --text. To skip that check, append a question mark to the field."
            )
        return not statistics.present_count

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        """Raises for a rounded integer, which would not equal the same group in a column of integers."""
        groups = self.get_groups(cells)
        if (is_rounded := match_pattern(groups, r"-?\d(\.\d+)?[eE]\+\d\d")).any():
            index = int(is_rounded.argmax())
            raise InvalidValueError(
                index,
                f"the group {quote_text(groups[index])} ({self.option_text}) is a float that may have lost digits. "
                'Store the column as strings or integers; in pandas, read it with dtype="string".',
            )
        return {}

    def get_groups(self, cells: DocumentColumns) -> Strings:
        """Returns each document's group, which is empty if it has none."""
        return join_list_cells(cells[self.flag])
