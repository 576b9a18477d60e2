"""The Keras embedding and text encoder layers for a dataset."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfpipe.core.errors import Error
from tfpipe.graph.columns import GraphColumnEncoder, select_columns
from tfpipe.graph.encoding import GraphEncoder, GraphKeywordEncoder
from tfpipe.graph.serving import CHAT_IN_GRAPH_MESSAGE, convert_ids_to_features, strip_final_space
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.schema import KEYWORDS, PAIR, RESPONSE_SPANS, TOKENS
from tfpipe.targets import is_custom_target, make_target
from tfpipe.targets.base import RowLayout, Target
from tfpipe.targets.feature_converter import FeatureConverter
from tfpipe.targets.planning import FeatureOptions, make_converter, make_default_selection, parse_num_steps
from tfpipe.targets.special_tokens import SpecialTokenTemplate
from tfpipe.text.encoder import Encoder
from tfpipe.text.keywords import KeywordSplitter
from tfpipe.text.words.vocabulary import Vocabulary


def make_embedding_layer(dataset: StoredDataset, trainable: bool, dim: int | None, options: dict[str, Any]) -> Any:
    vocab, matrix = dataset.manifest.vocabularies["vocab"], dataset.embeddings
    if matrix is None and dim is None:
        raise Error(
            f"{dataset.name} has no embedding matrix. Build it with --vectors or --train_vectors, or pass dim for a "
            "new one."
        )
    if matrix is not None and dim not in (None, matrix.shape[1]):
        raise Error(f"dim is {dim}, but the vectors of {dataset.name} have {matrix.shape[1]} values.")
    zero_is_only_padding = vocab.pad_id == 0 and 0 not in (vocab.start_id, vocab.end_id, vocab.unk_id)
    options = {"mask_zero": zero_is_only_padding} | options
    output_dim = dim if matrix is None else matrix.shape[1]
    return keras.layers.Embedding(vocab.size, output_dim, weights=matrix, trainable=trainable, **options)


@keras.saving.register_keras_serializable("tfpipe")
class TextEncoder(keras.layers.Layer):
    """A Keras layer that converts strings to the features of `input_fn`.

    Create it with `DataFolder.encoder_layer`. Its config contains the tokenizer and the vocabulary, so a saved model
    does not need the dataset. Import `tfpipe.graph` before loading such a model.

    Args:
        chain: The JSON that `encoder_layer` generates, with the tokenizer, the vocabularies and the feature options.
        custom_target: An instance of a user-defined `Target` subclass, which replaces the target named in `chain`.
        **options: These are passed to `keras.layers.Layer`, such as `name`.

    Raises:
        Error: The tokenizer or a normalizer has no exact TensorFlow equivalent; or it needs the `text` extra, which is
            not installed.
    """

    def __init__(self, chain: str, custom_target: Target | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.supports_jit = False
        self._chain, parts = chain, json.loads(chain)
        vocab = Vocabulary.from_json(parts["vocab"])
        keywords = None if parts["keywords"] is None else Vocabulary.from_json(parts["keywords"])
        if "shaper" in parts:
            self._converter = FeatureConverter.from_json(parts["shaper"])
        else:
            self._converter = _make_legacy_converter(FeatureOptions(**parts["shaping"]), vocab, keywords)
        if custom_target is not None:
            self._converter = dataclasses.replace(self._converter, target=custom_target)
        with tf.init_scope():
            self._encode = GraphEncoder(Encoder.from_config(parts["encoder"]), vocab, parts.get("has_words", False))
            categories = {name: Vocabulary.from_json(values) for name, values in parts.get("categories", {}).items()}
            self._encode_column = GraphColumnEncoder(categories)
            if keywords is not None:
                self._encode_keywords = GraphKeywordEncoder(KeywordSplitter(*parts["keyword_splitter"]), keywords)
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.built = True

    @classmethod
    def from_dataset(cls, dataset: StoredDataset, feature_options: FeatureOptions) -> TextEncoder:
        converter = make_converter(feature_options, [dataset], None)
        if RESPONSE_SPANS in dataset.schema:
            raise Error(CHAT_IN_GRAPH_MESSAGE)
        uses_keywords = "key_words" in converter.selection.features
        parts = {
            "shaper": converter.to_json(),
            "encoder": dataset.encoder.to_config(),
            "has_words": dataset.has_words,
            "vocab": dataset.vocab.to_json().decode(),
            "keywords": dataset.get_vocabulary("keywords").to_json().decode() if uses_keywords else None,
            "keyword_splitter": [dataset.manifest.options.keyword_separator, dataset.manifest.options.normalize],
        }
        if names := [field.name for field in converter.input_fields if field.vocabulary_name]:
            parts["categories"] = {name: dataset.categories[name].to_json().decode() for name in names}
        return cls(json.dumps(parts, default=int), converter.target if is_custom_target(converter.target) else None)

    def call(
        self,
        texts: tf.Tensor | Sequence[str],
        keywords: tf.Tensor | tf.RaggedTensor | Sequence[str] | None = None,
        pairs: tf.Tensor | Sequence[str] | None = None,
        columns: Mapping[str, tf.Tensor] | None = None,
    ) -> dict[str, tf.Tensor | tf.RaggedTensor] | tuple[tf.Tensor | tf.RaggedTensor, ...] | tf.Tensor:
        """Encodes a batch of texts.

        Args:
            texts: The input strings, with shape `[batch_size]`.
            keywords: The keywords of each text, as one delimited string or as a row of a ragged tensor. Unknown
                keywords are dropped.
            pairs: The second text of each example. It is required if the dataset was built with `--pair_field`.
            columns: The values of each numeric or categorical feature, by name. NaN is a missing number.

        Returns:
            The features, in a dict by name. If `features` was a Keras model, they have the structure of its inputs.

        Raises:
            Error: `pairs` is missing for a dataset with pairs, or is passed for one without; or `features` was
                specified, and it disagrees with whether `keywords` is passed.
        """
        converter = self._converter.for_inputs(has_keywords=keywords is not None, has_pairs=pairs is not None)
        if converter.continues_prompts:
            texts = strip_final_space(texts)
        ids = {
            field.name: self._encode(tf.reshape(tf.convert_to_tensor(strings, tf.string), [-1]))
            for field, strings in ((TOKENS, texts), (PAIR, pairs))
            if strings is not None
        }
        if "key_words" in converter.selection.features:
            ids[KEYWORDS.name] = self._encode_keywords(keywords)
        for field, values in select_columns(columns, converter.input_fields).items():
            ids[field.name] = self._encode_column(field, values)
        return convert_ids_to_features(converter, ids)

    def compute_output_spec(self, texts: Any, keywords: Any = None, pairs: Any = None, columns: Any = None) -> Any:
        def to_keras_tensor(tensor: Any) -> Any:
            dimensions = (texts.shape[0], *tensor.shape[1:])
            return keras.KerasTensor(dimensions, tensor.dtype.name, ragged=isinstance(tensor, tf.RaggedTensor))

        specs = [
            None if argument is None else tf.TensorSpec([None], tf.string) for argument in (texts, keywords, pairs)
        ]
        column_specs = columns and {name: tf.TensorSpec(x.shape, x.dtype) for name, x in columns.items()}
        traced = tf.function(self.call, autograph=False).get_concrete_function(*specs, column_specs)
        return tf.nest.map_structure(to_keras_tensor, traced.structured_outputs)

    def get_config(self) -> dict[str, Any]:
        """Returns the layer's config, which includes the tokenizer, the vocabularies and any custom target."""
        config, target = super().get_config() | {"chain": self._chain}, self._converter.target
        if is_custom_target(target):
            config["custom_target"] = {
                "name": keras.saving.get_registered_name(type(target)),
                "options": keras.saving.serialize_keras_object(vars(target)),
            }
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TextEncoder:
        """Restores a saved layer. Keras calls this when it loads a model.

        Args:
            config: The result of `get_config`.

        Returns:
            A layer that computes the same features.

        Raises:
            Error: The layer uses a `Target` subclass that is neither registered with Keras nor in `custom_objects`.
        """
        if "custom_target" not in config:
            return cls(**config)
        name, options = config["custom_target"]["name"], config["custom_target"]["options"]
        target_class = keras.saving.get_registered_object(name)
        if not (isinstance(target_class, type) and issubclass(target_class, Target)):
            raise Error(
                f"This encoder layer uses {name!r}, a subclass of a tfpipe target. Pass the class to load_model, as in "
                f"custom_objects={{{name!r}: ...}}."
            )
        target: Any = object.__new__(target_class)  # Its constructor's parameters may differ from its attributes.
        vars(target).update(keras.saving.deserialize_keras_object(options))
        return cls(**config | {"custom_target": target})


def _make_legacy_converter(
    feature_options: FeatureOptions, vocab: Vocabulary, keywords: Vocabulary | None
) -> FeatureConverter:
    """Returns the converter for a layer saved by 0.2.0 or earlier, which stores the unresolved options."""
    layout = RowLayout(
        SpecialTokenTemplate.from_vocabulary(vocab), has_pair=False, separate_pair=False, length_limits={}
    )
    target = make_target(feature_options.target)
    return FeatureConverter(
        target=target,
        layout=layout,
        selection=make_default_selection(target, layout, feature_options, keywords is not None, pack=False),
        has_default_selection=True,
        truncate=feature_options.truncate,
        keyword_format=feature_options.keyword_format,
        keyword_count=0 if keywords is None else len(keywords),
    ).with_length_limits(parse_num_steps(feature_options.num_steps, target.count_special_tokens(layout)))
