"""The lengths of a split's texts, after the edits that a target makes."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.decoding import decode_field
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.lazy_tensorflow import tf
from tfpipe.targets.rows import to_ragged_tensor


def get_length_histogram(
    datasets: Sequence[StoredDataset], split: str, converter: FeatureConverter
) -> tuple[dict[str, IntArray], IntArray]:
    """Returns combinations of the texts' lengths, by field name, and the number of documents that have each."""
    histograms = [_get_histogram(dataset, split, converter) for dataset in datasets]
    lengths = {text.name: np.concatenate([part[text.name] for part, _ in histograms]) for text in converter.text_fields}
    return lengths, np.concatenate([counts for _, counts in histograms])


def _get_histogram(
    dataset: StoredDataset, split: str, converter: FeatureConverter
) -> tuple[dict[str, IntArray], IntArray]:
    if converter.uses_stored_lengths:
        return dataset.read_joint_lengths(split)
    lengths = read_document_lengths(dataset, split, converter)
    return lengths, np.ones(dataset.num_documents(split), np.int64)


def read_document_lengths(dataset: StoredDataset, split: str, converter: FeatureConverter) -> dict[str, IntArray]:
    """Reads the shards of `split`, and returns the length of each document's texts, by field name, in stored order."""
    if converter.uses_stored_lengths:
        return dataset.read_document_lengths(split)

    # In a mixture, only some datasets may have been tokenized as joined texts.
    fields = [field for field in converter.length_fields if field in dataset.get_fields(split)]

    def measure_records(records: Strings) -> dict[str, IntArray]:
        return measure_texts({field.name: decode_field(records, field)[0] for field in fields}, converter)

    parts = list(dataset.map_records(split, measure_records))
    return {
        text.name: np.concatenate([np.empty(0, np.int64), *(part[text.name] for part in parts)])
        for text in converter.text_fields
    }


def measure_texts(fields: Mapping[str, Ragged], converter: FeatureConverter) -> dict[str, IntArray]:
    """Returns the result of `converter.measure_texts` for fields that are NumPy arrays instead of tensors."""
    if converter.uses_stored_lengths:
        return {text.name: fields[text.name].lengths for text in converter.text_fields}
    with tf.init_scope():
        lengths = converter.measure_texts({name: to_ragged_tensor(rows) for name, rows in fields.items()})
        return {name: tensor.numpy() for name, tensor in lengths.items()}
