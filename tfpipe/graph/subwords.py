"""WordPiece and SentencePiece Unigram tokenizers built on TF Text ops."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

from tfpipe import text
from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray
from tfpipe.core.strings import Strings
from tfpipe.core.tensors import Tensor
from tfpipe.graph import strings
from tfpipe.text.normalizing.charmap import MARKER, CharMap
from tfpipe.text.normalizing.normalizers import STABLE
from tfpipe.text.splitting import re2
from tfpipe.text.splitting.char_classes import (
    CODE_POINT_COUNT,
    GAP,
    ISOLATED,
    LETTER,
    iter_code_point_ranges,
    split_by_classes,
)
from tfpipe.text.splitting.re2 import SPLIT_MARKER
from tfpipe.text.unigram import model as unigram_model
from tfpipe.text.unigram.model import UnigramModel
from tfpipe.text.wordpiece import bert
from tfpipe.text.wordpiece.tokenizer import CONTINUATION

_UNKNOWN_PIECE = "[ unknown]"  # Contains a space, so no word can match it.
_PROBED_CODE_POINTS = 0x20000  # Higher code points are rare, and take the slow path.


class GraphSubwords(tf.Module):
    """Splits strings of any shape into ragged pieces. It is a tf.Module, so that a SavedModel tracks its tables."""

    def __init__(self, pieces: list[str]) -> None:
        super().__init__()
        self._pieces = tf.constant(pieces)

    def __call__(self, texts: Any) -> Any:
        return tf.gather(self._pieces, self.encode(texts))

    def encode(self, texts: Any) -> Any:
        """Returns ragged int32 ids instead of pieces."""
        return strings.apply_at_any_rank(self._encode, texts)

    def _encode(self, texts: Tensor) -> Any:
        """Encodes a vector of strings. The op fails if one is not valid UTF-8."""
        raise NotImplementedError


class GraphWordPiece(GraphSubwords):
    """WordPiece with a fast path through the TF Text op that both splits words and matches pieces.

    That op's rules differ for some characters and for long words. Texts that contain those are encoded again on a slow
    path, which splits the words first. Using the slow path for all texts takes twice as long.
    """

    def __init__(self, op: text.WordPieceTokenizer) -> None:
        super().__init__(list(op.vocab))
        self._tensorflow_text = strings.import_tensorflow_text("WordPiece")
        self._max_chars, self._unk_id = op.max_word_chars, op.vocab.unk_id
        self._lower_case = strings.make_lowercase_function() if op.lower_case else None
        self._word_matcher = self._make_matcher(op, 4 * op.max_word_chars, split_words=False)
        self._text_matcher = self._make_matcher(op, op.max_word_chars, split_words=True)
        char_classes = op.classes.by_code_point
        self._isolated_char_pattern = strings.make_char_class_pattern(char_classes == ISOLATED)
        self._splits_identically = self._probe_word_splitting(char_classes)
        self._is_fast_path_char = self._splits_identically & (op.normalizer.classes.by_code_point == STABLE)
        self._is_fast_path_char[ord("A") : ord("Z") + 1] = True
        is_common = strings.IS_ASCII.copy()  # With every separator in it, the pattern would be too large.
        is_common[0x3000:0x3004] = is_common[0x4E00:0xA000] = True
        is_separator, max_chars = is_common & (char_classes != LETTER), min(op.max_word_chars // 4, 25)
        word = f"{strings.make_char_class_pattern(~is_separator)}{{0,{max_chars}}}"
        self._short_words_pattern = f"(?:{word}{strings.make_char_class_pattern(is_separator)})*{word}"

    def _make_matcher(self, op: text.WordPieceTokenizer, max_bytes: int, *, split_words: bool) -> Any:
        return self._tensorflow_text.FastWordpieceTokenizer(
            _replace_unusable_pieces(op, max_bytes),
            CONTINUATION,
            max_bytes,
            tf.int32,
            _UNKNOWN_PIECE,
            no_pretokenization=not split_words,
        )

    def _probe_word_splitting(self, char_classes: Any) -> BoolArray:
        """Returns a mask of the code points at which TF Text splits words as `char_classes` does.

        TF Text uses the Unicode version of its bundled ICU, so each character c is probed: "a" + c + "a" is one, two or
        three words.
        """
        codes = np.flatnonzero(strings.IS_SCALAR_VALUE[:_PROBED_CODE_POINTS]).astype(np.int32)
        probes = tf.strings.unicode_encode(np.pad(codes[:, None], [(0, 0), (1, 1)], constant_values=ord("a")), "UTF-8")
        tokenizer = self._tensorflow_text.FastWordpieceTokenizer(["a", "[UNK]"], token_out_type=tf.int32)
        splits_identically = np.zeros(CODE_POINT_COUNT, np.bool_)
        word_counts = tokenizer.tokenize(probes).row_lengths().numpy()
        splits_identically[codes] = np.array([0, LETTER, GAP, ISOLATED])[word_counts] == char_classes[codes]
        return splits_identically

    def _encode(self, texts: Tensor) -> Any:
        is_normalized = strings.contains_only(texts, self._is_fast_path_char)
        lowered = tf.strings.lower(texts) if self._lower_case else texts
        rows = tf.where(~is_normalized)
        normalized = self._normalize(strings.check_utf8(tf.gather_nd(texts, rows)))
        texts = tf.tensor_scatter_nd_update(lowered, rows, normalized)
        is_fast_path = tf.tensor_scatter_nd_update(
            is_normalized, rows, strings.contains_only(normalized, self._splits_identically)
        )
        ids = self._text_matcher.tokenize(texts)
        # TF Text limits words in bytes, so it may emit UNK for a word that is within the limit in characters.
        rows = tf.unique(tf.searchsorted(ids.row_splits, tf.where(ids.values == self._unk_id)[:, 0], "right") - 1).y
        are_short = tf.strings.regex_full_match(tf.gather(texts, rows), self._short_words_pattern)
        is_fast_path = tf.tensor_scatter_nd_update(
            is_fast_path, rows[:, None], are_short & tf.gather(is_fast_path, rows)
        )
        slow_rows = tf.where(~is_fast_path)
        return strings.replace_rows(ids, slow_rows, self._encode_by_words(tf.gather_nd(texts, slow_rows)))

    def _normalize(self, texts: Tensor) -> Tensor:
        texts = tf.strings.regex_replace(texts, _to_re2_pattern(bert.CONTROLS), "")
        if self._lower_case is None:
            return texts
        texts = self._tensorflow_text.normalize_utf8(texts, "NFD")
        return self._lower_case(tf.strings.regex_replace(texts, _to_re2_pattern(bert.ACCENTS), ""))

    def _encode_by_words(self, texts: Tensor) -> Any:
        words = strings.split_at_whitespace(tf.strings.regex_replace(texts, self._isolated_char_pattern, r" \0 "))
        # TF Text limits words in bytes. A word over the character limit is replaced by one over the byte limit.
        too_long = tf.where(tf.strings.length(words.values, unit="UTF8_CHAR") > self._max_chars)
        placeholders = tf.fill(tf.shape(too_long)[:1], "x" * (4 * self._max_chars + 1))
        pieces = self._word_matcher.tokenize(tf.tensor_scatter_nd_update(words.values, too_long, placeholders))
        return strings.merge_rows(pieces, words)


def _to_re2_pattern(character_set: str) -> str:
    return re2.format_character_set(iter_code_point_ranges(character_set))


def _replace_unusable_pieces(op: text.WordPieceTokenizer, max_bytes: int) -> list[str]:
    """Returns the vocabulary with placeholders for the pieces that TF Text mishandles.

    Those are duplicated, too long, not a single word, or contain NUL. The tokenizer never emits them.
    """
    canonical_ids = op.vocab.find(op.vocab.tokens)
    bodies = Strings.from_texts([piece.removeprefix(CONTINUATION) for piece in op.vocab])
    words = split_by_classes(bodies, op.classes)
    is_one_word = np.diff(words.row_splits) == 1
    is_one_word[is_one_word] = words.tokens.sizes[words.row_splits[:-1][is_one_word]] == bodies.sizes[is_one_word]
    is_usable = is_one_word & (bodies.sizes <= max_bytes) & (canonical_ids == np.arange(len(bodies)))
    pieces = [
        piece if is_usable[i] and "\0" not in body and len(body) <= op.max_word_chars else f"[{i}]"
        for i, (piece, body) in enumerate(zip(op.vocab, bodies, strict=True))
    ]
    pieces[op.vocab.unk_id or 0] = _UNKNOWN_PIECE
    return pieces


def _make_sentencepiece_tokenizer(model: UnigramModel, out_type: Any) -> Any:
    data = unigram_model.to_sentencepiece(model)
    try:  # A SavedModel shares one resource among models that have the same name.
        name = f"unigram_{xxhash.xxh3_64_hexdigest(data)}"
        return strings.import_tensorflow_text("Unigram").SentencepieceTokenizer(data, out_type=out_type, name=name)
    except tf.errors.OpError as error:
        raise Error(f"TF Text rejects this Unigram model: {error.message}") from None


class GraphUnigram(GraphSubwords):
    """Normalizes, then segments each word as the kernel does, so that rounding and tie-breaking are identical."""

    def __init__(self, op: text.UnigramTokenizer) -> None:
        model = op.model
        super().__init__(model.pieces)
        self._splits_words, self._normalizer = op.splits_into_words, None
        # Symbols are passed as normal pieces with scores, since TF Text's older SentencePiece scores them differently.
        unnormalized_model = dataclasses.replace(
            model,
            scores=op.scores.tolist(),
            special_ids=op.special_ids,
            symbol_ids=[],
            charmap=CharMap(b"", False, False),
        )
        self._segmenter = _make_sentencepiece_tokenizer(unnormalized_model, tf.int32)
        if model.charmap is not None:  # A model without pieces returns the normalized text as unknown pieces.
            pieces = ["<unk>", *dict.fromkeys([*model.charmap.symbols, MARKER])]
            symbol_ids = list(range(1, len(model.charmap.symbols) + 1))
            normalizer_model = UnigramModel(
                pieces, [0.0] * len(pieces), {"unk_id": 0}, charmap=model.charmap, symbol_ids=symbol_ids
            )
            self._normalizer = _make_sentencepiece_tokenizer(normalizer_model, tf.string)

    def _encode(self, texts: Tensor) -> Any:
        texts = strings.check_utf8(texts)
        if self._normalizer is None:
            words = strings.split_at_whitespace(texts)
        else:
            texts = tf.strings.reduce_join(self._normalizer.tokenize(texts), axis=1)
            if self._splits_words:
                texts = tf.strings.regex_replace(texts, MARKER, SPLIT_MARKER + rb"\0")
            words = tf.strings.split(texts, SPLIT_MARKER)
        return strings.merge_rows(self._segmenter.tokenize(words.values), words)
