"""Sentence parsing for the CoNLL formats: one word per line, and a blank line after each sentence."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from tfpipe import io
from tfpipe.core.strings import TokenSpans
from tfpipe.io.lines import LineError
from tfpipe.readers.documents import FormatBatch, ReadRequest
from tfpipe.readers.field_paths import select_fixed_fields
from tfpipe.readers.records import lists_to_spans
from tfpipe.readers.source import InputSource

MAX_SENTENCE_WORDS = 1_000_000
Sentence = list[list[str]]  # The cells of each word.


def read_sentences(source: InputSource, parse_line: Callable[[str, int], list[str] | None]) -> Iterator[list[Sentence]]:
    """Yields lists of sentences. `parse_line(line, line_number)` returns a word's cells, or None to skip the line."""
    sentence: Sentence = []
    with source.open_lines() as blocks:
        for block in blocks:
            sentences = []
            for line_number, line in enumerate(block.lines, block.first_line):
                if line.strip(" \t"):
                    if cells := parse_line(line, line_number):
                        sentence.append(cells)
                elif sentence:
                    sentences.append(sentence)
                    sentence = []
            if len(sentence) > MAX_SENTENCE_WORDS:
                problem = (
                    f"a sentence has over {MAX_SENTENCE_WORDS:,} words, which is the limit. A blank line ends one."
                )
                raise LineError(source.path, block.first_line + len(block.lines) - 1, problem)
            if sentences:
                yield sentences
    if sentence:
        yield [sentence]


def sentences_to_batch(
    sentences: list[Sentence], column_indices: Mapping[str, int], request: ReadRequest, path: str
) -> FormatBatch:
    """Converts `sentences` to a batch. `column_indices` maps each field to its index among a word's cells."""

    def extract_column(index: int) -> TokenSpans:
        return lists_to_spans([cells[index] for cells in sentence] for sentence in sentences)

    fields = {name: partial(extract_column, index) for name, index in column_indices.items()}
    return FormatBatch(select_fixed_fields(request, fields, len(sentences), io.redact_path(path)))
