"""`target="contrastive"`: training a text embedder with in-batch negatives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tfpipe.core.errors import check_integer
from tfpipe.core.tensors import Tensor
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import ITEM_LENGTHS, NEGATIVE_LENGTHS, NEGATIVES, PAIR, PAIR_LENGTHS, TOKENS, SchemaField
from tfpipe.targets.base import DocumentChunk, EnclosingIds, RowLayout, Target, make_encoder_sequence
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import (
    INPUT_GROUP,
    NEGATIVE_GROUP,
    PAIR_GROUP,
    SequenceGroup,
    UnpaddedRows,
    clip_lengths,
    gather_ranges,
    make_ranges,
    split_text_lists,
)


@dataclass(frozen=True)
class Contrastive(Target):
    """The target for training an embedder on queries, their positives and optionally negatives (`"contrastive"`).

    The features are `input_data` and `pair_input` with B rows, and `negative_input` with `B * num_negatives`. The
    target is float32 `[B, B * (1 + num_negatives)]`, over the batch's positives and then its negatives. Each row sums
    to 1 over the candidates that equal a positive of that query: the pairs (a, x), (b, y) and (c, x) give
    [[0.5, 0, 0.5], [0, 1, 0], [0.5, 0, 0.5]]. The texts of a list take turns by epoch.

    Args:
        num_negatives: The number of negatives for each query. None is 1 if the dataset has negatives, and otherwise 0.

    Raises:
        Error: `num_negatives` is negative or is not an integer.
    """

    num_negatives: int | None = None
    has_positive_lists: bool = field(default=False, init=False, repr=False)  # Set by `resolve_options`.

    name = "contrastive"
    feature_options = ("num_negatives",)
    label_flags = "--pair_field (and --negatives_field, unless num_negatives=0)"
    pair_modes = ("separate",)
    uses_epoch = True
    compares_rows = True

    def __post_init__(self) -> None:
        if self.num_negatives is not None:
            check_integer("num_negatives", self.num_negatives, 0)

    def resolve_options(self, datasets: Sequence[StoredDataset]) -> Self:
        fields = {field for dataset in datasets for field in dataset.schema}
        count = NEGATIVES in fields if self.num_negatives is None else self.num_negatives
        return self._replace_options(num_negatives=int(count), has_positive_lists=PAIR_LENGTHS in fields)

    def get_label_fields(self, layout: RowLayout) -> tuple[SchemaField, ...]:
        return (PAIR, NEGATIVES) if self.num_negatives else (PAIR,)

    def get_extra_length_fields(self) -> tuple[SchemaField, ...]:
        return (PAIR_LENGTHS,) * self.has_positive_lists + (NEGATIVE_LENGTHS,) * bool(self.num_negatives)

    def get_enclosing_ids(self, layout: RowLayout) -> EnclosingIds:
        return dict.fromkeys(self.get_text_fields(layout), super().get_enclosing_ids(layout)[TOKENS])

    def get_rows_per_document(self, group: str) -> int:
        return (self.num_negatives or 0) if group == NEGATIVE_GROUP else 1

    def compute_lengths(self, text_lengths: Mapping[str, Any], layout: RowLayout) -> dict[str, Any]:
        special_token_count = len(layout.template.prefix) + len(layout.template.suffix)
        groups = zip((INPUT_GROUP, PAIR_GROUP, NEGATIVE_GROUP), self.get_text_fields(layout), strict=False)
        return {group: text_lengths[text.name] + special_token_count for group, text in groups}

    def measure_texts(self, fields: Mapping[str, Any], layout: RowLayout) -> dict[str, Tensor]:
        """Returns the length of the longest text of each list, since any of them can be in a batch."""
        lengths = {TOKENS.name: fields[TOKENS.name].row_lengths()}
        for text in self.get_label_fields(layout):
            items, list_splits = _get_lists(fields, text)
            longest = tf.math.segment_max(items.row_lengths(), tf.ragged.row_splits_to_segment_ids(list_splits))
            lengths[text.name] = tf.where(longest > 0, longest, lengths.get(PAIR.name, 0))
        return lengths

    def make_rows(self, chunk: DocumentChunk, layout: RowLayout) -> UnpaddedRows:
        candidates = self._select_candidates(chunk)
        query = make_encoder_sequence(chunk[TOKENS], layout)
        groups = {INPUT_GROUP: SequenceGroup(query.lengths, {"input_data": query})}
        for group, indexes in candidates.selections.items():
            sequence = make_encoder_sequence(_take_rows(candidates.texts, tf.reshape(indexes, [-1])), layout, group)
            groups[group] = SequenceGroup(sequence.lengths, {f"{group}_input": sequence})
        return UnpaddedRows(groups)

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        """Returns the weights, and hashes of the texts for `transform_batch` to compare."""
        texts, selections, positives = self._select_candidates(chunk)
        # One text must have one hash as a positive and as a negative, even if their sequence lengths differ.
        limits = [make_encoder_sequence(texts, layout, group).max_tokens for group in selections]
        hashes = _hash_rows(texts, min((limit for limit in limits if limit is not None), default=None))
        query_hashes = _hash_rows(chunk[TOKENS], make_encoder_sequence(chunk[TOKENS], layout).max_tokens)
        return {
            "weights": chunk.weights,
            "query/hashes": tf.where(chunk.is_real, query_hashes, -1),
            "positives/hashes": tf.gather(hashes, positives),
            **{f"{group}/hashes": tf.gather(hashes, indexes) for group, indexes in selections.items()},
        }

    def transform_batch(
        self, tensors: Mapping[str, Any], requested_features: Collection[str], dataset: StoredDataset
    ) -> Mapping[str, Any]:
        queries, candidates = tensors["query/hashes"], tf.reshape(tensors[f"{PAIR_GROUP}/hashes"], [-1])
        if self.num_negatives:
            candidates = tf.concat([candidates, tf.reshape(tensors[f"{NEGATIVE_GROUP}/hashes"], [-1])], 0)
        matches = tf.reduce_any(tf.expand_dims(tensors["positives/hashes"], 2) == candidates, 1)
        is_same_query = tf.expand_dims(queries, 1) == queries
        is_positive = tf.sign(tf.matmul(tf.cast(is_same_query, tf.float32), tf.cast(matches, tf.float32)))
        return {**tensors, "target": is_positive / tf.reduce_sum(is_positive, 1, keepdims=True)}

    def _select_candidates(self, chunk: DocumentChunk) -> _Candidates:
        epoch = tf.zeros_like(chunk.is_real, tf.int32) if chunk.epoch is None else tf.cast(chunk.epoch, tf.int32)
        texts, list_splits = _get_lists(chunk.fields, PAIR)
        positive = _cycle_items(list_splits, epoch[:, None])
        longest_list = tf.reduce_max(list_splits[1:] - list_splits[:-1])
        positives = _cycle_items(list_splits, tf.range(tf.maximum(longest_list, 1)))
        if not self.num_negatives:
            return _Candidates(texts, {PAIR_GROUP: positive}, positives)
        negatives, list_splits = _get_lists(chunk.fields, NEGATIVES)
        negative = _cycle_items(list_splits, epoch[:, None] * self.num_negatives + tf.range(self.num_negatives))
        # A query without negatives repeats its positive, which the target then counts as one.
        is_present = tf.gather(negatives.row_lengths(), negative) > 0
        selections = {PAIR_GROUP: positive, NEGATIVE_GROUP: tf.where(is_present, negative + texts.nrows(), positive)}
        return _Candidates(tf.concat([texts, negatives], 0), selections, positives)


class _Candidates(NamedTuple):
    texts: Any  # A row for each positive and negative in a chunk.
    selections: dict[str, Tensor]  # By group, a matrix with each document's indexes into `texts` for this epoch.
    positives: Tensor  # Likewise, of all its positives. A shorter list repeats.


def _get_lists(fields: Mapping[str, Any], text: SchemaField) -> tuple[Any, Tensor]:
    return split_text_lists(fields[text.name], fields.get(ITEM_LENGTHS[text].name))


def _cycle_items(list_splits: Tensor, positions: Tensor) -> Tensor:
    """Returns the index of each list's items at `positions`, which wrap around. The result has a row for each list."""
    starts = list_splits[:-1, None]
    return starts + positions % (list_splits[1:, None] - starts)


def _take_rows(rows: Any, indexes: Tensor) -> Any:
    return gather_ranges(rows.values, [tf.gather(rows.row_starts(), indexes)], [tf.gather(rows.row_lengths(), indexes)])


def _hash_rows(rows: Any, max_tokens: int | None) -> Tensor:
    """Returns an int64 hash of the first `max_tokens` ids of each row: their dot product with fixed random factors."""
    starts, lengths = rows.row_starts(), rows.row_lengths()
    positions = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
    factors = tf.bitcast(tf.fingerprint(positions), tf.int64)
    products = tf.cast(rows.values, tf.int64) * tf.gather(factors, make_ranges(0 * lengths, lengths).values)
    totals, lengths = tf.pad(tf.cumsum(products), [[1, 0]]), clip_lengths(lengths, max_tokens)
    # The length distinguishes rows that differ only in trailing ids of 0.
    return tf.gather(totals, starts + lengths) - tf.gather(totals, starts) + tf.cast(lengths, tf.int64)
