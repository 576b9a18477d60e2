"""A dataset's normalizers, tokenizer and vocabulary lookup as TensorFlow ops."""

from typing import Any

import tensorflow as tf

from tfpipe.core.tensors import Tensor
from tfpipe.graph.literals import GraphLiterals
from tfpipe.graph.ops import make_graph_function
from tfpipe.graph.strings import (
    filter_values,
    make_lookup_table,
    make_whitespace_pattern,
    merge_rows,
    replace_rows,
    split_at_whitespace,
)
from tfpipe.graph.subwords import GraphSubwords
from tfpipe.graph.tokenizer_json import GraphPipeline
from tfpipe.text import HuggingFaceTokenizer
from tfpipe.text.encoder import Encoder
from tfpipe.text.keywords import KeywordSplitter
from tfpipe.text.splitting import re2
from tfpipe.text.subwords.literals import LiteralToken
from tfpipe.text.words.vocabulary import Vocabulary


def _make_vocabulary_table(vocab: Vocabulary) -> Any:
    ids = vocab.find_words(vocab.tokens)
    return make_lookup_table(
        tf.constant(vocab.tokens[ids >= 0].tolist(), tf.string),
        ids[ids >= 0],
        -1 if vocab.unk_id is None else vocab.unk_id,
    )


def _make_tokenizer_and_literals(encoder: Encoder) -> tuple[Any, GraphLiterals]:
    """Returns the graph tokenizer, and a matcher for the allowed special tokens that it does not match itself."""
    tokenizer = encoder.subword_tokenizer
    if tokenizer is None:
        return make_graph_function(encoder.tokenizer), GraphLiterals([])
    allowed_ids = tokenizer.resolve_special_tokens(encoder.allow_special)
    if isinstance(tokenizer, HuggingFaceTokenizer):
        return GraphPipeline(tokenizer, allowed_ids), GraphLiterals([])
    return make_graph_function(tokenizer), GraphLiterals([LiteralToken(tokenizer.vocab[i], i) for i in allowed_ids])


class GraphEncoder(tf.Module):
    """The graph equivalent of `StoredDataset.encode_batch`."""

    def __init__(self, encoder: Encoder, vocab: Vocabulary, has_words: bool) -> None:
        super().__init__()
        self._has_words = has_words
        self._normalizers = [make_graph_function(normalizer) for normalizer in encoder.normalizers]
        self._tokenizer, self._special_tokens = _make_tokenizer_and_literals(encoder)
        self._table = None if isinstance(self._tokenizer, GraphSubwords) else _make_vocabulary_table(vocab)
        self._unk_id, self._unk_pattern = vocab.unk_id, None
        if encoder.unk_token is not None:
            whitespace = make_whitespace_pattern()
            self._unk_pattern = rf"(\A|{whitespace}){re2.escape_literal(encoder.unk_token)}({whitespace}|\z)"

    def __call__(self, texts: Tensor) -> Any:
        if not self._has_words:
            return self._encode_texts(texts)
        words = split_at_whitespace(texts)
        ids = self._encode_texts(words.values)
        if self._unk_id is not None:
            empty_rows = tf.where(ids.row_lengths() == 0)
            ids = replace_rows(
                ids, empty_rows, tf.RaggedTensor.from_tensor(tf.fill(tf.shape(empty_rows), self._unk_id))
            )
        return merge_rows(ids, words)

    def _encode_texts(self, texts: Tensor) -> Any:
        """Normalizes and encodes `texts`, mapping each whitespace-delimited `unk_token` to the unknown id."""
        for normalize in self._normalizers:
            texts = normalize(texts)
        if self._unk_pattern is None:
            return self._encode(texts)
        for _ in range(2):  # Adjacent matches share their whitespace, so one pass finds only every second one.
            texts = tf.strings.regex_replace(texts, self._unk_pattern, rb"\1" + re2.SPLIT_MARKER + rb"\2")
        parts = tf.strings.split(texts, re2.SPLIT_MARKER)
        ids = tf.concat([tf.fill([tf.size(parts.values), 1], self._unk_id), self._encode(parts.values)], axis=1)
        return parts.with_values(ids).merge_dims(1, 2)[:, 1:]

    def _encode(self, texts: Tensor) -> Any:
        if self._table is None:
            return self._special_tokens.encode_around(texts, self._tokenizer.encode)
        tokens = self._tokenizer(texts)
        return tokens.with_values(tf.cast(self._table.lookup(tokens.values), tf.int32))


class GraphKeywordEncoder(tf.Module):
    """The graph equivalent of `KeywordSplitter` and its lookup. Unknown keywords are dropped, as in a build."""

    def __init__(self, splitter: KeywordSplitter, vocab: Vocabulary) -> None:
        super().__init__()
        self._split = make_graph_function(splitter.splitter)
        self._normalize = splitter.normalizer and make_graph_function(splitter.normalizer)
        self._table, self._vocabulary_size = _make_vocabulary_table(vocab), len(vocab)

    def __call__(self, keywords: Any) -> Any:
        """Returns the distinct keyword ids of each document, from a delimited string or a ragged row of keywords."""
        keyword_lists = keywords if isinstance(keywords, tf.RaggedTensor) else self._split(tf.reshape(keywords, [-1]))
        words = self._normalize(keyword_lists.values) if self._normalize else keyword_lists.values
        whitespace = make_whitespace_pattern()
        ids = self._table.lookup(tf.strings.regex_replace(words, rf"\A{whitespace}+|{whitespace}+\z", ""))
        known_ids = filter_values(keyword_lists.with_values(ids), ids >= 0)
        pairs = tf.unique(tf.cast(known_ids.value_rowids(), tf.int64) * self._vocabulary_size + known_ids.values).y
        values = tf.cast(pairs % self._vocabulary_size, tf.int32)
        return tf.RaggedTensor.from_value_rowids(
            values, pairs // self._vocabulary_size, known_ids.nrows(tf.int64), validate=False
        )
