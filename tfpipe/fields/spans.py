"""Entities as ranges of characters. They are stored as a BIO tag for each token."""

import json
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.formatting import format_count
from tfpipe.core.options import option, options_class
from tfpipe.core.ragged import Ragged, compute_offsets, make_ranges
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.fields.aligned import get_source_texts
from tfpipe.fields.annotations import CharSpan, OffsetOptions, ParsedSpans, flatten_spans, parse_entities, read_spans
from tfpipe.fields.base import (
    CountedVocabulary,
    EncodedColumns,
    FieldBuilder,
    FieldContext,
    FieldDefinition,
    FieldStatistics,
    RecordChecks,
    RowFinder,
    TokenizeContext,
)
from tfpipe.fields.classes import ClassOptions, normalize_nfc
from tfpipe.fields.counts import CorpusCounts
from tfpipe.fields.tags import OUTSIDE_TAG, TagsBuilder
from tfpipe.readers.documents import TEXT_FLAG, Cells, ColumnSpec, DocumentColumns, join_list_cells
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import ANNOTATIONS, TAGS, TOKENS, WORD_LENGTHS
from tfpipe.text.words.vocabulary import Vocabulary


@options_class
class SpansField(OffsetOptions, ClassOptions, FieldDefinition):
    spans_field: str | None = option(None, "The field with entities: a list of {start, end, label} in characters.")

    def validate(self) -> None:
        super().validate()
        other_fields = "tags_field", "pair_field", "target_field", "target", "messages_field", "chosen_field"
        self.reject_unless(not self.spans_field, "does not go with --spans_field, which tags one text", *other_fields)
        is_ambiguous = self.spans_field and self.label_field
        self.reject_unless(not is_ambiguous, "could be meant for the labels or the spans", "classes")
        self.check_not_template(TEXT_FLAG, "spans_field")

    def create_builders(self, context: FieldContext) -> list[FieldBuilder]:
        column = ColumnSpec("spans_field", self.spans_field, optional=True, as_json=True)  # Prodigy omits empty lists.
        return [SpansBuilder(self, column, context)] if self.spans_field else []

    @staticmethod
    def describe_dataset(dataset: StoredDataset) -> dict[str, str]:
        if not (count := dataset.manifest.sum_counter("spans")):
            return {}
        widened_count = dataset.manifest.sum_counter("widened_spans")
        return {"spans": f"{count:,}, of which {widened_count:,} widened to whole tokens"}

    @staticmethod
    def collect_notes(dataset: StoredDataset) -> Iterator[str]:
        if count := dataset.manifest.sum_counter("lost_spans"):
            yield (
                f"{format_count(count, 'span')} got no tag, having no token or sharing it with an earlier span. A "
                "finer tokenizer, such as --tokenizer=script or a --pretrained one, separates more of them."
            )

    @staticmethod
    def check_records(columns: EncodedColumns) -> RecordChecks:
        if TAGS in columns and WORD_LENGTHS not in columns:
            yield "it has not one tag for each token", columns[TAGS].lengths != columns[TOKENS].lengths


class SpansBuilder(TagsBuilder):
    options: SpansField
    auxiliary_fields = (ANNOTATIONS,)

    @property
    def listed_classes(self) -> list[str]:
        """--classes may list the tags, or only the labels of the spans."""
        names = list(self.options.classes)
        return names if not names or OUTSIDE_TAG in names else _list_tags(names)

    def prepare_cells(self, cells: DocumentColumns) -> DocumentColumns:
        return {self.flag: join_list_cells(cells[self.flag])}

    def _read_spans(self, cells: DocumentColumns) -> ParsedSpans:
        """Returns each document's spans in order and without repeats, and the problems of invalid documents."""
        texts, unit = get_source_texts(cells, TEXT_FLAG), self.options.offset_unit
        rows, problems = read_spans(join_list_cells(cells[self.flag]), texts, parse_entities, unit, self.option_text)
        return [sorted({x._replace(label=normalize_nfc(x.label)) for x in spans}) for spans in rows], problems

    def collect_statistics(self, cells: DocumentColumns) -> FieldStatistics:
        spans = self._read_spans(cells)[0] if self._is_sampled else []
        tags = _list_tags(list({span.label for row in spans for span in row}))
        present_count = int(np.count_nonzero(join_list_cells(cells[self.flag]).sizes))
        return FieldStatistics(present_count, class_names=self.collect_class_names(Strings.from_texts(tags)))

    def resolve(self, statistics: FieldStatistics, train_statistics: FieldStatistics) -> FieldBuilder:
        if not train_statistics.present_count:
            raise Error(
                f"No row of --text has the field of {self.option_text}. `tfpipe inspect FILE` lists the fields."
            )
        return super().resolve(statistics, train_statistics)

    def find_invalid_rows(self, cells: DocumentColumns) -> dict[int, str]:
        rows, problems = self._read_spans(cells)
        problems = dict(problems)
        for index, spans in enumerate(rows):
            if overlaps := [pair for pair in pairwise(spans) if pair[0].end > pair[1].start]:
                first, second = (f"{quote_text(str(x.text))} ({x.label}, at {x.start:,})" for x in overlaps[0])
                problems[index] = f"the spans {first} and {second} overlap ({self.option_text})."
        tags = Strings.from_texts(f"B-{span.label}" for spans in rows for span in spans)
        row_splits = compute_offsets(np.array(list(map(len, rows)), np.int64))
        return self.find_unknown_classes(TokenSpans(tags, row_splits)) | problems

    def get_comparison_cells(self, cells: DocumentColumns) -> list[Cells]:
        return [_serialize_spans(self._read_spans(cells)[0])]

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        """Gives each span the tokens that it overlaps, apart from any that the span before it has taken."""
        rows, offsets, table = self._read_spans(cells)[0], context.offsets, context.get_word_table(self.field)
        assert offsets is not None
        documents, char_starts, char_ends = flatten_spans(rows)
        starts, stops = offsets.find_tokens(documents, char_starts, char_ends)
        token_splits = offsets.token_splits
        taken_stops = np.maximum.accumulate(np.append(0, token_splits[documents] + stops))[:-1]
        starts = np.maximum(starts, taken_stops - token_splits[documents])
        has_tokens = starts < stops
        labels = [span.label for spans in rows for span in spans]
        first_tags, inner_tags = (table.add(Strings.from_texts(f"{p}-{x}" for x in labels))[has_tokens] for p in "BI")
        context.counters["spans"] = np.bincount(documents, minlength=len(rows))
        context.counters["lost_spans"] = np.bincount(documents[~has_tokens], minlength=len(rows))

        documents, starts, stops = documents[has_tokens], starts[has_tokens], stops[has_tokens]
        covered_starts, covered_ends = offsets.find_chars(documents, starts, stops)
        is_widened = (covered_starts < char_starts[has_tokens]) | (covered_ends > char_ends[has_tokens])
        context.counters["widened_spans"] = np.bincount(documents[is_widened], minlength=len(rows))
        tags = np.full(token_splits[-1], table.add(Strings.from_text(OUTSIDE_TAG))[0], np.int32)
        tags[make_ranges(token_splits[documents] + starts, stops - starts).values] = np.repeat(
            inner_tags, stops - starts
        )
        tags[token_splits[documents] + starts] = first_tags
        return {self.field: Ragged(tags, token_splits), ANNOTATIONS: _serialize_spans(rows).to_byte_rows()}

    def build_vocabulary(
        self, counts: CorpusCounts, reused: CountedVocabulary | None, find_row: RowFinder
    ) -> Vocabulary:
        """Returns O and both tags of each label, even if no span of train has a second token."""
        train_tags = set(counts.words[counts.train_counts > 0])
        tags = _list_tags(sorted({tag[2:] for tag in train_tags - {OUTSIDE_TAG}}))
        ones = np.ones(len(tags), np.int64)
        completed = CorpusCounts.concatenate(
            [CorpusCounts(Strings.from_texts(tags), ones, ones), counts.exclude_words(tags)]
        )
        return super().build_vocabulary(completed, reused, find_row)


def _list_tags(labels: list[str]) -> list[str]:
    return [OUTSIDE_TAG, *(f"{prefix}-{label}" for label in labels for prefix in "BI")]


def _serialize_spans(rows: list[list[CharSpan]]) -> Strings:
    return Strings.from_texts(json.dumps([span[:3] for span in spans], separators=(",", ":")) for spans in rows)
