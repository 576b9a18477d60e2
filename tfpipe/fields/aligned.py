"""The text that character offsets refer to. It is tokenized with offsets, and also stored as it is."""

from collections.abc import Sequence

import numpy as np

from tfpipe.core.options import options_class
from tfpipe.core.strings import Strings
from tfpipe.fields.base import EncodedColumns, FieldBuilder, FieldContext, FieldDefinition, TokenizeContext
from tfpipe.fields.text import TextBuilder, count_subword_anomalies
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.schema import PAIR, SOURCE_TEXT
from tfpipe.text.char_offsets import TokenOffsets
from tfpipe.text.normalizing.normalizers import Normalizer

_SOURCE_COLUMN = "source_text"  # Holds the text once its own column has been normalized.


@options_class
class AlignedTextField(FieldDefinition):
    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if context.aligned_flag is None:
            return []
        builder_class = AlignedTextBuilder if context.aligned_flag == TEXT_FLAG else AlignedPairBuilder
        return [builder_class(self, ColumnSpec(context.aligned_flag, getattr(self, context.aligned_flag)))]


class AlignedTextBuilder(TextBuilder):
    """Sets `context.offsets` for the field of annotations, which comes later."""

    auxiliary_fields = (SOURCE_TEXT,)

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        return super().normalize(cells, normalizers) | {_SOURCE_COLUMN: self.get_texts(cells)}

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        texts = get_source_texts(cells, self.flag)
        count_subword_anomalies(self.get_texts(cells), np.arange(len(texts) + 1), context)
        context.offsets = TokenOffsets.from_texts(context.encoder, texts, context.get_word_table(self.field).add)
        return {self.field: context.offsets.ids.take(context.offsets.indices), SOURCE_TEXT: texts.to_byte_rows()}


class AlignedPairBuilder(AlignedTextBuilder):
    field = PAIR

    def find_blank_rows(self, cells: DocumentColumns) -> None:
        """Returns None, because a question with an empty context is unanswerable but valid."""


def get_source_texts(cells: DocumentColumns, flag: str) -> Strings:
    """Returns the aligned text as it is in the file, before and after normalizing."""
    return join_list_cells(cells.get(_SOURCE_COLUMN, cells[flag]))
