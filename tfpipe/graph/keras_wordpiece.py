"""The graph equivalent of `KerasWordPieceTokenizer`."""

from typing import Any

import tensorflow as tf

from tfpipe.core.tensors import Tensor
from tfpipe.graph import strings
from tfpipe.graph.subwords import GraphSubwords
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import GAP, ISOLATED, iter_code_point_ranges
from tfpipe.text.wordpiece.keras_hub import MAX_WORD_BYTES, NONSPACING_MARK, KerasWordPieceTokenizer
from tfpipe.text.wordpiece.tokenizer import CONTINUATION


class GraphKerasWordPiece(GraphSubwords):
    def __init__(self, op: KerasWordPieceTokenizer) -> None:
        super().__init__(list(op.vocab))
        self._tensorflow_text = strings.import_tensorflow_text("WordPiece")
        self._lowercase, self._strip_accents = op.lowercase, op.strip_accents
        self._isolated_pattern = strings.make_char_class_pattern(op.classes.by_code_point == ISOLATED)
        self._gap_pattern = strings.make_char_class_pattern(op.classes.by_code_point == GAP)
        # TF Text needs distinct pieces. No word has a tab, so none matches these placeholders.
        pieces = [piece or f"\t{i}" for i, piece in enumerate(op.matchable_pieces)]
        self._matcher = self._tensorflow_text.FastWordpieceTokenizer(
            pieces, CONTINUATION, MAX_WORD_BYTES, tf.int32, "[UNK]", no_pretokenization=True
        )

    def _encode(self, texts: Tensor) -> Any:
        texts = strings.check_utf8(texts)
        if self._strip_accents:
            marks = re2.format_character_set(iter_code_point_ranges(NONSPACING_MARK))
            texts = tf.strings.regex_replace(self._tensorflow_text.normalize_utf8(texts, "NFD"), marks, "")
        texts = tf.strings.regex_replace(texts, self._isolated_pattern, r" \0 ")
        words = tf.strings.split(tf.strings.regex_replace(texts, self._gap_pattern, " "))
        values = self._tensorflow_text.case_fold_utf8(words.values) if self._lowercase else words.values
        return strings.merge_rows(self._matcher.tokenize(values), words)
