"""`target="keywords"`: multi-label classification."""

from dataclasses import dataclass
from typing import Any

from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import KEYWORDS
from tfpipe.targets.base import DocumentChunk, RowLayout, Target
from tfpipe.targets.rows import to_multi_hot


@dataclass(frozen=True)
class Keywords(Target):
    """The target for multi-label classification (`"keywords"`).

    The target is a multi-hot float32 tensor of shape `[batch_size, len(data.keywords)]`, with one weight for each
    document. The dataset must be built with `--keywords` or `--keywords_field`.
    """

    name = "keywords"
    labels_documents = True
    label_fields = (KEYWORDS,)
    label_flags = "--keywords or --keywords_field"

    @classmethod
    def is_required_by(cls, dataset: StoredDataset) -> bool:
        return dataset.manifest.is_multi_label

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        size = dataset.manifest.vocabularies["keywords"].size
        return {"target": to_multi_hot(chunk[KEYWORDS], size), "weights": chunk.weights}
