"""`input_fn`, which reads a dataset as batches for `model.fit`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfpipe import io
from tfpipe.core.errors import Error, check_choice, check_integer
from tfpipe.core.kernels import IntArray
from tfpipe.pipeline import packing
from tfpipe.pipeline.buckets import LengthBucketer
from tfpipe.pipeline.dataset_spec import DatasetSpec, register_dataset_spec
from tfpipe.pipeline.datasets import open_datasets
from tfpipe.pipeline.document_packing import FirstFitPacker
from tfpipe.pipeline.documents import DocumentRowSource
from tfpipe.pipeline.mixture import DatasetMixture, RowSource, compute_fractions
from tfpipe.pipeline.order import EpochOrder
from tfpipe.pipeline.padded import PaddedBatcher
from tfpipe.pipeline.reader import ShardBlockReader
from tfpipe.pipeline.schedule import BatchSchedule
from tfpipe.pipeline.sizes import DEFAULT_SIZES, Sizes
from tfpipe.storage.dataset import StoredDataset, join_splits
from tfpipe.targets import Target
from tfpipe.targets.lengths import get_length_histogram
from tfpipe.targets.planning import FeatureOptions, make_converter

if TYPE_CHECKING:
    import keras

DatasetLike = io.PathLike | StoredDataset


def input_fn(
    data_dir: DatasetLike | Sequence[DatasetLike] | Mapping[Any, float],
    split: str | Sequence[str] = "train",
    *,
    batch_size: int,
    num_steps: int | tuple[int, ...] | str | None = None,
    truncate: bool = False,
    target: Target | str | None = "next",
    features: keras.Model | list[str] | tuple[str, ...] | Mapping[str, str] | None = None,
    keyword_format: str | None = "multi_hot",
    padding_mask: bool = False,
    shuffle: bool | None = None,
    seed: int = 0,
    epochs: int | None = 1,
    drop_remainder: bool = False,
    start_step: int = 0,
    input_context: tf.distribute.InputContext | None = None,
    bucket: bool = False,
    pack: bool = False,
    sizes: Sizes = DEFAULT_SIZES,
) -> tf.data.Dataset:
    """Reads a split of a dataset as batches for `model.fit`.

    For the ids [7, 8] and `num_steps=5`, `features["input_data"]` is [START, 7, 8, PAD, PAD], the target is
    [7, 8, END, PAD, PAD] and the weights are [1, 1, 1, 0, 0].

    Args:
        data_dir: The path of a dataset, or the result of `load`. A list of datasets is read as one, and a dict maps
            each dataset to its sampling weight.
        split: The name of the split to read. A list of names is read as one split, as for cross-validation.
        batch_size: The number of rows in a batch. With `input_context`, it is the global batch size.
        num_steps: The sequence length, or `(source, target)` lengths for `target="text"`. None pads each batch to its
            longest row, and "longest" pads to the longest row of the split.
        truncate: If True, documents that exceed `num_steps` or the pretrained model's maximum length are truncated.
            Otherwise they raise an error.
        target: The training objective is an instance from `tfpipe.targets` or its name, which is "next", "completion",
            "text", "masked", "label", "keywords", "value", "tags", "preference" or "contrastive". None is for
            prediction.
        features: This selects and names the features. It is a Keras model, a list of feature names, or a dict from the
            model's input names to feature names. None selects the target's default features.
        keyword_format: The format of `features["key_words"]` is "multi_hot" or "ragged". None omits the feature.
        padding_mask: If True, a boolean feature is added that is False on padding. It cannot be combined with
            `features`.
        shuffle: If True, each epoch has a new order. None shuffles only "train" or a list of splits, and only if
            `target` is not None.
        seed: The random seed for shuffling and masking. Together with the step, it determines each batch.
        epochs: The number of epochs, or None to repeat indefinitely. With 1, and no `start_step` or `input_context`,
            each iteration over a shuffled dataset yields the next epoch.
        drop_remainder: If True, the partial batch at the end of each epoch is dropped.
        start_step: The number of batches to skip, in order to resume a run.
        input_context: The context from `distribute_datasets_from_function`. It selects this worker's slice of each
            global batch.
        bucket: If True, documents of similar length are batched together to reduce padding.
        pack: If True, each row is filled with several documents, and the default features include their segment ids and
            positions. It requires `num_steps`, and the target "next", "completion" or "masked".
        sizes: The buffer sizes for shuffling and parsing. The shuffle window and the bucketing pool affect the order.

    Returns:
        A dataset of `(features, target, weights)` tuples, or of features alone if `target` is None.

    Raises:
        Error: An argument is invalid or conflicts with another; a dataset is missing, is corrupt, or cannot be mixed
            with the others; the split is missing or empty, or lacks a field that `target` or `features` needs; or a
            document is too long and `truncate` is False.
        StorageError: The filesystem fails while a dataset is opened.
    """
    datasets, weights = open_datasets(data_dir)
    is_training = target is not None and (split == "train" or not isinstance(split, str))
    split = join_splits(split)
    check_integer("seed", seed, 0)
    check_choice("shuffle", shuffle, (None, True, False))
    feature_options = FeatureOptions(
        num_steps=num_steps,
        truncate=truncate,
        target=target,
        features=features,
        keyword_format=keyword_format,
        padding_mask=padding_mask,
    )
    converter = make_converter(feature_options, datasets, split, pack=pack)
    histogram = get_length_histogram(datasets, split, converter)
    concatenates_documents = pack and converter.target.packing == "continued"
    if pack:
        packing.check_packing_options(converter, bucket)
    if bucket and target is None and "row" not in converter.selection.features:
        raise Error('bucket=True reorders the documents. To join predictions to them, name "row" in features=.')
    if not concatenates_documents:
        converter.check_lengths(*histogram, f"documents of {split}")
    for stored_dataset in datasets:
        minimum_length = stored_dataset.get_split(split).value_ranges.get("minimum_length", [0])[-1]
        converter.check_truncation(int(minimum_length), f"A chat in {split} of {stored_dataset.name}")
        converter.target.check_split(stored_dataset, split, converter.layout)
    is_shuffled = is_training if shuffle is None else bool(shuffle)
    reader = ShardBlockReader(datasets, split)

    def make_order(indexes: Sequence[IntArray], row_counts: IntArray) -> EpochOrder:
        row_fractions = compute_fractions(row_counts, weights)
        return EpochOrder(reader, indexes, row_fractions, sizes, shuffle=is_shuffled, seed=int(seed))

    row_source: RowSource
    if pack:
        packer_class = packing.ConcatenatingPacker if concatenates_documents else FirstFitPacker
        row_source = packer_class(datasets, split, reader.indexes, make_order, converter)
    else:
        row_source = DocumentRowSource(reader.indexes, make_order, include_epoch=converter.target.uses_epoch)
    mixture = DatasetMixture(row_source, weights)
    config = {
        "folders": [stored_dataset.manifest.fingerprint for stored_dataset in datasets],
        "weights": weights,
        "split": split,
        "seed": int(seed),
        "shuffle": is_shuffled,
        "drop_remainder": bool(drop_remainder),
        "bucket": bool(bucket),
        "pack": bool(pack),
        "sizes": [sizes.window_bytes, sizes.window_blocks, sizes.pool_documents],
        **converter.config,
    }

    # Disabling AutoGraph also applies to every function traced inside, which greatly shortens tracing.
    @tf.autograph.experimental.do_not_convert
    def make_dataset(*, start_step: int, epochs: int | None, count_passes: bool = False) -> tf.data.Dataset:
        schedule = BatchSchedule.create(
            mixture.row_count,
            batch_size=batch_size,
            epochs=epochs,
            start_step=start_step,
            drop_remainder=drop_remainder,
            context=input_context,
            count_passes=count_passes,
        )
        if pack:
            dataset = packing.make_packed_batches(mixture, schedule, converter)
        else:
            bucketer = LengthBucketer(mixture, converter, schedule, *histogram) if bucket else None
            dataset = PaddedBatcher(mixture, schedule, converter, bucketer).make_dataset()
        spec = DatasetSpec(config | {"batch_size": schedule.batch_size}, schedule.start_step, make_dataset)
        return register_dataset_spec(dataset, spec)

    return make_dataset(start_step=start_step, epochs=epochs, count_passes=is_shuffled)
