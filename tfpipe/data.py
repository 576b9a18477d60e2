"""The dataset class that `load` and `build` return, which encodes and decodes texts as its build did."""

from __future__ import annotations  # inspect.signature would fail on the names that only type checkers import.

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from types import EllipsisType
from typing import TYPE_CHECKING, Literal

import numpy as np

from tfpipe import io
from tfpipe.core.errors import Error, check_integer
from tfpipe.core.kernels import FloatArray
from tfpipe.core.strings import check_text
from tfpipe.storage.dataset import SplitNames, StoredDataset, join_splits

if TYPE_CHECKING:
    import keras
    import pyarrow as pa
    import tensorflow as tf
    from gensim.models import KeyedVectors

    from tfpipe.graph import TextEncoder
    from tfpipe.targets import Target
    from tfpipe.vectors.neighbors import VectorIndex

    type Columns = Mapping[str, object] | pa.Table
    type Chat = str | Sequence[Mapping[str, object]] | Mapping[str, object]
    type FeatureSelection = keras.Model | Sequence[str] | Mapping[str, str]


def load(data_dir: io.PathLike | DataFolder) -> DataFolder:
    """Opens a finished dataset.

    Args:
        data_dir: The `output_dir` of a build, as a path or a URL, or a dataset that is already open.

    Returns:
        The dataset. Its shards are not read until they are needed.

    Raises:
        Error: The directory is not a finished dataset, its format is newer than this release, or its vocabularies or
            embedding matrix are not those that its shards were written with.
    """
    return DataFolder.open(data_dir)


class DataFolder(StoredDataset):
    """A dataset that `build` wrote. The methods that make tensors import TensorFlow when they are first called."""

    def summary(self) -> str:
        """Returns the summary that `tfpipe build` prints: counts for each split, the vocabularies and any notes."""
        from tfpipe.summary.text import format_summary

        return format_summary(self)

    def _repr_html_(self) -> str:
        from tfpipe.summary.html import format_html

        return format_html(self)

    def steps_per_epoch(self, split: SplitNames = "train", batch_size: int = 0, drop_remainder: bool = False) -> int:
        """Counts the batches in one epoch of `input_fn`. With `pack=True`, take len() of its result instead.

        Args:
            split: The name of the split.
            batch_size: The global batch size. It is required.
            drop_remainder: Whether a short last batch is dropped.

        Returns:
            The number of steps, which is the same for any number of workers.

        Raises:
            Error: The split does not exist, or `batch_size` is less than 1.
        """
        check_integer("batch_size", batch_size, 1)
        return (self.num_documents(split) + (0 if drop_remainder else batch_size - 1)) // batch_size

    def encode(self, text: str, end: str | None = None) -> list[int]:
        """Normalizes and tokenizes one text.

        Args:
            text: The text to encode.
            end: A substring that stands for END wherever it occurs.

        Returns:
            The ids that a build would store, without START and END around them.

        Raises:
            Error: `text` is not a str, or has a lone surrogate.
        """
        if not (end or self.has_words):
            return self.encoder.encode_text(text, self.vocab)
        if end and self.vocab.end_id is None:
            raise Error(f"end= needs END, which the word list of {self.name} lacks. Build it with --end_token.")
        check_text(text)
        rows = self.encode_batch(text.split(end) if end else [text])
        return np.insert(rows.values, rows.row_splits[1:-1], self.vocab.end_id or 0).tolist()

    def decode(self, ids: Iterable[int], end: str | None = None) -> str:
        """Converts ids to text, without a leading START and without padding.

        Args:
            ids: One row of ids, as a list, an array or a tensor.
            end: The text to write for each of `stop_ids`. By default, decoding stops at the first of them.

        Returns:
            The decoded text.

        Raises:
            Error: An id is outside the vocabulary, or `ids` is not one row of integers.
        """
        vocab, stop_ids = self.vocab, set(self.stop_ids)
        row = ids if type(ids) is list and ids and type(ids[0]) is int else vocab.validate_ids(ids)
        if stop_ids.isdisjoint(row) and vocab.pad_id not in row and row[:1] != [vocab.start_id]:
            return self.encoder.decode(row, vocab)
        row = vocab.validate_ids(row)
        if row[:1] == [vocab.start_id] and not (end is not None and vocab.start_id == vocab.end_id):
            row = row[1:]
        boundaries = [-1, *(index for index, token_id in enumerate(row) if token_id in stop_ids), len(row)]
        segments = [row[start + 1 : stop] for start, stop in pairwise(boundaries[:2] if end is None else boundaries)]
        texts = [self.encoder.decode([i for i in segment if i != vocab.pad_id], vocab) for segment in segments]
        return (end or "").join(texts)

    def encode_keywords(self, keywords: str | Iterable[str], ignore_unknown: bool = False) -> FloatArray:
        """Encodes the keywords of one document.

        Args:
            keywords: A string to split as the build did, or the separate keywords.
            ignore_unknown: Whether to omit a keyword that is not in the vocabulary.

        Returns:
            A multi-hot float32 vector with an element for each keyword of the vocabulary.

        Raises:
            Error: The dataset has no keywords, or a keyword is unknown and `ignore_unknown` is false.
        """
        ids = self.encode_keyword_batch([keywords], ignore_unknown).values
        return np.bincount(ids, minlength=len(self.get_vocabulary("keywords"))).astype(np.float32)

    def find_neighbors(self, word: str, count: int = 10) -> list[tuple[str, float]]:
        """Finds the tokens whose rows of the embedding matrix are most similar to a word's. It does not need gensim.

        Args:
            word: A word, which is normalized and tokenized as the corpus was, or a token of the vocabulary. A word of
                several tokens has the mean of their vectors.
            count: The maximum number of neighbors.

        Returns:
            Pairs of a token and its cosine similarity, in descending order of similarity. They exclude the word's own
            tokens, special tokens, and tokens whose rows are all zeros.

        Raises:
            Error: The dataset has no embedding matrix, `word` has no vector, or `count` is less than 1.
        """
        check_integer("count", count, 1)
        index = self._vector_index
        return index.find_neighbors(index.find_query_ids(word, self.encode(word)), count)

    def to_keyed_vectors(self) -> KeyedVectors:
        """Copies the embedding matrix to a gensim `KeyedVectors`.

        Returns:
            The tokens in id order, each with its vector and, as the attribute "count", its frequency in train. Special
            tokens and tokens whose rows are all zeros are omitted, so gensim's indices are not the dataset's ids.

        Raises:
            Error: The dataset has no embedding matrix, or gensim is not installed.
        """
        return self._vector_index.to_keyed_vectors(self.counts())

    @cached_property
    def _vector_index(self) -> VectorIndex:
        from tfpipe.vectors.neighbors import VectorIndex

        if self.embeddings is None:
            raise Error(f"{self.name} has no embedding matrix. Build it with --vectors or --train_vectors.")
        return VectorIndex(self.vocab, self.embeddings, self.encoder)

    def embedding_layer(
        self, trainable: bool = True, *, dim: int | None = None, **options: object
    ) -> keras.layers.Embedding:
        """Creates an embedding layer for the dataset's vocabulary.

        Args:
            trainable: Whether training updates the embedding matrix.
            dim: The embedding dimension. It is required if the dataset has no embedding matrix.
            **options: Passed to `keras.layers.Embedding`. `mask_zero` defaults to true if id 0 is only PAD.

        Returns:
            A layer that holds the dataset's embedding matrix or, if there is none, a randomly initialized one.

        Raises:
            Error: `dim` is missing without a matrix, or differs from that of the matrix.
        """
        from tfpipe.graph import layers

        return layers.make_embedding_layer(self, trainable, dim, options)

    def features(
        self,
        texts: Iterable[str] | Iterable[Chat] | tf.Tensor,
        keywords: Iterable[str | Iterable[str]] | tf.Tensor | None = None,
        *,
        pairs: Iterable[str] | tf.Tensor | None = None,
        columns: Columns | None = None,
        tools: Sequence[Mapping[str, object]] | str | None = None,
        num_steps: int | tuple[int, ...] | Literal["longest"] | None = None,
        truncate: bool = False,
        target: Target | str | EllipsisType | None = ...,
        features: FeatureSelection | None = None,
        keyword_format: Literal["multi_hot", "ragged"] | None = "multi_hot",
        padding_mask: bool = False,
    ) -> dict[str, tf.Tensor] | tf.Tensor:
        """Converts new texts to the features that `input_fn` gives for stored ones.

        Args:
            texts: The texts, or a string tensor inside a graph. On a dataset of chats, each is the text of a user
                message, a list of messages, or a dict with "messages".
            keywords: The keywords of each text.
            pairs: The second text of each example, on a dataset built with `pair_field`.
            columns: The values of each numeric or categorical feature, by name, in a dict or a table.
            tools: The tool definitions for each chat that has none of its own.
            num_steps: The sequence length. None pads to the longest text.
            truncate: Whether to truncate a text that exceeds `num_steps` or the model's limit.
            target: The target that the model was trained with. It is required on a dataset with labels, values, tags
                or multi-label keywords, and is otherwise "next".
            features: Which features to return, and under which names: a Keras model, a list of names, or a dict.
            keyword_format: The form of the feature "key_words". None omits it.
            padding_mask: Whether to add a boolean feature that is true on real tokens.

        Returns:
            A dict of tensors or, with `features=model`, the dict, tuple or single tensor that the model takes.

        Raises:
            Error: A text is too long and `truncate` is false, `target` is required, or an argument does not apply to
                this dataset.
        """
        from tfpipe.graph import serving
        from tfpipe.targets.planning import FeatureOptions, get_default_target

        feature_options = FeatureOptions(
            num_steps=num_steps,
            truncate=truncate,
            target=get_default_target(self) if target is ... else target,
            features=features,
            keyword_format=keyword_format,
            padding_mask=padding_mask,
        )
        return serving.compute_features(self, texts, keywords, pairs, tools, columns, feature_options)

    def predict(
        self,
        model: keras.Model | Callable[[dict[str, np.ndarray]], object],
        texts: Iterable[str] | Iterable[Sequence[str]] | None = None,
        *,
        split: SplitNames | None = None,
        target: Target | str,
        pairs: Iterable[str] | None = None,
        keywords: Iterable[str | Iterable[str]] | None = None,
        columns: Columns | None = None,
        batch_size: int = 32,
        from_logits: bool | None = None,
        num_steps: int | tuple[int, ...] | None = None,
        truncate: bool = False,
        features: FeatureSelection | None = None,
        max_answer_tokens: int = 30,
    ) -> pa.Table:
        """Runs a model on new texts or on a stored split, and decodes its output.

        Args:
            model: A Keras model, whose inputs are found by name. Or a function from a dict of NumPy features to scores,
                which gets the default features of `input_fn` and the padding masks.
            texts: New texts. For a tagger, each may be a list of words.
            split: Instead of `texts`, the name of a split or a list of names.
            target: The target that the model was trained with: "label", "keywords", "value", "tags" or "span".
            pairs: The second text of each new example, on a dataset built with `pair_field`.
            keywords: The keywords of each new text, if they are an input of the model.
            columns: The values of each numeric or categorical feature of the new texts, by name, in a dict or a table.
                A column "id" is copied to the result.
            batch_size: The number of rows in every call of the model. It does not affect the result.
            from_logits: Whether the scores are logits. By default they are, unless the last layer of a Keras model
                applies a softmax or a sigmoid.
            num_steps: The sequence length. By default it is that of the model's input if that is fixed, and otherwise
                each text's length rounded up to a power of two.
            truncate: Whether to truncate a text that exceeds `num_steps` or the model's limit.
            features: The features and their names, as for `input_fn`, if the model's input names do not tell.
            max_answer_tokens: For "span", the length of the longest answer.

        Returns:
            An Arrow table with a row for each document, in source order. Its columns are `row`, `id` if there is one,
            `prediction`, `score` for labels, and `expected` on a split that has labels. A prediction is a class name, a
            list of keywords, a number, or a list of entities with `start`, `end`, `label` and `text`. For "span" it is
            the answer's text, with the columns `start`, `end` and `score`, and `expected` lists the accepted answers.
            The windows of a document are merged.

        Raises:
            Error: An argument is invalid or does not apply to this dataset; a text is too long and `truncate` is false;
                or the model's output has another shape than the target needs, or is NaN.
        """
        from tfpipe.targets.planning import FeatureOptions
        from tfpipe.training.prediction import Predictor

        if (texts is None) == (split is None):
            raise Error('Pass either new texts, or the name of a stored split as in split="test".')
        if split is not None and not (pairs is None and keywords is None and columns is None):
            raise Error("pairs=, keywords= and columns= are for new texts. A split has its own.")
        options = FeatureOptions(num_steps=num_steps, truncate=truncate, target=target, features=features)
        predictor = Predictor(self, model, options, batch_size, from_logits, max_answer_tokens)
        if split is not None:
            return predictor.predict_split(join_splits(split))
        return predictor.predict_texts(texts, keywords, pairs, columns)

    def encoder_layer(
        self,
        *,
        num_steps: int | tuple[int, ...] | Literal["longest"] | None = None,
        truncate: bool = False,
        target: Target | str | EllipsisType | None = ...,
        features: FeatureSelection | None = None,
        keyword_format: Literal["multi_hot", "ragged"] | None = "multi_hot",
        padding_mask: bool = False,
    ) -> TextEncoder:
        """Creates a Keras layer that does what `features` does, on string tensors of shape [batch].

        Args:
            num_steps: The sequence length. None pads to the longest text of each batch.
            truncate: Whether to truncate a text that exceeds `num_steps` or the model's limit.
            target: The target that the model was trained with; see `features`.
            features: Which features to return, and under which names: a Keras model, a list of names, or a dict.
            keyword_format: The form of the feature "key_words". None omits it.
            padding_mask: Whether to add a boolean feature that is true on real tokens.

        Returns:
            A layer that saves the vocabulary and the tokenizer with the model.

        Raises:
            Error: The dataset holds chats, its tokenizer cannot run in a graph, or `target` is required.
        """
        from tfpipe.graph import TextEncoder
        from tfpipe.targets.planning import FeatureOptions, get_default_target

        feature_options = FeatureOptions(
            num_steps=num_steps,
            truncate=truncate,
            target=get_default_target(self) if target is ... else target,
            features=features,
            keyword_format=keyword_format,
            padding_mask=padding_mask,
        )
        return TextEncoder.from_dataset(self, feature_options)
