"""The rows of an embedding matrix that are word vectors: searched by cosine similarity, or converted for gensim."""

from typing import Any

import numpy as np

from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import FloatArray, IntArray
from tfpipe.core.strings import check_text
from tfpipe.text.encoder import Encoder
from tfpipe.text.normalizing.normalizers import normalize_text
from tfpipe.text.words.vocabulary import Vocabulary
from tfpipe.vectors.gensim_models import import_gensim_models


class VectorIndex:
    """The tokens that have a vector. That excludes special tokens, and rows of zeros, whose cosine is undefined."""

    def __init__(self, vocab: Vocabulary, matrix: FloatArray, encoder: Encoder) -> None:
        self._vocab, self._matrix, self._encoder = vocab, matrix, encoder
        self._norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))  # np.linalg.norm would copy the matrix.
        # Of the ids that share a text, only the one that a lookup returns is included.
        self._has_vector = (self._norms > 0) & (vocab.find_words(vocab.tokens) == np.arange(len(vocab)))
        if encoder.subword_tokenizer:
            self._has_vector[encoder.subword_tokenizer.special_ids] = False

    def find_query_ids(self, word: str, encoded_ids: list[int]) -> list[int]:
        """Returns the ids whose vectors represent `word`. `encoded_ids` is its encoding as a text.

        A one-token encoding takes precedence over an equal token, so that "cat" is "▁cat" and not the suffix "cat".
        """
        check_text(word)
        texts = (word, normalize_text(self._encoder.normalizers, word))
        token_ids = [token_id for token_id in map(self._vocab.token_to_id, texts) if token_id is not None]
        for token_id in [*encoded_ids, *token_ids] if len(encoded_ids) == 1 else token_ids:
            if self._has_vector[token_id]:
                return [token_id]
        if encoded_ids and self._has_vector[encoded_ids].all():
            return encoded_ids
        raise Error(f"{quote_text(word)} has no vector: {self._describe_missing_vector(token_ids[:1] or encoded_ids)}.")

    def _describe_missing_vector(self, ids: list[int]) -> str:
        if not ids:
            return "it has no tokens"
        token_id = next(token_id for token_id in ids if not self._has_vector[token_id])
        token = quote_text(self._vocab[token_id])
        if token_id == self._vocab.unk_id:
            return f"{'it' if len(ids) == 1 else 'a part of it'} is not in the vocabulary"
        if self._norms[token_id] or token_id in self._vocab.special_token_ids.values():
            return f"{token} is a special token"
        return f"the row of {token} is all zeros, as for a token that does not occur in train"

    def find_neighbors(self, query_ids: list[int], count: int) -> list[tuple[str, float]]:
        """Returns the `count` other tokens nearest to the mean vector of `query_ids`. Ties are in id order."""
        query = self._matrix[query_ids].mean(axis=0)
        is_candidate = self._has_vector.copy()
        is_candidate[query_ids] = False
        ids = np.flatnonzero(is_candidate)
        cosines = (self._matrix @ query)[ids] / (self._norms[ids] * (np.linalg.norm(query) or 1))
        threshold = np.partition(cosines, -count)[-count] if count < len(ids) else -np.inf
        nearest = np.flatnonzero(cosines >= threshold)
        nearest = nearest[np.argsort(-cosines[nearest], kind="stable")[:count]]
        return list(zip(self._vocab.tokens[ids[nearest]], cosines[nearest].clip(-1, 1).tolist(), strict=True))

    def to_keyed_vectors(self, counts: IntArray) -> Any:
        """Returns a copy of the vectors as gensim's KeyedVectors. `counts` has the frequency of each id."""
        ids = np.flatnonzero(self._has_vector)
        vectors = import_gensim_models("to_keyed_vectors()").KeyedVectors(self._matrix.shape[1])
        # add_vectors would copy the matrix twice more.
        vectors.index_to_key, vectors.vectors = self._vocab.tokens[ids].tolist(), self._matrix[ids]
        vectors.key_to_index = {token: index for index, token in enumerate(vectors.index_to_key)}
        vectors.next_index, vectors.expandos["count"] = len(ids), counts[ids].astype(np.int64)
        return vectors
