"""The base classes of text operations: conversion to TensorFlow, JSON serialization and multithreaded batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tfpipe.core.kernels import IdArray, IntArray, kernel
from tfpipe.core.ragged import ArrayBuilder, Ragged, compute_offsets
from tfpipe.core.strings import BLOCK_BYTES, Strings, TokenSpans, as_list
from tfpipe.core.threads import map_ordered

if TYPE_CHECKING:
    import tensorflow as tf


class TextOp:
    """The base class of normalizers and tokenizers."""

    def as_tf(self) -> Callable[[tf.Tensor], tf.Tensor | tf.RaggedTensor]:
        """Returns this operation as a TensorFlow function, for `Dataset.map` or a serving graph.

        Returns:
            A function of a string tensor, with the same results as in Python. A normalizer returns strings, and a
            tokenizer returns ragged tokens. A subword tokenizer's function also has `encode`, which returns ids.

        Raises:
            Error: The operation has no exact TensorFlow equivalent, as with Jieba, greedy Unigram, BPE and patterns
                that RE2 matches differently; or it needs the `text` extra, which is not installed.
        """
        from tfpipe.graph.ops import make_graph_function

        return make_graph_function(self)

    def to_config(self) -> dict[str, Any]:
        """Returns the JSON-serializable input of `from_config`, including any model."""
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


def to_batch(texts: Iterable[str]) -> list[str] | Strings:
    """Returns `texts` as a list, or unchanged if it is a `Strings`. Raises an Error for a single str."""
    return texts if isinstance(texts, Strings) else as_list(texts)


def encode_blocks(encode: Callable[[Strings], Ragged], texts: Iterable[str]) -> Ragged:
    """Applies `encode` to blocks of `texts` on all cores, and concatenates the rows."""
    texts = to_batch(texts)
    return Ragged.concatenate(map_blocks(encode, texts), len(texts))


def map_blocks[Result](function: Callable[[Strings], Result], texts: list[str] | Strings) -> Iterator[Result]:
    """Applies `function` to one or more blocks of `texts` on all cores, and yields the results in order.

    Each thread encodes its own chunk as UTF-8, which needs the GIL, while the other threads run kernels.
    """
    if isinstance(texts, Strings):
        return map_ordered(function, texts.split_into_blocks())
    if len(texts) < 32:
        return map_ordered(function, Strings.from_texts(texts).split_into_blocks())
    sample = Strings.from_texts(texts[:: max(16, len(texts) // 512)])
    chunk_size = max(1, 2 * BLOCK_BYTES * len(sample) // (sample.nbytes + len(sample)))

    def map_chunk(start: int) -> list[Result]:
        chunk = Strings.from_texts(texts[start : start + chunk_size])
        return [function(block) for block in chunk.split_into_blocks(4 * BLOCK_BYTES)]

    return chain.from_iterable(map_ordered(map_chunk, range(0, len(texts), chunk_size)))


@dataclass(frozen=True, eq=False)
class TokenBlock:
    """The tokens of a block of texts, with byte offsets relative to each token's text."""

    starts: IdArray
    ends: IdArray
    row_splits: IntArray
    # It receives `starts` and `ends` as arguments, so that its closure does not keep them alive.
    get_tokens: Callable[[IdArray, IdArray], Strings]

    @property
    def tokens(self) -> Strings:
        return self.get_tokens(self.starts, self.ends)


class TokenBatch:
    """Flat arrays for a batch: the tokens of text i are those from row_splits[i] to row_splits[i + 1].

    `starts` and `ends` are byte offsets into each token's own text. It unpacks as (tokens, starts, ends, row_splits).
    """

    def __init__(self, blocks: Iterable[TokenBlock], row_count: int) -> None:
        starts, ends, lengths = ArrayBuilder(np.int32), ArrayBuilder(np.int32), []
        self._token_getters = []
        for block in blocks:
            lengths.append(np.diff(block.row_splits))
            starts.add(block.starts, len(lengths[-1]), row_count)
            ends.add(block.ends, len(lengths[-1]), row_count)
            self._token_getters.append((block.get_tokens, len(block.starts)))
        self.starts: IdArray = starts.build()
        self.ends: IdArray = ends.build()
        self.row_splits = compute_offsets(np.concatenate(lengths))

    @cached_property
    def tokens(self) -> Strings:
        getters, sizes = zip(*self._token_getters, strict=True)
        blocks = zip(getters, pairwise(compute_offsets(np.array(sizes))), strict=True)
        return Strings.concatenate([getter(self.starts[a:b], self.ends[a:b]) for getter, (a, b) in blocks])

    def __iter__(self) -> Iterator[Any]:
        return iter((self.tokens, self.starts, self.ends, self.row_splits))

    def to_list(self) -> list[list[str]]:
        return TokenSpans(self.tokens, self.row_splits).to_list()


class Tokenizer(TextOp):
    """Splits text into tokens. Offsets count UTF-8 bytes of the input text, and ends are exclusive."""

    def tokenize(self, text: str, *, keep_empty: bool = False) -> list[str]:
        """Splits one text into tokens.

        Args:
            text: The text to tokenize. It can have up to 1 GB of UTF-8.
            keep_empty: If True, a text without tokens gives `[""]` instead of `[]`.

        Returns:
            The tokens, in order.

        Raises:
            Error: `text` is not a str, has a lone surrogate or exceeds 1 GB.
        """
        tokens = self.tokenize_block(Strings.from_text(text)).tokens.tolist()
        return [""] if keep_empty and not tokens else tokens

    def tokenize_with_offsets(self, text: str, *, keep_empty: bool = False) -> tuple[list[str], list[int], list[int]]:
        """Splits one text into tokens, and computes the byte range of each.

        Args:
            text: The text to tokenize. It can have up to 1 GB of UTF-8.
            keep_empty: If True, a text without tokens gives `([""], [0], [0])` instead of three empty lists.

        Returns:
            The tuple `(tokens, starts, ends)`. Offsets count UTF-8 bytes of `text` before any normalization, and ends
            are exclusive.

        Raises:
            Error: `text` is not a str, has a lone surrogate or exceeds 1 GB; or this is a `HuggingFaceTokenizer` that
                runs in the tokenizers library, which provides no offsets.
        """
        block = self.tokenize_block_with_offsets(Strings.from_text(text))
        if keep_empty and not len(block.starts):
            return [""], [0], [0]
        return block.tokens.tolist(), block.starts.tolist(), block.ends.tolist()

    def tokenize_batch(self, texts: Iterable[str]) -> TokenBatch:
        """Splits many texts into tokens, on multiple threads.

        Args:
            texts: The texts to tokenize.

        Returns:
            A batch that unpacks as `(tokens, starts, ends, row_splits)`. Text i has the tokens from `row_splits[i]` to
            `row_splits[i + 1]`, and `starts` and `ends` are UTF-8 byte offsets into that text. Its `to_list()` returns
            one list of tokens for each text.

        Raises:
            Error: `texts` is a single str or contains a text that `tokenize` rejects; or this is a
                `HuggingFaceTokenizer` that runs in the tokenizers library, which provides no offsets.
        """
        texts = to_batch(texts)
        return TokenBatch(map_blocks(self.tokenize_block_with_offsets, texts), len(texts))

    def detokenize(self, tokens: Sequence[str]) -> str:
        """Joins `tokens` into a text that could have produced them."""
        return " ".join(tokens)

    def tokenize_block(self, texts: Strings) -> TokenSpans:
        """Returns the tokens of a block of texts."""
        raise NotImplementedError

    def tokenize_block_with_offsets(self, texts: Strings) -> TokenBlock:
        """Returns the tokens of a block of texts, with their byte offsets."""
        raise NotImplementedError


def to_relative_offsets(
    texts: Strings, starts: IntArray, ends: IntArray, row_splits: IntArray
) -> tuple[IdArray, IdArray]:
    """Converts `starts` and `ends` from offsets into `texts.data` to offsets into each token's text."""
    relative = np.empty((2, len(starts)), np.int32)
    _subtract_text_starts(texts.starts, starts, ends, row_splits, relative)
    return relative[0], relative[1]


@kernel
def _subtract_text_starts(
    text_starts: IntArray, starts: IntArray, ends: IntArray, row_splits: IntArray, relative: IdArray
) -> None:
    """Writes the relative starts to `relative[0]` and the relative ends to `relative[1]`."""
    for row in range(len(text_starts)):
        text_start = text_starts[row]
        for i in range(np.uint64(row_splits[row]), np.uint64(row_splits[row + 1])):
            relative[0, i], relative[1, i] = starts[i] - text_start, ends[i] - text_start
