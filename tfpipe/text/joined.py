"""Tokenizes a prompt and its target as one text, as a language model reads them.

Separately, GPT-2 tokenizes "Answer: " and "Oslo" as `Answer`, `:`, `Ġ` and `Os`, `lo`. The joined text has `ĠOslo`.
"""

from typing import NamedTuple, cast

import numpy as np

from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.core.strings import Strings
from tfpipe.text.encoder import Encoder
from tfpipe.text.subwords.token_sizes import TokenSizes
from tfpipe.text.subwords.tokenizer import SubwordTokenizer

_TARGET_PLACEHOLDER = "a"  # Substitutes for the first character of a target that is not generated yet.


class JoinedIds(NamedTuple):
    """The ids of joined texts. `targets` begins at the first token that overlaps the target.

    Attributes:
        boundaries: The stored field `boundary`, from which the ids of each text alone can be restored.
    """

    prompts: Ragged
    targets: Ragged
    boundaries: Ragged


class JoinedEncoder:
    """Encodes prompts joined with their targets. The tokenizer of `encoder` must be a subword model."""

    def __init__(self, encoder: Encoder) -> None:
        tokenizer = cast(SubwordTokenizer, encoder.tokenizer)
        self._normalize, self._encode = encoder.normalize, encoder.create_block_encoder(tokenizer.vocab.find)
        self._token_sizes = TokenSizes(tokenizer)

    def encode(self, prompts: Strings, targets: Strings, prompts_alone: Ragged) -> JoinedIds:
        """Encodes each normalized prompt and its target as one text, and splits the ids where the target begins.

        `prompts_alone` has the ids of each prompt encoded separately.
        """
        joined, targets_alone = self._encode(Strings.join_rows([prompts, targets])), self._encode(targets)
        starts, stops = joined.row_splits[:-1], joined.row_splits[1:]
        rows, sizes = np.arange(len(joined)), self._token_sizes.measure_rows(prompts_alone)
        bounds = starts + self._token_sizes.count_tokens_within(joined, rows, sizes)[0]
        prompt_ids, target_ids = slice_rows(joined, starts, bounds), slice_rows(joined, bounds, stops)

        # A boundary stores only the ids that differ between the joined and the separate encodings.
        prefix_lengths = get_common_prefix_lengths(prompt_ids, prompts_alone)
        suffix_lengths = get_common_prefix_lengths(_reverse_rows(target_ids), _reverse_rows(targets_alone))[::-1]
        tails = slice_rows(prompts_alone, prompts_alone.row_splits[:-1] + prefix_lengths, prompts_alone.row_splits[1:])
        heads = slice_rows(targets_alone, targets_alone.row_splits[:-1], targets_alone.row_splits[1:] - suffix_lengths)
        columns = [prompt_ids.lengths - prefix_lengths, target_ids.lengths - suffix_lengths, tails.lengths]
        counts = np.stack(columns, axis=1)
        differs = counts.any(axis=1) | (heads.lengths > 0)
        headers = Ragged(counts[differs].ravel().astype(np.int32), compute_offsets(3 * differs))
        return JoinedIds(prompt_ids, target_ids, Ragged.join_rows([headers, tails, heads]))

    def encode_prompts(self, prompts: list[str]) -> Ragged:
        """Returns the ids that each prompt had in training: without final whitespace that joins the next token."""
        texts = self._normalize(Strings.from_texts(prompts))
        placeholders = Strings.from_texts([_TARGET_PLACEHOLDER if text[-1:].isspace() else "" for text in texts])
        return self.encode(texts, placeholders, self._encode(texts)).prompts


def slice_rows(ids: Ragged, starts: IntArray, stops: IntArray) -> Ragged:
    """Returns ids.values[starts[i]:stops[i]] as row i. The ranges must be in order, and disjoint."""
    bounds = np.append(np.stack([starts, stops], axis=1).ravel(), len(ids.values))
    return Ragged(ids.values, bounds).take(2 * np.arange(len(starts)))


def _reverse_rows(ids: Ragged) -> Ragged:
    """Reverses each row, and the order of the rows."""
    return Ragged(ids.values[::-1], len(ids.values) - ids.row_splits[::-1])


def get_common_prefix_lengths(first: Ragged, second: Ragged) -> IntArray:
    """Returns the length of the longest common prefix of each pair of rows."""
    lengths = np.minimum(first.lengths, second.lengths)
    row_splits = compute_offsets(lengths)
    columns = np.arange(row_splits[-1]) - np.repeat(row_splits[:-1], lengths)
    first_ids, second_ids = (ids.values[np.repeat(ids.row_splits[:-1], lengths) + columns] for ids in (first, second))
    differences = np.append(np.flatnonzero(first_ids != second_ids), row_splits[-1])
    return np.minimum(differences[np.searchsorted(differences, row_splits[:-1])], row_splits[1:]) - row_splits[:-1]
