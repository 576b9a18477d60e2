"""Splits long documents into overlapping windows, in a build and for `predict`. It needs no TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged, compute_offsets, make_ranges
from tfpipe.storage.schema import (
    ANNOTATIONS,
    ANSWER_SPAN,
    PAIR,
    SOURCE_TEXT,
    TAGS,
    TOKENS,
    WINDOW,
    WINDOW_BOUNDS,
    WINDOW_WEIGHT,
    WORD_LENGTHS,
    SchemaField,
)
from tfpipe.targets.special_tokens import SpecialTokenTemplate

Columns = Mapping[SchemaField, Ragged]


@dataclass(frozen=True)
class WindowSplitter:
    """Makes the windows of transformers' `return_overflowing_tokens`. Of a pair, it splits only the second text.

    With room for 3 tokens and overlap=1, [1, 2, 3, 4, 5, 6] gives [1, 2, 3], [3, 4, 5] and [5, 6].
    """

    window: int  # The maximum length of a row, with its special tokens and any first text.
    overlap: int
    template: SpecialTokenTemplate

    def compute_capacities(self, columns: Columns) -> IntArray:
        """Returns how many tokens of each document's split text fit in a window."""
        capacity = self.window - len(self.template.prefix) - len(self.template.suffix)
        if PAIR in columns:
            return capacity - len(self.template.separator) - columns[TOKENS].lengths
        return np.full(len(columns[TOKENS]), capacity)

    def find_problems(self, columns: Columns) -> dict[int, str]:
        """Returns a message for each document that needs several windows, which would not advance."""
        capacities, lengths = self.compute_capacities(columns), columns[_get_split_field(columns)].lengths
        indices = np.flatnonzero((lengths > capacities) & (capacities <= self.overlap)).tolist()
        other_tokens = "the first text and the special tokens leave" if PAIR in columns else "the special tokens leave"
        return {
            i: f"{other_tokens} {max(capacities[i], 0):,} of --window={self.window} for a text of {lengths[i]:,} "
            f"tokens, which must be more than --overlap={self.overlap}."
            for i in indices
        }

    def split(self, columns: Columns) -> tuple[IntArray, dict[SchemaField, Ragged]]:
        """Returns each window's document index, and the columns in which windows differ from their documents."""
        field = _get_split_field(columns)
        text, capacities = columns[field], self.compute_capacities(columns)
        strides = np.maximum(capacities - self.overlap, 1)
        counts = 1 + np.maximum(0, -((capacities - text.lengths) // strides))
        documents = np.repeat(np.arange(len(text)), counts)
        numbers = make_ranges(np.zeros_like(counts), counts).values
        starts = numbers * strides[documents]  # In the document's tokens.
        stops = np.minimum(starts + capacities[documents], text.lengths[documents])
        # Up to the middle of its overlap with the next one, a window has more context around a token.
        owned_stops = np.where(numbers == counts[documents] - 1, stops, stops - self.overlap // 2)
        owned_starts = np.where(numbers == 0, 0, np.roll(owned_stops, 1))

        first_tokens = text.row_splits[documents]
        tokens = make_ranges(first_tokens + starts, stops - starts)
        windows = {field: Ragged(text.values[tokens.values], tokens.row_splits)}
        words, owned_words = tokens, np.stack([owned_starts, owned_stops]) - starts
        if WORD_LENGTHS in columns:
            bounds = first_tokens + np.stack([starts, stops, owned_starts, owned_stops])
            words, owned_words, windows[WORD_LENGTHS] = _split_words(columns[WORD_LENGTHS], bounds)
        if TAGS in columns:
            windows[TAGS] = Ragged(columns[TAGS].values[words.values], words.row_splits)
        if ANSWER_SPAN in columns:
            windows[ANSWER_SPAN] = _shift_answers(columns[ANSWER_SPAN].take(documents), starts, stops)
        for text_field in {SOURCE_TEXT, ANNOTATIONS} & columns.keys():  # Only the first window holds these.
            lengths = columns[text_field].lengths[documents] * (numbers == 0)
            windows[text_field] = Ragged(columns[text_field].values, compute_offsets(lengths))
        row_splits = np.arange(len(documents) + 1)
        windows[WINDOW] = Ragged(numbers, row_splits)
        windows[WINDOW_WEIGHT] = Ragged((1 / counts[documents]).astype(np.float32), row_splits)
        windows[WINDOW_BOUNDS] = Ragged(np.vstack([starts, owned_words]).T.reshape(-1), 3 * row_splits)
        return documents, windows


def _get_split_field(columns: Columns) -> SchemaField:
    return PAIR if PAIR in columns else TOKENS


def _split_words(word_lengths: Ragged, bounds: IntArray) -> tuple[Ragged, IntArray, Ragged]:
    """Returns each window's word indices, the range of those that it owns, and their lengths within it.

    `bounds` has four rows of indices into all tokens: the start and stop of each window, and of the part that it owns.
    A window owns the words whose first token is in that part.
    """
    offsets = compute_offsets(word_lengths.values.astype(np.int64))
    first_words = offsets.searchsorted(bounds[0], "right") - 1
    words = make_ranges(first_words, offsets.searchsorted(bounds[1]) - first_words)
    starts, stops = np.repeat(bounds[:2], words.lengths, axis=1)
    lengths = np.minimum(offsets[words.values + 1], stops) - np.maximum(offsets[words.values], starts)
    return words, offsets.searchsorted(bounds[2:]) - first_words, Ragged(lengths, words.row_splits)


def _shift_answers(answers: Ragged, starts: IntArray, stops: IntArray) -> Ragged:
    """Returns each answer's first and last token within its window, or nothing unless the window holds both."""
    indices = np.flatnonzero(answers.lengths)
    spans = answers.values.reshape(-1, 2)
    is_inside = (spans[:, 0] >= starts[indices]) & (spans[:, 1] < stops[indices])
    lengths = 2 * np.bincount(indices[is_inside], minlength=len(answers))
    return Ragged((spans - starts[indices, None])[is_inside].reshape(-1), compute_offsets(lengths))
