"""Computes the features of `input_fn` for texts that are not in the dataset."""

import dataclasses
import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe.core.errors import Error
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import as_list
from tfpipe.core.tensors import Tensor
from tfpipe.graph.columns import GraphColumnEncoder, encode_column, select_columns
from tfpipe.graph.encoding import GraphEncoder, GraphKeywordEncoder
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import KEYWORDS, PAIR, TOKENS, SchemaField
from tfpipe.targets import is_custom_target
from tfpipe.targets.base import DocumentChunk
from tfpipe.targets.checks import with_assertion
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.lengths import measure_texts
from tfpipe.targets.padding import pad_group
from tfpipe.targets.planning import FeatureOptions, make_converter
from tfpipe.targets.rows import to_32_bits, to_ragged_tensor
from tfpipe.text.joined import JoinedEncoder

CHAT_IN_GRAPH_MESSAGE = "A chat template runs only in Python. Call data.features with a list of chats."

# Lookup tables must outlive the graphs that use them, and are slow to create, so they are cached for each dataset.
_ENCODERS: weakref.WeakKeyDictionary[StoredDataset, dict[str, Any]] = weakref.WeakKeyDictionary()


def compute_features(
    dataset: StoredDataset,
    texts: Any,
    keywords: Any,
    pairs: Any,
    tools: Any,
    columns: Any,
    feature_options: FeatureOptions,
) -> Any:
    if keywords is not None and dataset.keywords is None:
        raise Error(f"{dataset.name} has no keywords.")
    converter = make_converter(feature_options, [dataset], None).for_inputs(
        has_keywords=keywords is not None, has_pairs=pairs is not None
    )
    ids = encode_inputs(dataset, converter, texts, keywords, pairs, tools, columns)
    if not all(isinstance(rows, Ragged) for rows in ids.values()):
        return convert_ids_to_features(converter, {name: _as_tensor(rows) for name, rows in ids.items()})
    check_text_lengths(converter, ids)
    return convert_arrays(converter, ids)


def encode_inputs(
    dataset: StoredDataset, converter: FeatureConverter, texts: Any, keywords: Any, pairs: Any, tools: Any, columns: Any
) -> dict[str, Any]:
    """Returns the fields that a build would store, by name: a ragged tensor for a tensor, and otherwise a `Ragged`."""
    if converter.layout.is_chat:
        ids = _encode_chats(dataset, texts, tools, converter)
    elif tools is not None:
        raise Error(f"tools= needs chats, and {dataset.name} was not built with --messages_field.")
    else:
        encode = _encode_prompts if converter.continues_prompts else _encode_texts
        ids = {TOKENS.name: encode(dataset, texts)}
    if pairs is not None:
        ids[PAIR.name] = _encode_texts(dataset, pairs)
    if "key_words" in converter.selection.features:
        ids[KEYWORDS.name] = _encode_keywords(dataset, keywords)
    for field, values in select_columns(columns, converter.input_fields).items():
        ids[field.name] = _encode_column(dataset, field, values)
    _check_counts(ids, converter)
    return ids


def check_text_lengths(converter: FeatureConverter, ids: Mapping[str, Ragged]) -> None:
    """Raises if a text is too long for the converter, which does not truncate."""
    text_count = len(ids[TOKENS.name])
    empty = Ragged(np.empty(0, np.int32), np.zeros(text_count + 1, np.int64))
    lengths = measure_texts({text.name: ids.get(text.name, empty) for text in converter.measured_fields}, converter)
    converter.check_lengths(lengths, np.ones(text_count, np.int64), "texts")


def convert_arrays(converter: FeatureConverter, ids: Mapping[str, Ragged]) -> Any:
    """Does what `convert_ids_to_features` does, for NumPy arrays and with a cached graph."""
    if is_custom_target(converter.target):  # Its options may affect the graph, and may not be hashable.
        return convert_ids_to_features(converter, {name: _as_tensor(rows) for name, rows in ids.items()})
    arrays = [to_32_bits(array) for rows in ids.values() for array in (rows.values, rows.row_splits)]
    dtypes = tuple(array.dtype.name for array in arrays)
    return _trace_conversion(converter.without_label_options(), tuple(ids), dtypes)(*map(tf.constant, arrays))


def convert_ids_to_features(converter: FeatureConverter, ids: Mapping[str, Any]) -> Any:
    """Returns the features for each field's ragged `ids`. A missing field, which is to be generated, is empty.

    A numeric or categorical feature has rows of one value.
    """
    converter = _adjust_padding_for_generation(converter)
    fields = {name: rows.with_row_splits_dtype(tf.int32) for name, rows in ids.items()}
    row_splits = fields[TOKENS.name].row_splits
    for name, other in fields.items():
        message = f"texts and {_get_argument_name(name)} have different batch sizes."
        fields[name] = other.with_values(
            with_assertion(other.values, tf.size(row_splits) == tf.size(other.row_splits), message)
        )
    empty = tf.RaggedTensor.from_row_splits(tf.zeros([0], tf.int32), tf.zeros_like(row_splits), validate=False)
    fields = {text.name: empty for text in converter.measured_fields} | fields
    fields |= {field.name: fields[field.name].values for field in converter.input_fields}
    is_real = tf.ones_like(row_splits[1:], tf.bool)
    row_lengths = converter.compute_lengths(converter.measure_texts(fields))
    rows = converter.make_rows(DocumentChunk(fields, is_real))
    tensors = dict(rows.per_row)
    for name, group in rows.groups.items():
        sequence_length = converter.fixed_lengths.get(name)
        if (limit := sequence_length or converter.layout.max_length) and not converter.truncate:
            message = f"A text does not fit in the sequence length of {limit}. Pass truncate=True to truncate it."
            group.lengths = with_assertion(group.lengths, tf.reduce_max(row_lengths[name]) <= limit, message)
        minimum_length = max(1, converter.special_token_counts[name])
        padded = pad_group(group, sequence_length or tf.maximum(tf.reduce_max(group.lengths), minimum_length))
        tensors |= {key: tf.ensure_shape(matrix, [None, sequence_length]) for key, matrix in padded.items()}
    return converter.select_features(tensors)


def _adjust_padding_for_generation(converter: FeatureConverter) -> FeatureConverter:
    """Replaces a `pad_id` that equals `end_id` for prompts, since keras-hub would treat them as finished."""
    template = converter.layout.template
    if not converter.target.serves_prompts or template.pad_id != template.end_id:
        return converter
    template = dataclasses.replace(template, pad_id=1 if template.end_id == 0 else 0)
    return dataclasses.replace(converter, layout=dataclasses.replace(converter.layout, template=template))


@lru_cache(64)
def _trace_conversion(
    converter: FeatureConverter, names: tuple[str, ...], dtypes: tuple[str, ...]
) -> Callable[..., Any]:
    """Returns `convert_ids_to_features` as a graph function of the values and row splits of each field in `names`.

    For a few texts, eager execution takes ten times as long.
    """

    def convert(*arrays: Tensor) -> Any:
        pairs = zip(names, arrays[::2], arrays[1::2], strict=True)
        return convert_ids_to_features(
            converter, {name: tf.RaggedTensor.from_row_splits(*pair, validate=False) for name, *pair in pairs}
        )

    specs = [tf.TensorSpec([None], dtype) for dtype in dtypes]
    return tf.function(convert, autograph=False).get_concrete_function(*specs)


def _encode_chats(dataset: StoredDataset, chats: Any, tools: Any, converter: FeatureConverter) -> dict[str, Any]:
    from tfpipe.graph.chats import encode_new_chats  # Jinja is slow to import.

    if tf.is_tensor(chats):
        raise Error(CHAT_IN_GRAPH_MESSAGE)
    return encode_new_chats(dataset, chats, tools, converter)


def _encode_prompts(dataset: StoredDataset, prompts: Any) -> Any:
    """Returns the ids that each prompt would have if it were tokenized together with a following target."""
    if tf.is_tensor(prompts):
        return _encode_texts(dataset, strip_final_space(prompts))
    encoder = _get_cached_encoder(dataset, "prompts", lambda: JoinedEncoder(dataset.encoder))
    return encoder.encode_prompts(as_list(prompts))


def strip_final_space(prompts: Tensor) -> Tensor:
    """The graph equivalent of `JoinedEncoder.encode_prompts`.

    The only such tokenizer that runs in a graph is Unigram, which attaches a space to the following word.
    """
    return tf.strings.regex_replace(prompts, r" \z", "")


def _encode_texts(dataset: StoredDataset, texts: Any) -> Any:
    if not tf.is_tensor(texts):
        return dataset.encode_batch(texts)
    encode = _get_cached_encoder(
        dataset, "text", lambda: GraphEncoder(dataset.encoder, dataset.vocab, dataset.has_words)
    )
    return encode(tf.reshape(texts, [-1]))


def _encode_keywords(dataset: StoredDataset, keywords: Any) -> Any:
    if not tf.is_tensor(keywords):
        return dataset.encode_keyword_batch(keywords, ignore_unknown=True)
    encode = _get_cached_encoder(
        dataset, "keywords", lambda: GraphKeywordEncoder(dataset.keyword_splitter, dataset.get_vocabulary("keywords"))
    )
    return encode(keywords)


def _get_cached_encoder(dataset: StoredDataset, name: str, make_encoder: Callable[[], Any]) -> Any:
    encoders = _ENCODERS.setdefault(dataset, {})
    if name not in encoders:
        with tf.init_scope():
            encoders[name] = make_encoder()
    return encoders[name]


def _encode_column(dataset: StoredDataset, field: SchemaField, values: Any) -> Any:
    if not tf.is_tensor(values):
        array = encode_column(dataset, field, values)
        return Ragged(array, np.arange(len(array) + 1))
    return _get_cached_encoder(dataset, "columns", lambda: GraphColumnEncoder(dataset.categories))(field, values)


def _as_tensor(rows: Any) -> Any:
    return to_ragged_tensor(rows) if isinstance(rows, Ragged) else rows


def _get_argument_name(field_name: str) -> str:
    return {KEYWORDS.name: "keywords", PAIR.name: "pairs"}.get(field_name, f"columns[{field_name!r}]")


def _check_counts(ids: Mapping[str, Any], converter: FeatureConverter) -> None:
    """Raises an Error if the number of rows of another input is known and differs from the number of texts."""
    counts = {name: len(rows) if isinstance(rows, Ragged) else rows.shape[0] for name, rows in ids.items()}
    text_count = counts[TOKENS.name]
    descriptions = {KEYWORDS: "a list of keywords", PAIR: "a second text"}
    for field, description in (descriptions | dict.fromkeys(converter.input_fields, "a value")).items():
        if text_count is not None and (count := counts.get(field.name)) not in (None, text_count):
            argument_name = _get_argument_name(field.name)
            raise Error(
                f"There are {text_count} texts and {argument_name} for {count}. Pass {description} for each text."
            )
