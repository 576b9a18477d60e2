"""`target="value"`: regression."""

from dataclasses import dataclass
from typing import Any

from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import VALUE
from tfpipe.targets.base import DocumentChunk, RowLayout, Target


@dataclass(frozen=True)
class Value(Target):
    """The target for regression (`"value"`).

    The target is a float32 tensor of shape `[batch_size]`, with one weight for each document. The dataset must be built
    with `--value_field`.
    """

    name = "value"
    labels_documents = True
    label_fields = (VALUE,)
    label_flags = "--value_field"

    @classmethod
    def is_required_by(cls, dataset: StoredDataset) -> bool:
        return VALUE in dataset.schema

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        return {"target": chunk[VALUE], "weights": chunk.weights}
