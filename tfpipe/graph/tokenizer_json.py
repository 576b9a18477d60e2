"""The graph equivalent of a tokenizer.json's WordPiece or Unigram pipeline."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfpipe import text
from tfpipe.core.errors import Error
from tfpipe.core.tensors import Tensor
from tfpipe.graph import strings
from tfpipe.graph.literals import GraphLiterals
from tfpipe.graph.subwords import GraphSubwords, GraphWordPiece
from tfpipe.graph.viterbi import GraphSegmenter
from tfpipe.text.bpe.model import BytePairModel
from tfpipe.text.huggingface import normalizers
from tfpipe.text.huggingface.library import LibraryPipeline
from tfpipe.text.huggingface.unigram import MetaspaceUnigram
from tfpipe.text.normalizing.charmap import MARKER
from tfpipe.text.normalizing.normalizers import STABLE, Normalizer
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import GAP
from tfpipe.text.splitting.re2 import SPLIT_MARKER


class GraphPipeline(GraphSubwords):
    def __init__(self, op: text.HuggingFaceTokenizer, allowed_ids: frozenset[int] = frozenset()) -> None:
        super().__init__(list(op.vocab))
        pipeline = op.create_pipeline(allowed_ids)
        if isinstance(pipeline, LibraryPipeline) or isinstance(model := pipeline.components.model, BytePairModel):
            reason = pipeline.unsupported_feature if isinstance(pipeline, LibraryPipeline) else "a BPE model"
            raise Error(
                f"A tokenizer.json with {reason} has no exact TensorFlow equivalent. "
                "Encode in Python, as data.features(list) does."
            )
        self._raw_literals = GraphLiterals(pipeline.raw_matcher.literals)
        self._normalized_literals = GraphLiterals(pipeline.normalized_matcher.literals)
        self._normalizers = list(map(_make_graph_normalizer, pipeline.components.normalizers))
        self._model = _GraphMetaspaceUnigram(model) if isinstance(model, MetaspaceUnigram) else GraphWordPiece(model)

    def _encode(self, texts: Tensor) -> Any:
        return self._raw_literals.encode_around(texts, self._encode_parts)

    def _encode_parts(self, texts: Tensor) -> Any:
        texts = strings.check_utf8(texts) if self._normalizers else texts
        for normalize in self._normalizers:
            texts = normalize(texts)
        return self._normalized_literals.encode_around(texts, self._model.encode)


class _GraphMetaspaceUnigram(tf.Module):
    def __init__(self, model: MetaspaceUnigram) -> None:
        super().__init__()
        self._splits_at_whitespace = bool(model.classes.by_code_point[ord(" ")] == GAP)
        self._segment = GraphSegmenter(model.segmenter)

    def encode(self, texts: Tensor) -> Any:
        texts = strings.check_utf8(texts)
        if self._splits_at_whitespace:
            words = strings.split_at_whitespace(tf.strings.regex_replace(texts, MARKER, " " + MARKER))
        else:
            words = tf.strings.split(
                tf.strings.regex_replace(texts, f"[ {MARKER}]", SPLIT_MARKER + MARKER.encode()), SPLIT_MARKER
            )
            words = strings.filter_values(words, words.values != "")
        is_marked = tf.strings.substr(words.values, 0, len(MARKER.encode())) == MARKER
        return strings.merge_rows(self._segment(tf.where(is_marked, words.values, MARKER + words.values)), words)


def _make_graph_normalizer(op: Normalizer) -> strings.RewriteFunction:
    whitespace = strings.make_whitespace_pattern() + "+"
    match op:
        case normalizers.Precompiled():
            return _GraphPrecompiled(op)
        case normalizers.Lowercase():
            return strings.make_lowercase_function()
        case normalizers.StripAccents():
            return _make_replacer(strings.make_char_class_pattern(op.classes.by_code_point != STABLE), "")
        case normalizers.ReplaceString():
            return _make_replacer(re2.escape_literal(op.old), op.new)
        case normalizers.ReplaceSpaces():
            return _make_replacer("  +", op.new)
        case normalizers.StripWhitespace():
            ends = [(op.left, r"\A" + whitespace), (op.right, whitespace + r"\z")]
            return _make_replacer("|".join(pattern for is_enabled, pattern in ends if is_enabled), "")
        case normalizers.Unicode9Normalizer():
            return partial(
                _normalize_around, re2.translate_pattern(normalizers.UNNORMALIZED_AFTER_UNICODE_9), op.as_tf()
            )
    return op.as_tf()


def _make_replacer(pattern: str, replacement: str) -> strings.RewriteFunction:
    return lambda texts: tf.strings.regex_replace(texts, pattern, replacement.replace("\\", "\\\\"))


def _normalize_around(pattern: str, normalize: strings.RewriteFunction, texts: Tensor) -> Tensor:
    """Applies `normalize` to the spans of `texts` that do not match `pattern`."""
    parts, is_match = strings.split_at_matches(texts, pattern)
    return strings.join_rows(parts.with_values(tf.where(is_match, parts.values, normalize(parts.values))))


class _GraphPrecompiled(tf.Module):
    def __init__(self, op: normalizers.Precompiled) -> None:
        super().__init__()
        self._rules = strings.make_lookup_table(tf.constant(list(op.rules), tf.string), np.arange(len(op.rules)) + 1, 0)
        self._replacements = tf.constant(["", *op.rules.values()])
        self._is_stable = op.classes.by_code_point == STABLE
        self._grapheme_pattern = re2.translate_pattern(normalizers.GRAPHEME)

    def __call__(self, texts: Tensor) -> Tensor:
        return strings.rewrite_where(texts, ~strings.contains_only(texts, self._is_stable), self._rewrite)

    def _rewrite(self, texts: Tensor) -> Tensor:
        graphemes = tf.strings.split(
            tf.strings.regex_replace(texts, self._grapheme_pattern, rb"\0" + SPLIT_MARKER), SPLIT_MARKER
        )
        distinct, grapheme_indices = tf.unique(graphemes.values)
        chars = tf.strings.unicode_split(distinct, "UTF-8")
        results = strings.join_rows(chars.with_values(self._apply_rules(chars.values, chars.values)))
        is_short = tf.strings.length(distinct) <= normalizers.SHORT_GRAPHEME_BYTES
        for size in range(normalizers.SHORT_GRAPHEME_BYTES, 0, -1):  # The shortest matching prefix takes precedence.
            results = tf.where(is_short, self._apply_rules(tf.strings.substr(distinct, 0, size), results), results)
        return strings.join_rows(graphemes.with_values(tf.gather(results, grapheme_indices)))

    def _apply_rules(self, keys: Tensor, defaults: Tensor) -> Tensor:
        """Returns the replacement for each of `keys`, or its entry in `defaults` if it has no rule."""
        rule_indices = self._rules.lookup(keys)
        return tf.where(rule_indices > 0, tf.gather(self._replacements, rule_indices), defaults)
