"""Initializes the embedding rows of words that have no pretrained vector."""

import numpy as np
import xxhash

from tfpipe.core.kernels import FloatArray
from tfpipe.core.strings import Strings
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS
from tfpipe.vectors.reader import WordVectors

_SCALE_SAMPLE_ROWS = 1 << 14


def add_words(vectors: WordVectors, words: Strings, seed: int) -> None:
    """Appends a row for each of `words`: computed from subwords if the model has them, otherwise random."""
    size, scale = len(vectors.matrix), _compute_scale(vectors.matrix)
    vectors.matrix.resize((size + len(words), vectors.matrix.shape[1]), refcheck=False)
    for row, word in zip(vectors.matrix[size:], words, strict=True):
        if vectors.compute_subword_vector is not None:
            row[:] = vectors.compute_subword_vector(word)
        if not row.any():  # Also a word too short to have an n-gram.
            row[:] = _make_random_row(word, len(row), scale, seed)
    vectors.words = Strings.concatenate([vectors.words, words])


def make_random_rows(matrix: FloatArray, words: Strings, seed: int) -> FloatArray:
    """Returns a random row for each of `words`, with about the norm of the rows of `matrix`."""
    dim, scale = matrix.shape[1], _compute_scale(matrix)
    return np.array([_make_random_row(word, dim, scale, seed) for word in words], np.float32).reshape(-1, dim)


def initialize_special_rows(matrix: FloatArray, ids: list[int], seed: int) -> None:
    """Gives the special tokens `ids` random rows, so that a model with frozen embeddings can distinguish them."""
    scale = _compute_scale(matrix)
    for token_id in ids:
        matrix[token_id] = _make_random_row(f" special {token_id}", matrix.shape[1], scale, seed)


def _compute_scale(matrix: FloatArray) -> float:
    """Returns the root mean square of sampled word rows, so that a new row has about the same norm as the others."""
    rows = matrix[len(SPECIAL_TOKENS) :: len(matrix) // _SCALE_SAMPLE_ROWS + 1].astype(np.float64)
    return float(np.sqrt(np.mean(rows**2))) if rows.any() else 0.1


def _make_random_row(word: str, dim: int, scale: float, seed: int) -> FloatArray:
    # Seeded by the word, so its row does not depend on which other words are missing.
    return np.random.default_rng([seed, xxhash.xxh3_64_intdigest(word.encode())]).normal(0, scale, dim)
