"""A tokenizer whose model runs in the sentencepiece library: BPE, or any model with added tokens."""

import base64
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from tfpipe.core.errors import Error
from tfpipe.core.kernels import BoolArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings, TokenSpans
from tfpipe.text.alignment import AlignedPieces, Aligner, align_around_matches
from tfpipe.text.normalizing.charmap import MARKER, CharMap
from tfpipe.text.normalizing.splicing import AlignedTexts
from tfpipe.text.spans import get_gaps, interleave_matches
from tfpipe.text.splitting.char_classes import get_word_start_classes, split_by_classes
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken
from tfpipe.text.subwords.tokenizer import BlockEncoder, SubwordTokenizer, build_subword_vocabulary, encode_by_words
from tfpipe.text.subwords.word_cache import WordCache
from tfpipe.text.unigram.model import convert_proto, parse_proto


class SentencePieceTokenizer(SubwordTokenizer):
    """Normalizes and splits text natively, and passes each distinct word to the sentencepiece library.

    Args:
        model: The serialized ModelProto. Its control pieces are the special tokens.
        special_token_ids: "pad_id", "start_id" and the other special token ids.
        added_tokens: The pieces that are matched before the model runs. `enabled` is False for a special token.
        prefixes_segments: If True, the text after an added token gets the model's leading space, unless it has one.
    """

    def __init__(
        self,
        model: bytes,
        special_token_ids: dict[str, int | None],
        added_tokens: Sequence[LiteralToken] = (),
        prefixes_segments: bool = True,
    ) -> None:
        import sentencepiece

        self._arguments = (model, special_token_ids, tuple(added_tokens), prefixes_segments)
        self.added_tokens, self.prefixes_segments = added_tokens, prefixes_segments
        proto = parse_proto(model)
        parsed = convert_proto(proto)
        self._charmap, self._pieces = parsed.charmap or CharMap(), parsed.pieces
        special_ids = {*parsed.special_ids, parsed.special_token_ids["unk_id"]}
        self.special_ids = sorted(special_ids - {token.id for token in added_tokens if token.enabled})
        self.vocab = build_subword_vocabulary(Strings.from_texts(parsed.pieces), self.special_ids, **special_token_ids)
        self._bytes_by_id = {piece_id: bytes([byte]) for byte, piece_id in enumerate(parsed.byte_ids)}
        self._matcher = self._create_added_token_matcher(())
        # Words are independent unless a piece, or a run of unknown text, can continue from a word into a space.
        self._splits_into_words = MARKER in parsed.pieces and not any(
            MARKER in piece.lstrip(MARKER) for piece in parsed.pieces
        )
        normalizer = proto.normalizer_spec  # `_charmap` has already normalized the library's input.
        normalizer.precompiled_charsmap = b""
        normalizer.add_dummy_prefix = normalizer.remove_extra_whitespaces = False
        if hasattr(proto, "self_test_data"):  # Before version 0.2.3, the library runs those samples on loading.
            proto.ClearField("self_test_data")
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
        except (RuntimeError, ValueError) as error:
            raise Error(f"the sentencepiece library cannot load this model ({error}).") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def _create_added_token_matcher(self, ids: Iterable[int]) -> LiteralMatcher:
        """Returns a matcher for the special tokens in `ids`, and for the added tokens that are not special."""
        added = {token.id: token for token in self.added_tokens}
        allowed = [added.get(i, LiteralToken(self._pieces[i], i))._replace(enabled=True) for i in ids]
        return LiteralMatcher([*allowed, *(token for token in added.values() if token.enabled)])

    def create_block_encoder(
        self, allow_special: Iterable[str] = (), *, is_split_into_words: bool = False, follows_token: bool = False
    ) -> BlockEncoder:
        """With `follows_token`, each text is encoded as if a special token preceded it."""
        matcher = self._create_added_token_matcher(self.resolve_special_tokens(allow_special))
        return partial(self._encode, matcher=matcher, cache=WordCache(), follows_token=follows_token)

    def encode_block(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        return self._encode(texts, self._matcher, cache)

    def _encode(
        self, texts: Strings, matcher: LiteralMatcher, cache: WordCache | None, follows_token: bool = False
    ) -> Ragged:
        matches, match_ids = matcher.find(texts)
        normalized = self._normalize(get_gaps(texts, matches), follows_token=follows_token).texts
        return interleave_matches(encode_by_words(self._split(normalized), self.encode_words, cache), match_ids)

    def _normalize(self, segments: TokenSpans, *, follows_token: bool = False, aligned: bool = False) -> AlignedTexts:
        """Normalizes the `segments` between added tokens, and removes the leading spaces that they must not get."""
        source = segments.tokens
        texts, origins = self._charmap.apply_aligned(source, aligned=aligned)
        if not self._charmap.add_dummy_prefix:
            return AlignedTexts(texts, origins)
        starts_with_space = np.zeros(len(source), np.bool_)
        starts_with_space[source.find_prefix(b" ")] = True
        if self._charmap.remove_extra_whitespaces:  # The prefix has replaced any leading space.
            removes_prefix = ~starts_with_space & (not self.prefixes_segments)
        else:
            removes_prefix = starts_with_space | (not self.prefixes_segments)
        if not follows_token:
            removes_prefix[segments.row_splits[:-1]] = False
        starts = np.minimum(texts.starts + removes_prefix, texts.ends)
        return AlignedTexts(Strings(texts.data, starts, texts.ends), origins)

    def _split(self, normalized: Strings) -> TokenSpans:
        """Splits before each run of spaces: "a  b c" gives "a", "  b" and " c"."""
        if not self._splits_into_words:
            return TokenSpans(normalized, np.arange(len(normalized) + 1))
        spans = split_by_classes(normalized, get_word_start_classes())
        words, row_splits = spans
        is_start = np.append(True, words.data[words.ends - 1] != ord(" "))
        is_start[row_splits] = True
        if is_start.all():
            return spans
        merged = Strings(words.data, words.starts[is_start[:-1]], words.ends[is_start[1:]])
        return TokenSpans(merged, compute_offsets(is_start.astype(np.int64))[row_splits])

    def encode_words(self, words: Strings) -> Ragged:
        return Ragged.from_lists(self._run_model(words, int))

    def _run_model(self, words: Strings, return_type: type) -> list[list[Any]]:
        """Returns the ids or, if `return_type` is str, the pieces of each word. Blocks already run on all cores."""
        return self._processor.encode(words.tolist(), return_type=return_type, num_threads=1) if len(words) else []

    def create_aligner(self, allow_special: Iterable[str] = ()) -> Aligner:
        return partial(self._align, self._create_added_token_matcher(self.resolve_special_tokens(allow_special)))

    def align(self, texts: Strings) -> AlignedPieces:
        return self._align(self._matcher, texts)

    def _align(self, matcher: LiteralMatcher, texts: Strings) -> AlignedPieces:
        matches = matcher.find(texts)
        normalized = self._normalize(get_gaps(texts, matches[0]), aligned=True)
        words, row_splits = self._split(normalized.texts)
        ids = self.encode_words(words)
        # The library returns the text of an unknown piece, so the sizes of a word's pieces add up to its own.
        pieces = [piece.replace(MARKER, " ") for word in self._run_model(words, str) for piece in word]
        sizes = np.where(np.isin(ids.values, list(self._bytes_by_id)), 1, Strings.from_texts(pieces).sizes)
        offsets = compute_offsets(sizes)
        starts = offsets[:-1] + np.repeat(words.starts - offsets[ids.row_splits[:-1]], ids.lengths)
        origins: Any = normalized.origins
        aligned = AlignedPieces(ids.merge_rows(row_splits), origins[starts], origins[starts + sizes])
        return align_around_matches(lambda _: matches, lambda _: aligned, texts)

    def decode(self, ids: Iterable[int]) -> str:
        parts = [self._bytes_by_id.get(i) or self._pieces[i].encode() for i in self.vocab.validate_ids(ids)]
        text = b"".join(parts).decode("utf-8", "replace").replace(MARKER, " ")
        return text.removeprefix(" ") if self._charmap.add_dummy_prefix else text

    def detokenize(self, tokens: Sequence[str]) -> str:
        return self.decode(self.find_piece_ids(tokens))

    def get_word_start_mask(self) -> BoolArray:
        starts = np.array([piece.startswith(MARKER) for piece in self._pieces])
        starts[[*self.special_ids, *(token.id for token in self.added_tokens)]] = True
        return starts

    def to_config(self) -> dict[str, Any]:
        return {
            "model": base64.b64encode(self._arguments[0]).decode(),
            "special_token_ids": self._arguments[1],
            "added_tokens": [[x.text, x.id, x.lstrip, x.rstrip, x.enabled] for x in self.added_tokens],
            "prefixes_segments": self.prefixes_segments,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        added_tokens = [LiteralToken(*token) for token in config["added_tokens"]]
        model = base64.b64decode(config["model"])
        return cls(model, config["special_token_ids"], added_tokens, config["prefixes_segments"])
