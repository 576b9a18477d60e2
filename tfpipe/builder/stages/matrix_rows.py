"""The embedding matrix of a vocabulary whose ids are already fixed, by a word list or by --extend_vocab."""

import dataclasses

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.stages import matrix
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.matrix import EmbeddingMatrix
from tfpipe.core.errors import Error
from tfpipe.core.kernels import FloatArray, IntArray
from tfpipe.fields.base import CountedVocabulary
from tfpipe.storage import checksums, file_names
from tfpipe.storage.manifest import EmbeddingMetadata
from tfpipe.text.words.table import build_word_table
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS
from tfpipe.vectors import initializers
from tfpipe.vectors.alignment import align_vectors


def write_listed_matrix(
    job: Job, vocabulary: CountedVocabulary, blocks: list[CorpusBlock], token_count: int
) -> EmbeddingMetadata | None:
    """Writes the matrix of a word list, if an option gives one. A word without a vector has a row of zeros."""
    options, vocab = job.options, vocabulary.vocab
    if (values := options.vocab.matrix) is not None:  # Only an appended mask token lacks a row.
        mask_rows = initializers.make_random_rows(values, vocab.tokens[len(values) :], options.seed)
        return _write_matrix(job, np.concatenate([values, mask_rows]), EmbeddingMetadata(values.shape[1]))
    if options.vectors is None:
        return matrix.write_matrix(job, vocabulary, None, blocks, token_count) if options.train_vectors else None
    ids = _get_word_ids(vocabulary)
    rows, metadata = _read_rows(job, vocabulary, ids, token_count)
    if not metadata.words_covered:
        raise Error(f"--vectors has no vector for any of the {len(ids):,} words of the vocabulary.")
    values = np.zeros((len(vocab), metadata.dim), np.float32)
    values[ids] = rows
    return matrix.write_matrix(job, vocabulary, EmbeddingMatrix(values, metadata), blocks, token_count)


def write_extended_matrix(
    job: Job, old_matrix: FloatArray, vocabulary: CountedVocabulary, blocks: list[CorpusBlock], token_count: int
) -> EmbeddingMetadata:
    """Writes `old_matrix` and a row for each appended word. The counts in `vocabulary` are those of the new texts."""
    options, (old_size, dim) = job.options, old_matrix.shape
    new_ids, metadata = np.arange(old_size, len(vocabulary.vocab)), EmbeddingMetadata(dim)
    if len(new_ids) and options.train_vectors:
        rows = _train_aligned_rows(job, old_matrix, vocabulary, blocks, token_count)
    elif len(new_ids) and options.vectors is not None:
        job = dataclasses.replace(job, options=options.with_values(add_missing_words=True))
        rows, metadata = _read_rows(job, vocabulary, new_ids, int(vocabulary.counts[new_ids].sum()))
        if metadata.dim != dim:
            raise Error(f"--vectors has {metadata.dim:,} values for a word, but the matrix in --reuse has {dim:,}.")
    else:
        rows = initializers.make_random_rows(old_matrix, vocabulary.vocab.tokens[new_ids], options.seed)
    return _write_matrix(job, np.concatenate([old_matrix, rows]), metadata)


def _get_word_ids(vocabulary: CountedVocabulary) -> IntArray:
    special_ids = [token_id for token_id in vocabulary.vocab.special_token_ids.values() if token_id is not None]
    return np.setdiff1d(np.arange(len(vocabulary.vocab)), special_ids)


def _read_rows(job: Job, vocabulary: CountedVocabulary, ids: IntArray, token_count: int) -> EmbeddingMatrix:
    """Returns the row in --vectors of each of `ids`, or zeros."""
    vocab, counts = vocabulary
    ranked_ids = ids[np.argsort(-counts[ids], kind="stable")]
    words, (values, metadata) = matrix.read_matrix(job, vocab.tokens[ranked_ids], counts[ranked_ids], token_count)
    indices = build_word_table(words).find(vocab.tokens[ids])
    return EmbeddingMatrix(values[np.where(indices < 0, 0, indices + len(SPECIAL_TOKENS))], metadata)


def _train_aligned_rows(
    job: Job, old_matrix: FloatArray, vocabulary: CountedVocabulary, blocks: list[CorpusBlock], token_count: int
) -> FloatArray:
    """Trains vectors on the new texts, and returns those of the appended words in the space of `old_matrix`."""
    ids, counts = _get_word_ids(vocabulary), vocabulary.counts
    old_ids = ids[(ids < len(old_matrix)) & (counts[ids] > 0)]
    if not len(shared_ids := old_ids[old_matrix[old_ids].any(axis=1)]):
        raise Error(
            "The new texts have no word with a vector in --reuse, so --train_vectors cannot relate new rows to the "
            "old ones. Omit it to get random rows."
        )
    special_ids = set(range(len(counts))) - set(ids.tolist())
    trained = matrix.train_matrix(job, vocabulary, special_ids, blocks, token_count)
    weights = np.log1p(counts[shared_ids])  # The vector of a frequent word is less noisy.
    return align_vectors(trained[len(old_matrix) :], trained[shared_ids], old_matrix[shared_ids], weights)


def _write_matrix(job: Job, values: FloatArray, metadata: EmbeddingMetadata) -> EmbeddingMetadata:
    job.workspace.write_output(file_names.EMBEDDINGS, checksums.serialize_array(values))
    return metadata
