"""The answers to a question, as ranges of characters in its context. The first is stored as a range of tokens."""

from json.encoder import encode_basestring

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.fields.aligned import get_source_texts
from tfpipe.fields.annotations import CharSpan, OffsetOptions, ParsedSpans, flatten_spans, parse_answers, read_spans
from tfpipe.fields.base import (
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RecordChecks,
    TokenizeContext,
)
from tfpipe.readers.documents import Cells, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import ANNOTATIONS, ANSWER_SPAN, PAIR

_MAX_EMPTY_CELL_BYTES = 48  # A cell without an answer, such as {"text": [], "answer_start": []}, is no longer.


@options_class
class AnswerField(OffsetOptions, FieldDefinition):
    answer_field: str | None = option(
        None, "The field with SQuAD's answers. The question is --text_field, and the context --pair_field."
    )

    def validate(self) -> None:
        super().validate()
        self.reject_unless(self.has_any("pair_field"), "needs the context in --pair_field", "answer_field")
        self.reject_unless(
            not self.answer_field, "does not go with --answer_field", "target_field", "target", "negatives_field"
        )
        self.check_not_template("pair_field", "answer_field")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        if not self.answer_field:
            return []
        builder = AnswerBuilder(self, ColumnSpec("answer_field", self.answer_field, optional=True, as_json=True))
        builder.is_implied = self.format == "squad"
        return [builder]

    @staticmethod
    def describe_split(dataset: StoredDataset, split: str) -> dict[str, str]:
        counters = dataset.get_split(split).counters if ANSWER_SPAN in dataset.get_fields(split) else {}
        titles = {"unanswerable": "unanswerable", "answers_in_no_window": "answers in no window"}
        return {title: f"{counters[name]:,}" for name, title in titles.items() if name in counters}

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        if spans := columns.get(ANSWER_SPAN):
            too_large = spans.filter_values(spans.values >= np.repeat(columns[PAIR].lengths, spans.lengths))
            yield "its answer is not two indexes into its pair", (spans.lengths % 2 > 0) | (too_large.lengths > 0)


class AnswerBuilder(FieldBuilder):
    options: AnswerField
    field = ANSWER_SPAN
    auxiliary_fields = (ANNOTATIONS,)
    is_label = is_optional_in_held_out = True

    def _read_answers(self, cells: DocumentColumns) -> ParsedSpans:
        texts, unit = get_source_texts(cells, "pair_field"), self.options.offset_unit
        return read_spans(join_list_cells(cells[self.flag]), texts, parse_answers, unit, self.option_text)

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        """Finds out whether there is any answer, valid or not. Test files have empty lists in place of hidden ones."""
        annotations = join_list_cells(cells[self.flag])
        if (annotations.sizes > _MAX_EMPTY_CELL_BYTES).any():
            return FieldStatistics(1)
        rows, problems = self._read_answers(cells)
        return FieldStatistics(int(any(rows) or bool(problems)))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        if not (train_statistics.present_count or self.is_implied):
            raise Error(
                f"No row of --text has an answer in {self.option_text}. `tfpipe inspect FILE` lists the fields."
            )
        return self

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        return self._read_answers(cells)[1]

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [_serialize_answers(self._read_answers(cells)[0])]

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        rows, offsets = self._read_answers(cells)[0], context.offsets
        assert offsets is not None
        documents, char_starts, char_ends = flatten_spans([answers[:1] for answers in rows])
        starts, stops = offsets.find_tokens(documents, char_starts, char_ends)
        for index in documents[starts == stops].tolist():
            context.invalid_rows[index] = f"the answer {quote_text(str(rows[index][0].text))} has no token."
        has_answer = np.bincount(documents, minlength=len(rows))
        context.counters["unanswerable"] = 1 - has_answer
        spans = Ragged(np.stack([starts, stops - 1], axis=1).reshape(-1), compute_offsets(2 * has_answer))
        return {self.field: spans, ANNOTATIONS: _serialize_answers(rows).to_byte_rows()}


def _serialize_answers(rows: list[list[CharSpan]]) -> Strings:
    """Returns a JSON list of each question's distinct answers. `json.dumps` is slow for so short a list."""
    texts = (dict.fromkeys([encode_basestring(answer.text or "") for answer in answers]) for answers in rows)
    return Strings.from_texts([f"[{','.join(row)}]" for row in texts])
