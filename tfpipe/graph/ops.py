"""Converts text operations to TensorFlow ops that give exactly the same results as the Python implementations."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import text
from tfpipe.core.errors import Error
from tfpipe.core.tensors import Tensor
from tfpipe.graph import strings
from tfpipe.graph.keras_wordpiece import GraphKerasWordPiece
from tfpipe.graph.subwords import GraphSubwords, GraphUnigram, GraphWordPiece
from tfpipe.graph.tokenizer_json import GraphPipeline
from tfpipe.text.normalizing.normalizers import LowerASCII
from tfpipe.text.op import TextOp, Tokenizer
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import GAP, LEADER, LETTER, CharClasses
from tfpipe.text.splitting.splitters import Splitter
from tfpipe.text.wordpiece.keras_hub import KerasWordPieceTokenizer


def make_graph_function(op: TextOp) -> Any:
    with tf.init_scope():
        if isinstance(op, Tokenizer):
            return make_graph_tokenizer(op)
        if isinstance(op, text.RegexReplace):
            pattern, rewrite = op.to_re2()
            return lambda texts: tf.strings.regex_replace(texts, pattern, rewrite, op.replace_all)
        if isinstance(op, LowerASCII):
            return tf.strings.lower
        tensorflow_text = strings.import_tensorflow_text(type(op).__name__)
        if isinstance(op, text.NormalizeUTF8):
            return lambda texts: tensorflow_text.normalize_utf8(texts, op.form)
        return lambda texts: tensorflow_text.case_fold_utf8(texts)


def make_graph_tokenizer(op: Tokenizer) -> GraphTokenizer | GraphSubwords:
    if isinstance(op, text.WordPieceTokenizer):
        return GraphWordPiece(op)
    if isinstance(op, KerasWordPieceTokenizer):
        return GraphKerasWordPiece(op)
    if isinstance(op, text.UnigramTokenizer) and op.mode == "viterbi":
        return GraphUnigram(op)
    if isinstance(op, text.HuggingFaceTokenizer):
        return GraphPipeline(op)
    if isinstance(op, text.WhitespaceTokenizer):
        return GraphTokenizer(strings.split_at_whitespace)
    if isinstance(op, Splitter) and op.classes is not None:
        return GraphTokenizer(partial(_split_by_classes, classes=op.classes))
    if isinstance(op, text.RegexTokenizer):
        keep_pattern = op.keep_delim_pattern and re2.translate_pattern(op.keep_delim_pattern, full_match=True)
        delimiter = re2.translate_pattern(op.delim_pattern)
        return GraphTokenizer(partial(_split_by_pattern, delimiter=delimiter, keep_pattern=keep_pattern))
    name = "UnigramTokenizer in greedy mode" if isinstance(op, text.UnigramTokenizer) else type(op).__name__
    raise Error(f"{name} has no exact TensorFlow equivalent. Encode in Python, as data.features(list) does.")


class GraphTokenizer(tf.Module):
    """Splits a string tensor of any shape into a ragged tensor of tokens."""

    def __init__(self, split: strings.SplitFunction) -> None:
        super().__init__()
        self._split = split

    def __call__(self, texts: Any) -> Any:
        return strings.apply_at_any_rank(lambda flat: self._split(strings.check_utf8(flat)), texts)


def _split_by_classes(texts: Tensor, classes: CharClasses) -> Any:
    """The graph equivalent of `char_classes.split_by_classes`, which uses the same table."""
    chars = tf.strings.unicode_decode(texts, "UTF-8", errors="strict")
    range_starts = np.flatnonzero(np.diff(classes.by_code_point.astype(np.int32), prepend=-1)).astype(np.int32)
    range_indices = tf.searchsorted(range_starts, chars.values, side="right") - 1
    char_class = tf.gather(classes.by_code_point[range_starts].astype(np.int32), range_indices)
    previous_class = tf.tensor_scatter_nd_update(
        tf.concat([[GAP], char_class], 0), chars.row_splits[:, None], tf.zeros_like(chars.row_splits, tf.int32)
    )[:-1]
    is_in_token = char_class != GAP
    continues_run = (char_class == previous_class) & (char_class >= LETTER)
    follows_leader = (char_class == LETTER) & (previous_class == LEADER)
    starts_token = is_in_token & ~(continues_run | follows_leader)
    token_starts = tf.where(tf.boolean_mask(starts_token, is_in_token))[:, 0]
    tokens = tf.RaggedTensor.from_row_starts(tf.boolean_mask(chars.values, is_in_token), token_starts, validate=False)
    row_splits = tf.gather(tf.concat([[0], tf.cumsum(tf.cast(starts_token, tf.int64))], 0), chars.row_splits)
    return tf.RaggedTensor.from_row_splits(tf.strings.unicode_encode(tokens, "UTF-8"), row_splits, validate=False)


def _split_by_pattern(texts: Tensor, delimiter: str, keep_pattern: str) -> Any:
    parts, is_delimiter = strings.split_at_matches(texts, delimiter)
    keep_mask = (
        ~is_delimiter | tf.strings.regex_full_match(parts.values, keep_pattern) if keep_pattern else ~is_delimiter
    )
    return strings.filter_values(parts, keep_mask & (parts.values != ""))
