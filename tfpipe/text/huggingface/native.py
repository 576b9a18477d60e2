"""Runs a tokenizer.json in tfpipe's kernels, with the same order of steps as the tokenizers library."""

from functools import partial

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.alignment import AlignedPieces, Aligner, align_around_matches
from tfpipe.text.bpe.model import BytePairModel
from tfpipe.text.huggingface.normalizers import PrefixSpace
from tfpipe.text.huggingface.recognition import NativeComponents, UnsupportedFeatureError
from tfpipe.text.huggingface.tokenizer_json import TokenizerSpec
from tfpipe.text.huggingface.unigram import MetaspaceUnigram
from tfpipe.text.normalizing.normalizers import normalize_block, normalize_text
from tfpipe.text.normalizing.offsets import align_normalized
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken
from tfpipe.text.subwords.tokenizer import BlockEncoder, encode_with_literals
from tfpipe.text.subwords.word_cache import WordCache
from tfpipe.text.wordpiece.tokenizer import WordPieceTokenizer


class NativePipeline:
    """Matches the raw added tokens, normalizes the gaps, matches the normalized added tokens, and runs the model.

    Args:
        allowed_ids: The special tokens that are matched as added tokens. All others are encoded as ordinary text.
        is_split_into_words: If True, a byte-level model adds a space before each text.

    Raises:
        UnsupportedFeatureError: The added tokens need the tokenizers library.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        components: NativeComponents,
        allowed_ids: frozenset[int] = frozenset(),
        is_split_into_words: bool = False,
    ) -> None:
        self.components, self._tokens = components, spec.tokens.copy()
        adds_prefix_space = components.prefix_space or (is_split_into_words and spec.is_byte_level)
        self._prefix_normalizers = [PrefixSpace()] if adds_prefix_space else []
        raw_tokens, normalized_tokens = [], []
        for token in spec.added_tokens:
            is_enabled = not token.special or token.id in allowed_ids
            literal = LiteralToken(token.content, token.id, token.lstrip, token.rstrip, is_enabled)
            if is_enabled and token.single_word:
                raise UnsupportedFeatureError("an added token that must be a single word")
            if token.normalized:
                normalized_tokens.append(literal._replace(text=normalize_text(components.normalizers, token.content)))
                self._tokens[token.id] = normalized_tokens[-1].text  # The library decodes the normalized form.
            else:
                raw_tokens.append(literal)
        self.raw_matcher, self.normalized_matcher = LiteralMatcher(raw_tokens), LiteralMatcher(normalized_tokens)
        # WordPieceTokenizer normalizes after it splits words, so there is no normalized text to search.
        if self.normalized_matcher and isinstance(components.model, WordPieceTokenizer):
            raise UnsupportedFeatureError("an added token that is matched after BertNormalizer")
        for matcher in filter(None, (self.raw_matcher, self.normalized_matcher)):
            texts = [literal.text for literal in matcher.literals]
            if "" in texts or len(set(texts)) < len(texts):
                raise UnsupportedFeatureError("added tokens that are empty or equal once normalized")
            if any(literal.rstrip for literal in matcher.literals) and any(text[0].isspace() for text in texts):
                raise UnsupportedFeatureError("added tokens that can match the same whitespace")

    def encode(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        return self._encode_with_added_tokens(texts, partial(self.components.model.encode_block, cache=cache))

    def encode_text(self, text: str) -> list[int]:
        has_extra_steps = self.raw_matcher or self.normalized_matcher or self._prefix_normalizers
        if has_extra_steps or isinstance(self.components.model, MetaspaceUnigram):
            return self.encode(Strings.from_text(text)).values.tolist()
        return self.components.model.encode(normalize_text(self.components.normalizers, text))

    def _encode_with_added_tokens(self, texts: Strings, encode: BlockEncoder) -> Ragged:
        """Encodes each added token as its id, and applies `encode` to the normalized text between them."""

        def encode_normalized_gaps(gaps: Strings) -> Ragged:
            return encode(normalize_block(self._prefix_normalizers, gaps))

        def encode_raw_gaps(gaps: Strings) -> Ragged:
            normalized = normalize_block(self.components.normalizers, gaps)
            return encode_with_literals(normalized, self.normalized_matcher, encode_normalized_gaps)

        return encode_with_literals(texts, self.raw_matcher, encode_raw_gaps)

    def align(self, texts: Strings) -> AlignedPieces:
        align: Aligner = partial(align_normalized, self._prefix_normalizers, self.components.model.align)
        align = partial(align_around_matches, self.normalized_matcher.find, align)
        align = partial(align_normalized, self.components.normalizers, align)
        return align_around_matches(self.raw_matcher.find, align, texts)

    def decode(self, ids: list[int]) -> str:
        return self.components.decoder(list(filter(None, map(self._tokens.__getitem__, ids))))

    def count_dropped_bytes(self, texts: Strings) -> IntArray:
        model = self.components.model
        if not (isinstance(model, BytePairModel) and model.drops_bytes):
            return np.zeros(len(texts), np.int64)

        def mark_dropped_bytes(gaps: Strings) -> Ragged:
            row_splits = compute_offsets(model.count_dropped_bytes(gaps))
            return Ragged(np.full(row_splits[-1], -1, np.int32), row_splits)

        return self._encode_with_added_tokens(texts, mark_dropped_bytes).count_value(-1)
