"""Opens the datasets that are passed to `input_fn`, and checks that their ids are compatible."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from tfpipe.core.errors import Error
from tfpipe.storage import file_names
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import EXTENSIBLE_VOCABULARIES, TEXT_VOCABULARY
from tfpipe.targets.planning import sort_largest_first
from tfpipe.targets.special_tokens import SpecialTokenTemplate
from tfpipe.text.words.vocabulary import Vocabulary


def open_datasets(data_dir: Any) -> tuple[list[StoredDataset], list[float] | None]:
    """Returns the datasets and their normalized weights, which are None unless `data_dir` is a dict of several."""
    if not isinstance(data_dir, list | tuple | Mapping):
        return [StoredDataset.open(data_dir)], None
    if not data_dir:
        raise Error("data_dir is empty. Pass a list of datasets, or a dict from each dataset to its weight.")
    datasets = [StoredDataset.open(source) for source in data_dir]
    largest, *others = sort_largest_first(datasets)
    for other in others:
        if difference := _find_incompatibility(largest, other):
            # The dataset with more classes may extend the other's, so it is the one to reuse.
            first, second = sorted([largest, other], key=datasets.index)
            rebuilt, kept = sorted([second, first], key=_count_classes)
            hint = " To append its new words, add --extend_vocab." if difference == "vocabulary" else ""
            raise Error(
                f"{second.name} and {first.name} differ in their {difference}, so they cannot be mixed. "
                f"Build {rebuilt.name} with --reuse={kept.name}.{hint}"
            )
    if not isinstance(data_dir, Mapping):
        return datasets, None
    for dataset, weight in zip(datasets, data_dir.values(), strict=True):
        if isinstance(weight, bool) or not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
            raise Error(f"The weight of {dataset.name} must be a finite number above 0; got {weight!r}.")
    weights = [float(weight) / float(max(data_dir.values())) for weight in data_dir.values()]
    return datasets, [weight / sum(weights) for weight in weights] if len(datasets) > 1 else None


def _count_classes(dataset: StoredDataset) -> int:
    return sum(metadata.size for name, metadata in dataset.manifest.vocabularies.items() if name in ("labels", "tags"))


def _find_incompatibility(first: StoredDataset, other: StoredDataset) -> str | None:
    """Returns the name of the first component in which the datasets differ, or None if they can be mixed.

    The words and keywords of `first` may extend those of `other`.
    """

    def has_different_file(name: str) -> bool:
        return first.manifest.files.get(name) != other.manifest.files.get(name)

    # Two releases may serialize the same tokenizer differently.
    if has_different_file(file_names.ENCODER) and first.encoder.to_config() != other.encoder.to_config():
        return "tokenizer"
    for name in first.manifest.vocabularies:
        if name in other.manifest.vocabularies and has_different_file(file_names.get_vocabulary_name(name)):
            if name in EXTENSIBLE_VOCABULARIES and _is_prefix(other.get_vocabulary(name), first.get_vocabulary(name)):
                continue
            return "vocabulary" if name == TEXT_VOCABULARY else f"vocabulary of {name}"
    if SpecialTokenTemplate.from_dataset(first) != SpecialTokenTemplate.from_dataset(other):
        return "model's special tokens"
    return None


def _is_prefix(vocab: Vocabulary, extended: Vocabulary) -> bool:
    return vocab.special_token_ids == extended.special_token_ids and extended[: len(vocab)] == vocab[:]
