"""`target="span"`: extractive question answering."""

from dataclasses import dataclass
from typing import Any

from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import ANSWER_SPAN, PAIR, SOURCE_TEXT, TOKENS
from tfpipe.targets.base import DocumentChunk, RowLayout, Target, locate_pair
from tfpipe.targets.lazy_tensorflow import tf


@dataclass(frozen=True)
class Span(Target):
    """The target for extractive question answering (`"span"`).

    A row holds the question and the context. The target is int32 with shape `[batch_size, 2]`: the positions of the
    answer's first and last token, or (0, 0) if the row does not hold the whole answer. The weights have the same shape,
    so a sparse cross-entropy takes scores of shape `[batch_size, 2, tokens]`. The dataset must be built with
    `--answer_field` or from SQuAD's format.
    """

    name = "span"
    label_fields = (ANSWER_SPAN,)
    label_flags = "--answer_field or --format=squad"
    pair_modes = ("joined",)

    @classmethod
    def is_required_by(cls, dataset: StoredDataset) -> bool:
        return SOURCE_TEXT in dataset.schema and PAIR in dataset.schema

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        starts, lengths = locate_pair(chunk[TOKENS].row_lengths(), chunk[PAIR].row_lengths(), layout)
        spans = chunk[ANSWER_SPAN].to_tensor(-1, shape=[None, 2])
        is_inside = (spans[:, 1] >= 0) & (spans[:, 1] < lengths)
        target = tf.where(is_inside[:, None], spans + starts[:, None], 0)
        return {"target": target, "weights": tf.stack([chunk.weights] * 2, 1)}
