"""`target="label"`: single-label classification."""

import math
import numbers
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from tfpipe.core.errors import Error, check_choice, suggest_name
from tfpipe.core.kernels import FloatArray
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import LABEL
from tfpipe.targets.base import DocumentChunk, RowLayout, Target
from tfpipe.targets.lazy_tensorflow import tf


@dataclass(frozen=True)
class Label(Target):
    """The target for single-label classification (`"label"`).

    The target is an int32 tensor of shape `[batch_size]`, with one weight for each document. The dataset must be built
    with `--label_field`.

    Args:
        one_hot: If True, the target is float32 with shape `[batch_size, len(data.labels)]`.
        class_weight: Each document's weight is multiplied by that of its class. A dict maps class names or ids to
            weights, and omitted classes have weight 1. "balanced" gives every class of the train split the same total
            weight, with a mean of 1 per document.

    Raises:
        Error: `one_hot` is not a bool; `class_weight` is not None, "balanced" or a dict; or a weight is not a finite
            number of at least 0. `input_fn` also raises it for a key that is not a class, or two keys for one class.
    """

    one_hot: bool = False
    class_weight: Literal["balanced"] | Mapping[str, float] | Mapping[int, float] | Mapping[str | int, float] | None = (
        None
    )

    name = "label"
    labels_documents = True
    label_fields = (LABEL,)
    label_flags = "--label_field"
    output_vocabulary = "labels"

    def __post_init__(self) -> None:
        check_choice("one_hot", self.one_hot, (True, False))
        class_weight = self.class_weight
        if isinstance(class_weight, Mapping):
            for key, weight in class_weight.items():
                if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
                    raise Error(f"The class_weight of {key!r} must be a finite number of at least 0; got {weight!r}.")
        elif not (class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced")):
            raise Error(
                f'class_weight must be "balanced" or a dict from class names or ids to weights; got {class_weight!r}.'
            )

    @classmethod
    def is_required_by(cls, dataset: StoredDataset) -> bool:
        return "labels" in dataset.manifest.vocabularies

    def resolve_options(self, datasets: Sequence[StoredDataset]) -> Self:
        if self.class_weight is None or any(LABEL not in dataset.schema for dataset in datasets):
            return self
        if isinstance(self.class_weight, Mapping):
            weights = _resolve_class_weights(self.class_weight, datasets[0])
        else:
            weights = _compute_balanced_weights(datasets)
        return self._replace_options(class_weight=dict(enumerate(weights.tolist())))

    def make_labels(self, chunk: DocumentChunk, layout: RowLayout, dataset: StoredDataset) -> dict[str, Any]:
        labels, weights = chunk[LABEL], chunk.weights
        if isinstance(self.class_weight, Mapping):  # `resolve_options` has given each id its weight, in order.
            weights *= tf.gather(np.array(list(self.class_weight.values()), np.float32), labels)
        target = tf.one_hot(labels, len(dataset.get_vocabulary("labels"))) if self.one_hot else labels
        return {"target": target, "weights": weights}


def _compute_balanced_weights(datasets: Sequence[StoredDataset]) -> FloatArray:
    """Returns class weights that give each class the same total, with a mean of 1 per document."""
    counts = np.sum([dataset.compute_local_counts("labels") for dataset in datasets], axis=0)
    return np.where(counts > 0, counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1), 1.0)


def _resolve_class_weights(class_weight: Mapping[Any, float], dataset: StoredDataset) -> FloatArray:
    """Returns the weight of each class id, from a mapping whose keys are class names or ids."""
    class_names = list(dataset.get_vocabulary("labels"))
    weights = np.ones(len(class_names))
    keys: dict[int, Any] = {}
    for key, weight in class_weight.items():
        label = _resolve_class_id(key, class_names)
        if label in keys:
            raise Error(f"class_weight has the class {class_names[label]!r} twice: as {keys[label]!r} and as {key!r}.")
        weights[label], keys[label] = weight, key
    return weights


def _resolve_class_id(key: Any, names: list[str]) -> int:
    if isinstance(key, str) and (name := unicodedata.normalize("NFC", key)) in names:
        return names.index(name)
    if isinstance(key, numbers.Integral) and 0 <= int(key) < len(names):
        return int(key)
    raise Error(
        f"class_weight has {key!r}, which is not a class. A str is a name in data.labels, and an int is an id from "
        f"0 to {len(names) - 1}.{suggest_name(str(key), names)}"
    )
