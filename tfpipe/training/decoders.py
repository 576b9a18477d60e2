"""Converts a model's scores, and the stored labels, to the columns of a table of predictions."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, BoolArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import KEYWORDS, LABEL, VALUE, SchemaField
from tfpipe.targets.base import RowLayout


class EncodedRecords(NamedTuple):
    """Records to predict, from a split or from new texts. The windows of a document are consecutive and in order."""

    rows: IntArray
    fields: dict[str, Ragged]  # By name, as they are stored.
    words: TokenSpans | None = None  # Of all new texts for a tagger, by row.

    def take(self, indices: IntArray) -> EncodedRecords:
        return EncodedRecords(
            self.rows[indices], {name: x.take(indices) for name, x in self.fields.items()}, self.words
        )

    @property
    def document_splits(self) -> IntArray:
        """The offset of each document's records."""
        return np.flatnonzero(np.diff(self.rows, prepend=-1, append=-2))[: len(self.rows) + 1]

    def get_column(self, field: SchemaField) -> Ragged:
        """Returns a field of each document's first record."""
        return self.fields[field.name].take(self.document_splits[:-1])

    def get_strings(self, field: SchemaField) -> Strings:
        column = self.get_column(field)
        return Strings.from_offsets(column.values, column.row_splits)


class PredictionDecoder:
    """Decodes the scores of one target."""

    vocabulary_name: ClassVar[str | None] = None

    def __init__(self, dataset: StoredDataset, layout: RowLayout, from_logits: bool, max_answer_tokens: int) -> None:
        self._dataset, self._layout = dataset, layout
        self._from_logits, self._max_answer_tokens = from_logits, max_answer_tokens
        names = dataset.get_vocabulary(self.vocabulary_name) if self.vocabulary_name else ()
        self._names = pa.array(list(names), pa.string())

    def get_shapes(self, sequence_length: int) -> list[tuple[int, ...]]:
        """Returns the shapes that one record's scores may have."""
        return [(len(self._names),)]

    def reduce_scores(self, scores: Array, records: EncodedRecords) -> Any:
        """Returns a sequence with a result for each record of one batch."""
        raise NotImplementedError

    def decode_results(self, results: list[Any], records: EncodedRecords) -> dict[str, Any]:
        """Merges the results of each document, and returns "prediction" and any other columns as Arrow arrays."""
        raise NotImplementedError

    def decode_expected(self, records: EncodedRecords) -> Any:
        """Returns the stored labels of each document."""
        raise NotImplementedError

    def _check_finite(self, is_finite: BoolArray, rows: IntArray) -> None:
        """Raises unless `is_finite` is true for each row, since NaN would decode to an arbitrary class."""
        if not is_finite.all():
            raise Error(f"The model's output for row {rows[is_finite.argmin()]} is NaN or infinite.")


class _DocumentDecoder(PredictionDecoder):
    """For a prediction about a whole document, which is from the mean over its windows."""

    def _average_windows(self, results: list[Array], records: EncodedRecords) -> Array:
        if not results:
            return np.empty((0, max(1, len(self._names))), np.float32)
        splits = records.document_splits
        return np.add.reduceat(np.stack(results), splits[:-1]) / np.diff(splits).astype(np.float32)[:, None]

    def _compute_probabilities(self, scores: Array, records: EncodedRecords, *, is_exclusive: bool) -> Array:
        """Applies a softmax if the classes are exclusive, and otherwise a sigmoid, unless the model has done so."""
        with np.errstate(over="ignore", invalid="ignore"):
            if not self._from_logits:
                probabilities = scores
            elif is_exclusive:
                exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
                probabilities = exponentials / exponentials.sum(axis=1, keepdims=True)
            else:
                probabilities = 1 / (1 + np.exp(-scores))
        self._check_finite(np.isfinite(probabilities).all(axis=1), records.rows)
        if probabilities.min() < 0 or probabilities.max() > 1.001:
            raise Error(f"from_logits=False needs probabilities; got scores from {scores.min():g} to {scores.max():g}.")
        return probabilities


class LabelDecoder(_DocumentDecoder):
    vocabulary_name = "labels"

    def get_shapes(self, sequence_length: int) -> list[tuple[int, ...]]:
        return [(2,), (1,), ()] if len(self._names) == 2 else [(len(self._names),)]

    def reduce_scores(self, scores: Array, records: EncodedRecords) -> Array:
        if scores.shape[1:] == (len(self._names),):
            return self._compute_probabilities(scores, records, is_exclusive=True)
        positive = self._compute_probabilities(scores.reshape(-1, 1), records, is_exclusive=False)
        return np.hstack([1 - positive, positive])

    def decode_results(self, results: list[Array], records: EncodedRecords) -> dict[str, Any]:
        probabilities = self._average_windows(results, records)
        predictions = self._names.take(probabilities.argmax(axis=1))
        return {"prediction": predictions, "score": pa.array(probabilities.max(axis=1), pa.float32())}

    def decode_expected(self, records: EncodedRecords) -> Any:
        return self._names.take(records.get_column(LABEL).values)


class KeywordsDecoder(_DocumentDecoder):
    vocabulary_name = "keywords"

    def reduce_scores(self, scores: Array, records: EncodedRecords) -> Array:
        return self._compute_probabilities(scores, records, is_exclusive=False)

    def decode_results(self, results: list[Array], records: EncodedRecords) -> dict[str, Any]:
        is_present = self._average_windows(results, records) >= 0.5
        return {"prediction": self._to_lists(np.nonzero(is_present)[1], compute_offsets(is_present.sum(axis=1)))}

    def decode_expected(self, records: EncodedRecords) -> Any:
        ids = records.get_column(KEYWORDS)
        order = np.lexsort([ids.values, np.repeat(np.arange(len(ids)), ids.lengths)])  # By id, like the predictions.
        return self._to_lists(ids.values[order], ids.row_splits)

    def _to_lists(self, ids: Array, row_splits: IntArray) -> Any:
        return pa.ListArray.from_arrays(row_splits.astype(np.int32), self._names.take(ids))


class ValueDecoder(_DocumentDecoder):
    def get_shapes(self, sequence_length: int) -> list[tuple[int, ...]]:
        return [(), (1,)]

    def reduce_scores(self, scores: Array, records: EncodedRecords) -> Array:
        self._check_finite(np.isfinite(scores).reshape(-1), records.rows)
        return scores.reshape(-1, 1)

    def decode_results(self, results: list[Array], records: EncodedRecords) -> dict[str, Any]:
        return {"prediction": pa.array(self._average_windows(results, records).reshape(-1), pa.float32())}

    def decode_expected(self, records: EncodedRecords) -> Any:
        return pa.array(records.get_column(VALUE).values, pa.float32())
