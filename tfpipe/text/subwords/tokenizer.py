"""The base class of the subword tokenizers, and the inference of their special token ids."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import BoolArray, IdArray, IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings, TokenSpans, as_list, check_text
from tfpipe.text.alignment import AlignedPieces, Aligner, align_around_matches
from tfpipe.text.op import TokenBlock, Tokenizer, encode_blocks, to_relative_offsets
from tfpipe.text.spans import SpanBuffers, get_gaps, interleave_matches
from tfpipe.text.subwords.literals import LiteralMatcher, LiteralToken
from tfpipe.text.subwords.single_text import SingleTextEncoder
from tfpipe.text.subwords.word_cache import WordCache
from tfpipe.text.words.table import build_word_table
from tfpipe.text.words.vocabulary import Vocabulary

_MIN_BYTES_TO_CACHE = 1 << 15  # Shorter blocks repeat too few words to amortize the cache.

CONVENTIONAL_SPECIAL_TOKENS = {
    "pad_id": ("[PAD]", "<pad>", "<|pad|>", "<|padding|>"),
    "start_id": ("[CLS]", "<s>", "<bos>", "[BOS]", "<|startoftext|>", "<|begin_of_text|>"),
    "end_id": ("[SEP]", "</s>", "<eos>", "[EOS]", "<|endoftext|>", "<|end_of_text|>"),
    "unk_id": ("[UNK]", "<unk>"),
}

# Whitespace, including its representations in byte-level BPE and SentencePiece.
_MAYBE_WHITESPACE = re.compile(r"[\sĠĉĊč▁]+|<0x(09|0A|0D|20)>")

BlockEncoder = Callable[[Strings], Ragged]


class PieceBuffers(NamedTuple):
    """The output arrays to which a kernel writes the pieces of each word."""

    ids: IdArray
    starts: IntArray
    ends: IntArray
    word_splits: IntArray

    @classmethod
    def allocate(cls, capacity: int, word_count: int) -> PieceBuffers:
        return cls(np.empty(capacity, np.int32), *SpanBuffers.allocate(capacity, word_count))

    def to_pieces(self, count: int) -> AlignedPieces:
        """Returns a view of the first `count` pieces."""
        return AlignedPieces(Ragged(self.ids[:count], self.word_splits), self.starts[:count], self.ends[:count])


class SubwordTokenizer(Tokenizer):
    """A tokenizer with a fixed vocabulary. It adds no special tokens, and matches them in text only on request."""

    vocab: Vocabulary
    special_ids: list[int]  # The sorted ids of all special tokens. `vocab.pad_id` etc. must be among them.

    @property
    def vocab_size(self) -> int:
        """The number of ids in `vocab`, including special tokens."""
        return len(self.vocab)

    def token_to_id(self, token: str) -> int | None:
        """Looks up the id of one token.

        Args:
            token: The token as the vocabulary lists it, including any marker such as "##" or "▁".

        Returns:
            The id, or None if `token` is not in the vocabulary.

        Raises:
            Error: `token` is not a str, or has a lone surrogate.
        """
        return self.vocab.token_to_id(token)

    def id_to_token(self, token_id: int) -> str:
        """Looks up the token of one id.

        Args:
            token_id: The id to look up, from 0 to `vocab_size - 1`.

        Returns:
            The token as the vocabulary lists it.

        Raises:
            Error: `token_id` is not an integer, or is out of range.
        """
        return self.vocab.id_to_token(token_id)

    def encode(self, text: str) -> list[int]:
        """Converts one text to token ids, without adding special tokens.

        Args:
            text: The text to encode. A special token in it, such as "[SEP]", is encoded as ordinary text.

        Returns:
            The token ids.

        Raises:
            Error: `text` is not a str, has a lone surrogate or exceeds 1 GB.
        """
        ids = self._single_encoder(check_text(text)) if self._single_encoder else None
        return self.encode_block(Strings.from_text(text)).values.tolist() if ids is None else ids

    def create_single_encoder(self) -> SingleTextEncoder | None:
        """Returns a fast encoder for one short text, or None if this tokenizer has none."""
        return None

    @cached_property
    def _single_encoder(self) -> SingleTextEncoder | None:
        return self.create_single_encoder()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_single_encoder"}

    def encode_batch(self, texts: Iterable[str], allow_special: Iterable[str] = ()) -> Ragged:
        """Converts many texts to token ids on multiple threads, without adding special tokens.

        Args:
            texts: The texts to encode.
            allow_special: The special tokens, such as `["[SEP]"]`, that become their own ids where a text contains
                them. All others are encoded as ordinary text.

        Returns:
            A ragged array with one row of ids for each text. Its `values` and `row_splits` are NumPy arrays, and its
            `to_list()` returns lists.

        Raises:
            Error: `texts` or `allow_special` is a single str, `texts` contains a text that `encode` rejects, or an item
                of `allow_special` is not a special token of this model.
        """
        return encode_blocks(self.create_block_encoder(allow_special), texts)

    def decode(self, ids: Iterable[int]) -> str:
        """Converts token ids to text.

        Args:
            ids: The ids, as a list, a 1-D array or a 1-D tensor.

        Returns:
            The text, including any special tokens. Normalization, such as lowercasing, is not reversed.

        Raises:
            Error: `ids` is not one-dimensional, or an id is not an integer or is out of range.
        """
        return self.detokenize(self.vocab.get_token_texts(ids))

    def find_piece_ids(self, tokens: Sequence[str]) -> IdArray:
        """Returns the id of each of `tokens`. Raises an Error if one is not in the vocabulary."""
        ids = self.vocab.find(Strings.from_texts(tokens))
        if (ids < 0).any():
            raise Error(f"{quote_text(tokens[int(ids.argmin())])} is not a piece of this model.")
        return ids

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        ids = self.encode_block(texts)
        return TokenSpans(self.vocab.tokens[ids.values], ids.row_splits)

    def tokenize_block_with_offsets(self, texts: Strings) -> TokenBlock:
        ids, starts, ends = self.align(texts)
        offsets = to_relative_offsets(texts, starts, ends, ids.row_splits)
        return TokenBlock(*offsets, ids.row_splits, lambda *_: self.vocab.tokens[ids.values])

    def get_word_start_mask(self) -> BoolArray:
        """Returns whether each id starts a word. Special tokens do; a text's first piece may not be marked."""
        raise NotImplementedError

    @cached_property
    def whitespace_ids(self) -> tuple[int, ...]:
        """The ids whose tokens decode to whitespace only."""
        candidates = (i for i, token in enumerate(self.vocab) if _MAYBE_WHITESPACE.fullmatch(token))
        return tuple(i for i in candidates if not self.decode([i]).strip())

    def contains_special_token(self, texts: Strings, *, include_unk: bool = True) -> BoolArray:
        """Returns whether each text contains the text of a special token. UNK counts only with `include_unk`."""
        matches = self._special_token_matcher.find(texts)[1]
        if include_unk or self.vocab.unk_id is None:
            return matches.lengths > 0
        return matches.lengths > matches.count_value(self.vocab.unk_id)

    def count_dropped_bytes(self, texts: Strings) -> IntArray:
        """Returns, for each text, the number of bytes dropped because the model has no piece for them and no UNK."""
        return np.zeros(len(texts), np.int64)

    def create_block_encoder(
        self, allow_special: Iterable[str] = (), *, is_split_into_words: bool = False
    ) -> BlockEncoder:
        """Returns a function like `encode_block` that caches words across blocks, with one cache for each thread.

        Args:
            allow_special: The special tokens that become their own ids where a text contains them.
            is_split_into_words: If True, each text is one word of a pre-split sentence, and gets the ids that
                transformers gives it under the option of this name. A byte-level model thus prefixes a space to every
                word, including the first. A row is empty if normalization removes its word.
                `ids.merge_rows(sentence_splits)` gives the sentences.
        """
        cache, matcher = WordCache(), self._create_matcher(self.resolve_special_tokens(allow_special))
        return lambda texts: encode_with_literals(texts, matcher, lambda parts: self.encode_block(parts, cache))

    def resolve_special_tokens(self, special_tokens: Iterable[str]) -> frozenset[int]:
        """Returns the ids of `special_tokens`. Raises Error if one is not a special token of this model."""
        special_tokens = as_list(special_tokens)
        ids = {self.vocab[i]: i for i in self.special_ids} if special_tokens else {}
        for token in special_tokens:
            if token not in ids:
                examples = ", ".join(map(quote_text, list(ids)[:20]))
                raise Error(
                    f"{quote_text(token)} is not a special token of this model, which has {len(ids):,}: {examples}."
                )
        return frozenset(ids[token] for token in special_tokens)

    @cached_property
    def _special_token_matcher(self) -> LiteralMatcher:
        return self._create_matcher(self.special_ids)

    def _create_matcher(self, ids: Iterable[int]) -> LiteralMatcher:
        return LiteralMatcher([LiteralToken(self.vocab[i], i) for i in ids])

    def encode_block(self, texts: Strings, cache: WordCache | None = None) -> Ragged:
        """Returns one row of ids for each text. `cache` keeps the ids of words between calls."""
        return encode_by_words(self.split_words(texts), self.encode_words, cache)

    def split_words(self, texts: Strings) -> TokenSpans:
        """Splits texts at boundaries that no piece can cross, so that a word's ids do not depend on its context."""
        raise NotImplementedError

    def encode_words(self, words: Strings) -> Ragged:
        """Returns one row of ids for each word from `split_words`."""
        raise NotImplementedError

    def create_aligner(self, allow_special: Iterable[str] = ()) -> Aligner:
        """Returns a function that gives the ids of `create_block_encoder`, with their byte ranges."""
        matcher = self._create_matcher(self.resolve_special_tokens(allow_special))
        return partial(align_around_matches, matcher.find, self.align)

    def align(self, texts: Strings) -> AlignedPieces:
        """Encodes `texts`, and returns the ids with the byte range of each piece in the original text."""
        raise NotImplementedError


def encode_by_words(words: TokenSpans, encode_words: BlockEncoder, cache: WordCache | None) -> Ragged:
    """Returns one row of ids for each row of `words`. A large block is encoded through a word cache."""
    if len(words.tokens.data) < _MIN_BYTES_TO_CACHE:
        return encode_words(words.tokens).merge_rows(words.row_splits)
    return (cache or WordCache()).encode(words, encode_words)


def encode_with_literals(texts: Strings, literals: LiteralMatcher, encode: BlockEncoder) -> Ragged:
    """Encodes each match of `literals` as its id, and each segment between matches as a separate text."""
    if literals:
        matches, ids = literals.find(texts)
        if len(ids.values):
            return interleave_matches(encode(get_gaps(texts, matches).tokens), ids)
    return encode(texts)


def infer_special_ids(tokens: Strings) -> list[int]:
    """Returns the ids of the conventionally named special tokens, for a file format that does not declare them."""
    conventional = [token for group in CONVENTIONAL_SPECIAL_TOKENS.values() for token in group]
    return np.flatnonzero(build_word_table([*conventional, "[MASK]", "<mask>"]).find(tokens) >= 0).tolist()


def build_subword_vocabulary(tokens: Strings, special_ids: Collection[int], **explicit_ids: int | None) -> Vocabulary:
    """Builds the vocabulary of a subword model.

    Each of `pad_id`, `start_id`, `end_id` and `unk_id` that is not in `explicit_ids` is set to the conventionally named
    token among `special_ids`, if there is one. Then `fill_missing_special_ids` applies.
    """
    vocab = Vocabulary(tokens, **explicit_ids)
    ids_by_token = {tokens[i]: i for i in special_ids}
    for id_name, candidates in CONVENTIONAL_SPECIAL_TOKENS.items():
        if id_name not in explicit_ids:
            setattr(vocab, id_name, next((ids_by_token[token] for token in candidates if token in ids_by_token), None))
    return fill_missing_special_ids(vocab)


def fill_missing_special_ids(vocab: Vocabulary) -> Vocabulary:
    """Sets a missing `pad_id` to `end_id`, then a missing `start_id` to `pad_id`, in place. Returns `vocab`."""
    if vocab.pad_id is None:
        vocab.pad_id = vocab.end_id
    if vocab.start_id is None:
        vocab.start_id = vocab.pad_id  # As T5 does.
    return vocab
