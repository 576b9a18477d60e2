"""A string that identifies each row in the user's own terms. Predictions have it as a column."""

import numpy as np

from tfpipe.core.options import option, options_class
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    TokenizeContext,
)
from tfpipe.readers.documents import ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.schema import ID


@options_class
class IdField(FieldDefinition):
    help_group = "Other columns of a table"

    id_field: str | None = option(None, "The field that identifies a row. Predictions include it.")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        return [IdBuilder(self, ColumnSpec("id_field", self.id_field))] if self.id_field else []


class IdBuilder(FieldBuilder):
    field = ID
    is_optional_in_held_out = True

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        return FieldStatistics(int(np.count_nonzero(join_list_cells(cells[self.flag]).sizes)))

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        indices = np.flatnonzero(join_list_cells(cells[self.flag]).sizes == 0)
        return dict.fromkeys(indices.tolist(), f"the id is missing ({self.option_text}).")

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        ids = join_list_cells(cells[self.flag])
        return {self.field: ids.to_byte_rows()}
