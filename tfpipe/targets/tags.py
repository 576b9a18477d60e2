"""`target="tags"`: token classification."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from tfpipe.core.errors import check_choice
from tfpipe.core.kernels import IdArray
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import TAGS, TOKENS, WINDOW_BOUNDS, WORD_LENGTHS, SchemaField
from tfpipe.targets.base import DocumentChunk, RowLayout, Target, make_encoder_sequence
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import TokenSequence


@dataclass(frozen=True)
class Tags(Target):
    """The target for token classification, such as named entity recognition (`"tags"`).

    The words [7, 8] give the input [START, 7, 8, END], the target [0, tag, tag, 0] and the weights [0, 1, 1, 0]. The
    dataset must be built with `--tags_field`, with `--spans_field` or from a CoNLL format. With `--spans_field`, each
    token counts as a word. With `--window`, each word has weight in only the window with the most context around it.

    Args:
        pieces: With "first", only the first subword of each word has a tag and a nonzero weight. With "all", every
            subword does. Then B-X continues as I-X, and in BIOES or BILOU the closing tag moves to the last subword, if
            the dataset has those tags.

    Raises:
        Error: `pieces` is neither "first" nor "all".
    """

    pieces: Literal["first", "all"] = "first"

    name = "tags"
    label_fields = (TAGS,)
    label_flags = "--tags_field, --spans_field or a CoNLL format"
    output_vocabulary = "tags"
    pair_modes = ()

    def __post_init__(self) -> None:
        check_choice("pieces", self.pieces, ("first", "all"))

    @classmethod
    def is_required_by(cls, dataset: StoredDataset) -> bool:
        return "tags" in dataset.manifest.vocabularies

    def get_label_fields(self, layout: RowLayout) -> tuple[SchemaField, ...]:
        word_fields = () if layout.has_char_offsets else (WORD_LENGTHS,)
        return *self.label_fields, *word_fields, *((WINDOW_BOUNDS,) if layout.has_windows else ())

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        text, word_tags = chunk[TOKENS], chunk[TAGS].values
        word_lengths = tf.ones_like(word_tags) if layout.has_char_offsets else chunk[WORD_LENGTHS].values
        word_starts, shape = tf.cumsum(word_lengths, exclusive=True), tf.shape(text.values)
        is_first = tf.math.unsorted_segment_sum(tf.ones_like(word_starts), word_starts, shape[0])
        word_indices = tf.cumsum(is_first) - 1
        tags = tf.gather(word_tags, word_indices)
        if self.pieces == "first":
            tags, weights = tags * is_first, tf.cast(is_first, tf.float32)
        else:
            is_last = tf.concat([is_first[1:], [1]], 0)[: shape[0]]
            table = _make_piece_tags(list(dataset.get_vocabulary("tags")))
            tags, weights = tf.gather_nd(table, tf.stack([tags, is_first, is_last], 1)), tf.ones(shape)
        if layout.has_windows:
            weights *= tf.gather(_find_owned_words(chunk), word_indices)
        ids = make_encoder_sequence(text, layout)
        zero_enclosed = TokenSequence(text, (0,) * len(ids.prefix), (0,) * len(ids.suffix), max_tokens=ids.max_tokens)
        return {
            "target": replace(zero_enclosed, tokens=text.with_values(tags)),
            "weights": replace(zero_enclosed, tokens=text.with_values(weights)),
        }


def _find_owned_words(chunk: DocumentChunk) -> Any:
    """Returns 1.0 for each word that has weight in its window, and 0.0 for the others."""
    tags = chunk[TAGS]
    rows = tags.value_rowids()
    positions = tf.range(tf.size(rows)) - tf.gather(tags.row_splits, rows)
    bounds = tf.gather(chunk[WINDOW_BOUNDS].to_tensor(shape=[None, 3]), rows)
    return tf.cast((bounds[:, 1] <= positions) & (positions < bounds[:, 2]), tf.float32)


def _make_piece_tags(names: list[str]) -> IdArray:
    """Returns the tag of a piece by [its word's tag, whether it is the first piece, whether it is the last].

    A piece keeps its word's tag if the dataset lacks the derived tag.
    """
    ids = {name: tag_id for tag_id, name in enumerate(names)}
    closing_prefix = "L" if any(name.startswith(("U-", "L-")) for name in names) else "E"
    table = np.empty((len(names), 2, 2), np.int32)
    for (tag_id, name), is_first, is_last in product(enumerate(names), (0, 1), (0, 1)):
        prefix = name[:2]
        opens, closes = is_first and prefix in ("B-", "S-", "U-"), is_last and prefix in ("E-", "L-", "S-", "U-")
        if prefix in ("B-", "E-", "L-", "S-", "U-") and not (opens and closes):
            name = f"{'B' if opens else closing_prefix if closes else 'I'}-{name[2:]}"
        table[tag_id, is_first, is_last] = ids.get(name, tag_id)
    return table
