"""Decodes scores for tokens to entities and answers, across a document's windows."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpipe.core.kernels import Array, IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.storage.schema import ANNOTATIONS, PAIR, SOURCE_TEXT, TAGS, TOKENS, WINDOW_BOUNDS, WORD_LENGTHS
from tfpipe.targets.base import locate_pair
from tfpipe.targets.entities import TagScheme
from tfpipe.text.char_offsets import TokenOffsets
from tfpipe.training.decoders import EncodedRecords, PredictionDecoder

_ENTITY = pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string(), "text": pa.string()})


class _Answer(NamedTuple):
    """The best answer in one window, and the alternative of none. Token indices are those of the whole context."""

    logit: float
    start: int
    stop: int
    probability: float
    null_logit: float
    null_probability: float


class _TokenDecoder(PredictionDecoder):
    def _align_source_texts(self, records: EncodedRecords) -> tuple[list[str], TokenOffsets]:
        """Returns the text that each document's offsets refer to, and tokenizes it again for those of its tokens."""
        texts = records.get_strings(SOURCE_TEXT)
        return texts.tolist(), TokenOffsets.from_texts(self._dataset.encoder, texts, self._dataset.vocab.find)


class TagsDecoder(_TokenDecoder):
    """A word has the tag of its first token, in the window that owns it. With --spans_field, each token is a word."""

    vocabulary_name = "tags"

    def get_shapes(self, sequence_length: int) -> list[tuple[int, ...]]:
        return [(sequence_length, len(self._names))]

    def reduce_scores(self, scores: Array, records: EncodedRecords) -> list[Array]:
        """Returns the tag ids of the words that each record owns. Truncated words get -1."""
        template, results = self._layout.template, []
        for index, token_scores in enumerate(scores):
            positions = len(template.prefix) + _get_word_starts(records, index)[_get_owned_words(records, index)]
            word_scores = token_scores[positions[positions < len(token_scores) - len(template.suffix)]]
            self._check_finite(~np.isnan(word_scores).any(keepdims=True)[0], records.rows[index:])
            results.append(
                np.pad(word_scores.argmax(axis=1), (0, len(positions) - len(word_scores)), constant_values=-1)
            )
        return results

    def decode_results(self, results: list[Array], records: EncodedRecords) -> dict[str, Any]:
        return {"prediction": self._to_entities(results, records)}

    def decode_expected(self, records: EncodedRecords) -> Any:
        if ANNOTATIONS.name not in records.fields:
            tags = records.fields[TAGS.name]
            return self._to_entities([ids[_get_owned_words(records, i)] for i, ids in enumerate(tags)], records)
        documents = zip(records.get_strings(SOURCE_TEXT), records.get_strings(ANNOTATIONS), strict=True)
        entities = [[(a, b, label, text[a:b]) for a, b, label in json.loads(spans)] for text, spans in documents]
        return pa.array(entities, pa.list_(_ENTITY))

    def _to_entities(self, tag_ids: list[Array], records: EncodedRecords) -> Any:
        """Returns the entities of each document, given the tag ids of each record."""
        scheme, entities = TagScheme(self._dataset.get_vocabulary("tags")), []
        texts, offsets = self._align_source_texts(records) if SOURCE_TEXT.name in records.fields else ([], None)
        for document, (first, stop) in enumerate(pairwise(records.document_splits.tolist())):
            starts, ends, types = scheme.find_entities(np.concatenate(tag_ids[first:stop]))
            if offsets:
                starts, ends = offsets.find_chars(np.full(len(starts), document), starts, ends)
                entity_texts = [texts[document][start:end] for start, end in zip(starts, ends, strict=True)]
            else:
                entity_texts = list(self._join_words(records, range(first, stop), starts, ends))
            labels = [scheme.labels[entity_type] for entity_type in types]
            entities.append(list(zip(starts.tolist(), ends.tolist(), labels, entity_texts, strict=True)))
        return pa.array(entities, pa.list_(_ENTITY))

    def _join_words(self, records: EncodedRecords, windows: range, starts: IntArray, ends: IntArray) -> Iterator[str]:
        """Yields the text of each range of one document's words. A split has only ids, so its words are decoded."""
        if records.words:
            first_word = records.words.row_splits[records.rows[windows[0]]]
            for start, end in zip(starts, ends, strict=True):
                yield " ".join(records.words.tokens[first_word + start : first_word + end])
            return
        ids, word_starts = list[int](), list[int]()
        for index in windows:
            token_start = _get_token_start(records, index)
            ids[token_start:] = records.fields[TOKENS.name][index].tolist()
            word_starts += (token_start + _get_word_starts(records, index)[_get_owned_words(records, index)]).tolist()
        word_starts.append(len(ids))
        for start, end in zip(starts, ends, strict=True):
            words = (ids[a:b] for a, b in pairwise(word_starts[start : end + 1]))
            yield " ".join(self._dataset.encoder.decode(word, self._dataset.vocab).strip() for word in words)


class AnswerDecoder(_TokenDecoder):
    """Chooses the start and end in the context with the highest sum of logits, in any window."""

    def get_shapes(self, sequence_length: int) -> list[tuple[int, ...]]:
        return [(2, sequence_length)]

    def reduce_scores(self, scores: Array, records: EncodedRecords) -> list[_Answer]:
        question_lengths, context_lengths = (
            records.fields[field.name].lengths.astype(np.int32) for field in (TOKENS, PAIR)
        )
        starts, lengths = map(np.asarray, locate_pair(question_lengths, context_lengths, self._layout))
        with np.errstate(divide="ignore", invalid="ignore"):
            logits = scores if self._from_logits else np.log(scores)
        answers = []
        for index, (row, start, length) in enumerate(zip(logits, starts, lengths, strict=True)):
            candidates = np.hstack([row[:, :1], row[:, start : start + length]]).astype(np.float64)
            self._check_finite(np.isfinite(candidates.max(axis=1)).all(keepdims=True), records.rows[index:])
            answers.append(self._choose_answer(candidates, _get_token_start(records, index)))
        return answers

    def _choose_answer(self, logits: Array, token_start: int) -> _Answer:
        """`logits` has a row for the start and one for the end. Column 0 is for no answer, and the rest the context."""
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        null_answer = logits[:, 0].sum(), probabilities[:, 0].prod()
        if not (max_tokens := min(self._max_answer_tokens, logits.shape[1] - 1)):
            return _Answer(-np.inf, 0, 0, 0.0, *null_answer)
        end_logits = np.pad(logits[1, 1:], (0, max_tokens - 1), constant_values=-np.inf)
        sums = logits[0, 1:, None] + np.lib.stride_tricks.sliding_window_view(end_logits, max_tokens)
        first, extent = divmod(int(sums.argmax()), max_tokens)
        probability = probabilities[0, 1 + first] * probabilities[1, 1 + first + extent]
        start = token_start + first
        return _Answer(sums[first, extent], start, start + extent + 1, probability, *null_answer)

    def decode_results(self, results: list[_Answer], records: EncodedRecords) -> dict[str, Any]:
        texts, offsets = self._align_source_texts(records)
        columns: dict[str, list[Any]] = {"prediction": [], "start": [], "end": [], "score": []}
        for document, (first, stop) in enumerate(pairwise(records.document_splits.tolist())):
            best = max(results[first:stop], key=lambda answer: answer.logit)
            null = min(results[first:stop], key=lambda answer: answer.null_logit)
            start, end, score = 0, 0, null.null_probability
            if best.stop and not (self._dataset.manifest.has_unanswerable and null.null_logit > best.logit):
                bounds = offsets.find_chars(*np.array([[document], [best.start], [best.stop]]))
                start, end, score = int(bounds[0][0]), int(bounds[1][0]), best.probability
            for column, value in zip(columns.values(), (texts[document][start:end], start, end, score), strict=True):
                column.append(value)
        types = pa.string(), pa.int64(), pa.int64(), pa.float32()
        return {name: pa.array(column, x) for (name, column), x in zip(columns.items(), types, strict=True)}

    def decode_expected(self, records: EncodedRecords) -> Any:
        return pa.array(list(map(json.loads, records.get_strings(ANNOTATIONS))), pa.list_(pa.string()))


def _get_word_starts(records: EncodedRecords, index: int) -> IntArray:
    """Returns the position in one record's tokens at which each of its words starts."""
    if WORD_LENGTHS.name in records.fields:
        return compute_offsets(records.fields[WORD_LENGTHS.name][index])[:-1]
    return np.arange(len(records.fields[TOKENS.name][index]))


def _get_owned_words(records: EncodedRecords, index: int) -> slice:
    return (
        slice(*records.fields[WINDOW_BOUNDS.name][index][1:]) if WINDOW_BOUNDS.name in records.fields else slice(None)
    )


def _get_token_start(records: EncodedRecords, index: int) -> int:
    """Returns the index of a window's first token among those of its document."""
    return int(records.fields[WINDOW_BOUNDS.name][index][0]) if WINDOW_BOUNDS.name in records.fields else 0
