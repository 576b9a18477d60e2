"""The builder of a plain text. A document's first text, pair and target share it, a tokenizer and a vocabulary."""

from collections.abc import Sequence

import numpy as np

from tfpipe.core.kernels import Array, BoolArray, IdArray, IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.fields.base import (
    DocumentCounters,
    EncodedColumns,
    FieldBuilder,
    TokenizeContext,
)
from tfpipe.fields.counts import VocabularyLimits
from tfpipe.fields.whitespace import COLLAPSED_WHITESPACE, find_collapsed_whitespace
from tfpipe.readers.documents import DocumentColumns, join_list_cells
from tfpipe.storage.schema import TOKENS
from tfpipe.text.normalizing.normalizers import Normalizer, normalize_block
from tfpipe.text.splitting.whitespace import is_whitespace_only
from tfpipe.text.words.vocabulary import Vocabulary

TOKENIZE_BLOCK_BYTES = 1 << 19


class TextBuilder(FieldBuilder):
    field = TOKENS
    can_be_invalid = False

    def find_blank_rows(self, cells: DocumentColumns) -> BoolArray | None:
        return is_whitespace_only(self.get_texts(cells))

    def normalize(self, cells: DocumentColumns, normalizers: Sequence[Normalizer]) -> DocumentColumns:
        return {self.flag: normalize_strings(self.get_texts(cells), normalizers)}

    def get_texts(self, cells: DocumentColumns) -> Strings:
        return join_list_cells(cells[self.flag])

    def tokenize(self, cells: DocumentColumns, context: TokenizeContext) -> EncodedColumns:
        texts = self.get_texts(cells)
        return {self.field: encode_texts(texts, np.arange(len(texts) + 1), context)}

    @property
    def vocabulary_limits(self) -> VocabularyLimits | None:
        return VocabularyLimits(self.options.min_count, self.options.word_limit) if self.options.limits_words else None

    def lookup_ids(self, vocab: Vocabulary, words: Strings) -> IdArray:
        return vocab.find_words_or_unk(words)

    def finalize_ids(self, ids: Ragged, vocab: Vocabulary) -> tuple[Ragged, DocumentCounters]:
        return ids, {"unknown_tokens": ids.count_value(-1 if vocab.unk_id is None else vocab.unk_id)}


def encode_texts(texts: Strings, row_splits: IntArray, context: TokenizeContext) -> Ragged:
    """Returns a row of ids for each text. `row_splits` groups `texts` into documents, for the counters."""
    encode = context.encoder.create_block_encoder(context.get_word_table(TOKENS).add)
    count_subword_anomalies(texts, row_splits, context)
    return Ragged.concatenate(map(encode, texts.split_into_blocks(TOKENIZE_BLOCK_BYTES)), len(texts))


def normalize_strings(texts: Strings, normalizers: Sequence[Normalizer]) -> Strings:
    """Applies the normalizers. Most text is normalized already, and is then not copied."""
    blocks = texts.split_into_blocks(1 << 20) if normalizers else []
    results = [normalize_block(normalizers, block) for block in blocks]
    return texts if all(new is old for new, old in zip(results, blocks, strict=True)) else Strings.concatenate(results)


def count_subword_anomalies(texts: Strings, row_splits: IntArray, context: TokenizeContext) -> None:
    """Counts the documents that contain a special token's text, and the bytes that the model has no piece for.

    `row_splits` groups `texts` into documents.
    """
    tokenizer, counters = context.encoder.subword_tokenizer, context.counters
    if tokenizer is None:
        return

    def sum_by_document(numbers: Array) -> IntArray:
        return np.diff(compute_offsets(numbers)[row_splits])

    with_unk = tokenizer.contains_special_token(texts)
    without_unk = tokenizer.contains_special_token(texts, include_unk=False) if with_unk.any() else with_unk
    for name, mask in (("spell_specials", with_unk), ("spell_specials_beside_unk", without_unk)):
        counters[name] = (sum_by_document(mask) > 0) | counters.get(name, False)
    if (has_layout := find_collapsed_whitespace(tokenizer, texts)).any():
        counters[COLLAPSED_WHITESPACE] = (sum_by_document(has_layout) > 0) | counters.get(COLLAPSED_WHITESPACE, False)
    counters["dropped_bytes"] = sum_by_document(tokenizer.count_dropped_bytes(texts)) + counters.get("dropped_bytes", 0)
