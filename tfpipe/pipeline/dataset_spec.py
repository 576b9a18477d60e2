"""Records how `input_fn` or `stream_fn` created a tf.data dataset, so that a run can be identified and resumed."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tfpipe.core.errors import Error
from tfpipe.core.tensors import Dataset


@dataclass(frozen=True)
class DatasetSpec:
    """`make_dataset(start_step=k, epochs=n)` recreates the run from step k through epoch n; None is unbounded."""

    config: dict[str, Any]  # The JSON values that determine the batches, such as "batch_size" and "seed".
    start_step: int
    make_dataset: Callable[..., Dataset]


_DATASET_SPECS: weakref.WeakKeyDictionary[Dataset, DatasetSpec] = weakref.WeakKeyDictionary()


def register_dataset_spec(dataset: Dataset, spec: DatasetSpec) -> Dataset:
    _DATASET_SPECS[dataset] = spec
    return dataset


def get_dataset_spec(dataset: Dataset) -> DatasetSpec:
    if not isinstance(dataset, tf.data.Dataset) or dataset not in _DATASET_SPECS:
        raise Error(
            "Expected a dataset exactly as tfpipe.input_fn returned it, without map, take or any other "
            f"transformation; got a {type(dataset).__name__}."
        )
    return _DATASET_SPECS[dataset]
