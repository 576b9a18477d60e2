"""The graph equivalent of `LiteralMatcher`, which finds added and special tokens in text."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpipe.core.tensors import Tensor
from tfpipe.graph import strings
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.re2 import SPLIT_MARKER
from tfpipe.text.subwords.literals import LiteralToken


class GraphLiterals(tf.Module):
    def __init__(self, literals: Sequence[LiteralToken]) -> None:
        super().__init__()
        self._index_table = None
        if any(literal.enabled for literal in literals):
            # RE2 takes the first alternative that matches. An extra, last literal represents all other text.
            sorted_literals = sorted(literals, key=lambda literal: (-len(literal.text), literal.id))
            token_texts, *columns = zip(*sorted_literals, LiteralToken("", enabled=False), strict=True)
            self._ids, self._lstrip, self._rstrip, self._keep_mask = map(tf.constant, columns)
            self._pattern = "|".join(map(re2.escape_literal, token_texts[:-1]))
            self._index_table = strings.make_lookup_table(
                token_texts[:-1], list(range(len(sorted_literals))), len(sorted_literals)
            )

    def encode_around(self, texts: Tensor, encode: strings.SplitFunction) -> Any:
        """Maps each literal in `texts` to its id, and applies `encode` separately to each span between literals."""
        if self._index_table is None:
            return encode(texts)
        parts, _ = strings.split_at_matches(strings.check_utf8(texts), self._pattern)
        keep_mask = tf.gather(self._keep_mask, self._index_table.lookup(parts.values))
        marked = tf.where(keep_mask, tf.strings.join([SPLIT_MARKER, parts.values, SPLIT_MARKER]), parts.values)
        parts, is_literal = strings.split_at_separators(strings.join_rows(parts.with_values(marked)))
        literal_indices = self._index_table.lookup(tf.where(is_literal, parts.values, ""))
        gaps, whitespace = tf.where(is_literal, "", parts.values), strings.make_whitespace_pattern() + "+"
        for strip_flags, shift, pattern in (
            (self._lstrip, -1, whitespace + r"\z"),
            (self._rstrip, 1, r"\A" + whitespace),
        ):
            should_strip = tf.roll(tf.gather(strip_flags, literal_indices), shift, 0)
            gaps = tf.where(should_strip, tf.strings.regex_replace(gaps, pattern, ""), gaps)
        literal_ids = tf.gather(self._ids, tf.boolean_mask(literal_indices, is_literal))
        literal_ids = tf.RaggedTensor.from_row_lengths(literal_ids, tf.cast(is_literal, tf.int64), validate=False)
        return strings.merge_rows(tf.concat([encode(gaps), literal_ids], axis=1), parts)
