"""Infers from a sample of a CoNLL file which of its columns hold the token index, the words and the tags."""

import re
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from tfpipe.readers.formats.sentences import Sentence

_MIN_FRACTION = 0.9  # The fraction of a column's cells that must match a rule. Real files have typos.
_OUTSIDE = "O"
# IOB1, BIO, BIOES, BILOU and BMES. A tag without a type, such as B, counts only beside O.
_TYPED_TAG = re.compile(r"[BIESLUM][-_]([^\W\d].*)|([A-Z]{2,})-[BIESLU]")
_UNTYPED_TAGS = frozenset("BIESLUMO")
_NOUN_PHRASE_TYPES = frozenset(["NP", "NC", "NX"])  # Every set of chunk tags has one.
_POS_TAG = re.compile(
    r"ADJ|ADP|ADV|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB|X"  # Universal Dependencies
    r"|CC|CD|DT|EX|FW|IN|JJ[RS]?|LS|MD|NNP?S?|PDT|POS|PRP\$?|RB[RS]?|RP|TO|UH|VB[DGNPZ]?|WDT|WP\$?|WRB"  # Penn Treebank
)
_NUMBER = re.compile(r"\d+([-.:]\d+)*")
_WITHHELD_TAGS = frozenset(["_", "-1"])  # Test files have these instead of tags.
_PLACEHOLDERS = _WITHHELD_TAGS | {"-", "*", ""}


class SampleColumn:
    """The cells of one column of the sample, by sentence."""

    def __init__(self, sentences: list[list[str]]) -> None:
        self.cells = list(chain.from_iterable(sentences))
        self._adjacent_pairs = [pair for sentence in sentences for pair in pairwise(sentence)]
        self._tag_matches = [_TYPED_TAG.fullmatch(cell) for cell in self.cells]

    @property
    def is_numeric(self) -> bool:
        return _is_mostly_true([_NUMBER.fullmatch(cell) for cell in self.cells])

    @property
    def is_token_index(self) -> bool:
        """Whether it counts the words, through the file or restarting at 0 or 1."""
        if not self.is_numeric:
            return False
        steps = [(_parse_index(first), _parse_index(second)) for first, second in self._adjacent_pairs]
        if not steps:
            return set(self.cells) <= {"0", "1"}
        # After a range such as 1-2, the index steps back by one.
        increments = sum(second == first + 1 for first, second in steps)
        return increments * 2 >= len(steps) and _is_mostly_true(
            [second <= 1 or abs(second - first) == 1 for first, second in steps]
        )

    @property
    def is_sentence_id(self) -> bool:
        """Whether it is constant within each sentence, like the id of a sentence or a document."""
        return len(self._adjacent_pairs) > 1 and all(first == second for first, second in self._adjacent_pairs)

    @property
    def is_measurement(self) -> bool:
        """Whether it holds offsets or scores, rather than class numbers."""
        if not self.is_numeric:
            return False
        is_increasing = [_parse_index(first) < _parse_index(second) for first, second in self._adjacent_pairs]
        return _is_mostly_true(is_increasing) or any("." in cell for cell in self.cells)

    @property
    def is_placeholder(self) -> bool:
        return set(self.cells) <= _PLACEHOLDERS

    @property
    def has_prefixed_tags(self) -> bool:
        """Whether it has the tags of a scheme such as BIO: O, B-PER, I-PER."""
        is_tag = [match or cell in _UNTYPED_TAGS for cell, match in zip(self.cells, self._tag_matches, strict=True)]
        return _is_mostly_true(is_tag) and (_OUTSIDE in self.cells or any(self._tag_matches))

    @property
    def has_span_tags(self) -> bool:
        """Whether it has prefixed tags, or those of the IO scheme: O, PER, LOC."""
        return self.has_prefixed_tags or self.cells.count(_OUTSIDE) * 2 >= len(self.cells)

    @property
    def has_entity_tags(self) -> bool:
        """Whether it has span tags other than syntactic chunks."""
        return self.has_span_tags and not any(match and match[1] in _NOUN_PHRASE_TYPES for match in self._tag_matches)

    @property
    def has_pos_tags(self) -> bool:
        tags = [cell for cell in self.cells if any(map(str.isalnum, cell))]  # Punctuation is often its own tag.
        return len(set(tags)) > 1 and _is_mostly_true([_POS_TAG.fullmatch(tag) for tag in tags])

    def is_lemma_of(self, words: SampleColumn) -> bool:
        """Returns whether at least half of the cells equal those of `words`, ignoring case."""
        pairs = zip(self.cells, words.cells, strict=True)
        return sum(cell.casefold() == word.casefold() for cell, word in pairs) * 2 >= len(self.cells)

    def is_nested_in(self, outer: SampleColumn) -> bool:
        """Returns whether the column is an inner level of the entities in `outer`: few tags, and only within those."""
        pairs = zip(self.cells, outer.cells, strict=True)
        inner = [cell != _OUTSIDE for cell, outer_cell in pairs if (cell, outer_cell) != (_OUTSIDE, _OUTSIDE)]
        return sum(inner) * 2 <= len(inner) == len(outer.cells) - outer.cells.count(_OUTSIDE)


class ConllLayout(NamedTuple):
    """The inferred column indices. Several candidates mean that the sample is ambiguous."""

    token_index: int | None
    word_candidates: list[int]
    tag_candidates: list[int]


def _is_mostly_true(results: Sequence[object]) -> bool:
    """Returns whether `results` is not empty and at least _MIN_FRACTION of it is truthy."""
    return bool(results) and sum(map(bool, results)) >= _MIN_FRACTION * len(results)


def _parse_index(cell: str) -> int:
    """Returns the last number in `cell`, which may be `sentence-token`; -1 if it has none."""
    match = re.search(r"\d{1,18}\Z", cell)
    return int(match[0]) if match else -1


def split_columns(sample: list[Sentence]) -> list[SampleColumn]:
    return [SampleColumn([[row[index] for row in rows] for rows in sample]) for index in range(len(sample[0][0]))]


def infer_layout(columns: list[SampleColumn]) -> ConllLayout:
    """Returns the index of the token index column, and the candidate columns for the words and for the tags."""
    last_column = len(columns) - 1
    # The words are the first column after any ids and indices. A few corpora put the tags first.
    word_column, token_index = 0, None
    while word_column < last_column and token_index is None and not columns[word_column + 1].has_prefixed_tags:
        if columns[word_column].is_token_index:
            token_index = word_column
        elif not (columns[word_column].is_sentence_id and last_column - word_column > 1):
            break
        word_column += 1
    if last_column == 1 and columns[0].has_prefixed_tags and not columns[1].has_span_tags:
        return ConllLayout(None, [1], [0])
    if token_index is None and columns[word_column].is_numeric and last_column - word_column > 1:
        return ConllLayout(None, list(range(word_column, last_column)), [last_column])
    return ConllLayout(token_index, [word_column], _find_tag_candidates(columns, word_column))


def _find_tag_candidates(columns: list[SampleColumn], word_column: int) -> list[int]:
    """Returns the indices of the columns after `word_column` that may hold the tags."""
    last_column = len(columns) - 1
    indices = range(word_column + 1, len(columns))
    candidates = [
        index
        for index in indices
        if not (
            columns[index].is_placeholder
            or columns[index].is_measurement
            or columns[index].is_lemma_of(columns[word_column])
        )
    ]
    entity_columns = [index for index in candidates if columns[index].has_entity_tags]
    if (
        (word_column, last_column) == (1, 4)
        and "-" in columns[last_column].cells
        and (2 in entity_columns or columns[2].is_placeholder)
    ):
        return [2]  # Universal NER: index, word, tag, the source corpus's tag, annotator.
    if not entity_columns:
        is_last = (
            not candidates or set(columns[last_column].cells) <= _WITHHELD_TAGS or columns[last_column].has_span_tags
        )
        return list(indices[-1:]) if is_last or (word_column == 0 and last_column in candidates) else candidates
    first, *remaining = entity_columns
    if remaining and all(columns[index].is_nested_in(columns[first]) for index in remaining):
        return [first] if word_column > 0 else entity_columns  # GermEval has the outer level first.
    if word_column == 0 and last_column in entity_columns:
        return [last_column]
    return sorted({*entity_columns, last_column} if last_column in candidates else entity_columns)
