"""Checks the Keras model that `features=` names against the dataset.

An id past the end of an embedding table, or a label past the last output, raises no error on JAX or on a GPU: the model
trains to NaN or on zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import TEXT_VOCABULARY
from tfpipe.targets.base import RowLayout, Target
from tfpipe.targets.features import SelectedFeatures, get_ids_feature
from tfpipe.targets.lazy_tensorflow import tf


def check_model(
    model: Any, selection: SelectedFeatures, target: Target, layout: RowLayout, datasets: Sequence[StoredDataset]
) -> None:
    """Raises if the inputs or outputs of `model` evidently do not fit the datasets and the target."""
    _check_not_classifier(model, target, datasets[0])
    id_features = {get_ids_feature(group) for group in target.count_special_tokens(layout)}
    _check_embedding_size(model, selection, id_features, datasets)
    _check_output_size(model, target, datasets)


def check_compared_inputs(selection: SelectedFeatures, target: Target, layout: RowLayout) -> None:
    """Raises if the labels of `target` refer to rows of a sequence group that the model has no input for."""
    for name in map(get_ids_feature, target.count_special_tokens(layout)):
        if target.compares_rows and name not in selection.features:
            hint = ", or pass Contrastive(num_negatives=0)" if name == "negative_input" else ""
            raise Error(f'The model has no input {name}, whose rows target="{target.name}" scores. Add one{hint}.')


def _check_not_classifier(model: Any, target: Target, dataset: StoredDataset) -> None:
    """Raises if `model` is a classifier and `target` is causal.

    The classifier would accept those rows, although they lack the END that it was trained on.
    """
    output_sizes = [output.shape[-1] for output in model.outputs]
    sizes = {name: metadata.size for name, metadata in dataset.manifest.vocabularies.items()}
    for classes, expected in (("labels", "label"), ("tags", "tags")):
        if target.is_causal and classes in sizes and output_sizes == [sizes[classes]] != [sizes[TEXT_VOCABULARY]]:
            raise Error(
                f'This model scores the {sizes[classes]:,} {classes} of {dataset.name}, but target="{target.name}" is '
                f'for a language model. Pass target="{expected}" to train it, or target=None to predict.'
            )


def _check_embedding_size(
    model: Any, selection: SelectedFeatures, id_features: set[str], datasets: Sequence[StoredDataset]
) -> None:
    """Raises if an embedding table that reads one of `id_features` has fewer rows than there are ids in use."""
    dataset = datasets[0]
    inputs = model.input if selection.structure != "tensor" else model.inputs
    tensors = inputs.values() if selection.structure == "dict" else tf.nest.flatten(inputs)
    for binding, tensor in zip(selection.bindings, tensors, strict=True):
        categories = dataset.categories.get(binding.feature)
        if binding.feature not in id_features and categories is None:
            continue
        for row_count in _find_embedding_sizes(model, tensor):
            if categories is not None and row_count < len(categories):
                raise Error(
                    f"The model embeds its input {binding.name!r} with a table of {row_count:,} rows; expected "
                    f"len(data.categories[{binding.feature!r}]), which is {len(categories):,}."
                )
            if categories is None and _has_ids_from(row_count, datasets):
                raise Error(
                    f"The model embeds its input {binding.name!r} with a table of {row_count:,} rows, but "
                    f"{dataset.name} has {len(dataset.vocab):,} ids. Make the table with data.embedding_layer() or "
                    "len(data.vocab) rows, or build the dataset with this model's tokenizer (--pretrained or --reuse)."
                )


def _find_embedding_sizes(model: Any, tensor: Any) -> Iterator[int]:
    """Yields the table size of each layer that takes `tensor` unchanged and contains an Embedding.

    Keras has no public interface to the edges of a model's graph, so this reads two private attributes.
    """
    import keras

    for operation in model.operations if isinstance(model, keras.Function) else model.layers:
        for node in operation._inbound_nodes:
            for index, argument in enumerate(node.input_tensors):
                if argument is not tensor or isinstance(operation, keras.layers.InputLayer):
                    continue
                if type(operation).__name__ in ("Cast", "Identity"):
                    yield from _find_embedding_sizes(model, node.outputs[0])
                elif len(getattr(operation, "inputs", None) or ()) == len(node.input_tensors):
                    yield from _find_embedding_sizes(operation, operation.inputs[index])
                elif isinstance(operation, keras.Layer):
                    # Such a layer may also have tables for positions or segments, so only the largest is certain.
                    tables = [x for x in operation._flatten_layers() if isinstance(x, keras.layers.Embedding)]
                    if tables:
                        yield max(table.input_dim for table in tables)


def _check_output_size(model: Any, target: Target, datasets: Sequence[StoredDataset]) -> None:
    """Raises if `model` has fewer outputs than there are label ids.

    Only a sparse cross-entropy loss makes it certain that the output has a score for each id.
    """
    dataset, loss = datasets[0], getattr(model, "loss", None)
    loss_name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
    is_sparse = loss_name.replace("_", "").lower() == "sparsecategoricalcrossentropy"
    vocabulary = target.output_vocabulary
    if not is_sparse or len(model.outputs) != 1 or vocabulary not in dataset.manifest.vocabularies:
        return
    output_size, expected = model.outputs[0].shape[-1], dataset.manifest.vocabularies[vocabulary].size
    if not output_size:
        return
    is_too_small = _has_ids_from(output_size, datasets) if vocabulary == TEXT_VOCABULARY else output_size < expected
    if is_too_small:
        raise Error(
            f'The model has {output_size:,} outputs, but target="{target.name}" on {dataset.name} needs {expected:,}. '
            f"Give its last layer len(data.{vocabulary}) units."
        )


def _has_ids_from(first_id: int, datasets: Sequence[StoredDataset]) -> bool:
    """Returns whether a batch can hold an id of at least `first_id`.

    Some tokenizers end in special tokens, such as one for images, that the text model has no rows for.
    """
    dataset = datasets[0]
    size = dataset.manifest.vocabularies[TEXT_VOCABULARY].size
    if first_id >= size:
        return False
    tokenizer = dataset.encoder.subword_tokenizer
    if tokenizer is None:
        return True
    unused_ids = set(tokenizer.special_ids) - set(dataset.vocab.special_token_ids.values())
    return not unused_ids.issuperset(range(first_id, size)) or any(
        np.any(other.compute_local_counts()[first_id:]) for other in datasets
    )
