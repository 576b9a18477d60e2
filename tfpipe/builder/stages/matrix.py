"""The embedding matrix of a build: read and pruned, or trained; and how well it covers the corpus."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import regex

from tfpipe import io
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.stages import tokenize
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.coverage import check_coverage
from tfpipe.core.kernels import BoolArray, FloatArray, IdArray, IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.fields.base import CountedVocabulary
from tfpipe.storage import checksums, file_names
from tfpipe.storage.manifest import EmbeddingMetadata
from tfpipe.storage.schema import TEXT_VOCABULARY
from tfpipe.text.words.table import WordTable, build_word_table
from tfpipe.text.words.vocabulary import Vocabulary
from tfpipe.vectors import initializers, training
from tfpipe.vectors.reader import load_vectors
from tfpipe.vectors.rows import WordSelector
from tfpipe.vectors.train_options import parse_train_options

_DIAGNOSED_WORD_COUNT = 5000
_OUTER_PUNCTUATION = regex.compile(r"^\p{P}+|(?<!\p{P})\p{P}+$")


class EmbeddingMatrix(NamedTuple):
    values: FloatArray
    metadata: EmbeddingMetadata


def read_matrix(job: Job, words: Strings, counts: IntArray, token_count: int) -> tuple[Strings, EmbeddingMatrix]:
    """Returns the words that have a row, and the matrix. `words` are those within the limits, most frequent first."""
    options = job.options
    corpus, unknown, variants = (
        build_word_table(words),
        build_word_table(filter(None, [job.encoder.unk_token])),
        WordTable(),
    )
    # To tell why words are missing, look in the file for variants of the frequent ones.
    frequent = words[:_DIAGNOSED_WORD_COUNT].tolist()
    lowered = variants.add(Strings.from_texts(word.lower() for word in frequent))
    trimmed = variants.add(Strings.from_texts(_OUTER_PUNCTUATION.sub("", word) for word in frequent))
    variant_seen = np.zeros(len(variants) + 1, np.bool_)

    def select_words(vector_words: Strings) -> BoolArray:
        variant_seen[variants.find(vector_words)] = True  # The index -1 sets the extra last element.
        return corpus.find(vector_words) >= 0 if options.limits_words else unknown.find(vector_words) < 0

    selector = WordSelector(options.vectors_encoding, options.get_word_normalizer(), select_words)
    vectors = load_vectors(options.vectors, selector, ignore_count=options.ignore_vector_count)
    has_vector = np.zeros(len(words), np.bool_)
    corpus_indices = corpus.find(vectors.words)
    has_vector[corpus_indices[corpus_indices >= 0]] = True
    missing_counts = counts[:_DIAGNOSED_WORD_COUNT] * ~has_vector[:_DIAGNOSED_WORD_COUNT]
    metadata = EmbeddingMetadata(
        dim=vectors.matrix.shape[1],
        **vectors.counts,
        word_count=len(words),
        words_covered=int(has_vector.sum()),
        words_added=int((~has_vector).sum()) if options.add_missing_words else 0,
        token_count=token_count,
        tokens_covered=int(counts[has_vector].sum()),
        tokens_diagnosed=int(missing_counts.sum()),
        tokens_lost_to_case=int(missing_counts[variant_seen[lowered]].sum()),
        tokens_lost_to_punctuation=int(missing_counts[variant_seen[trimmed]].sum()),
    )
    if options.add_missing_words:
        initializers.add_words(vectors, words[~has_vector], options.seed)
    else:
        check_coverage(metadata, words, counts, has_vector)
    if options.mask_token is not None:
        vectors.matrix.resize((len(vectors.matrix) + 1, metadata.dim), refcheck=False)
    return vectors.words, EmbeddingMatrix(vectors.matrix, metadata)


def write_matrix(
    job: Job, words: CountedVocabulary, loaded: EmbeddingMatrix | None, blocks: list[CorpusBlock], token_count: int
) -> EmbeddingMetadata:
    """Writes the `loaded` matrix or, if that is None, trains one. Returns its metadata."""
    vocab = words.vocab
    special_ids = {token_id for token_id in vocab.special_token_ids.values() if token_id is not None}
    matrix, metadata = loaded or (
        train_matrix(job, words, special_ids, blocks, token_count),
        EmbeddingMetadata(job.options.dim),
    )
    if job.options.distinct_specials:
        initializers.initialize_special_rows(matrix, sorted(special_ids - {vocab.pad_id}), job.options.seed)
    elif vocab.mask_id is not None:  # With a row of zeros, a model could not tell MASK from PAD or UNK.
        initializers.initialize_special_rows(matrix, [vocab.mask_id], job.options.seed)
    job.workspace.write_output(file_names.EMBEDDINGS, checksums.serialize_array(matrix))
    return metadata


def train_matrix(
    job: Job, vocabulary: CountedVocabulary, special_ids: set[int], blocks: list[CorpusBlock], token_count: int
) -> FloatArray:
    """Returns a matrix with a trained row for each ordinary token that occurs in train, and zeros elsewhere."""
    options, (vocab, counts) = job.options, vocabulary
    ids = np.setdiff1d(np.flatnonzero(counts), list(special_ids))
    indices = np.full(len(vocab) + 1, -1, np.int32)  # Of each id in `ids`. The last element is for the id -1.
    indices[ids] = np.arange(len(ids))
    method, work_directory = str(options.train_vectors), job.workspace.work_directory
    trainer = training.VectorTrainer(
        method=method,
        train_options=parse_train_options(options.train_options, method),
        dim=options.dim,
        epochs=options.train_epochs or training.compute_default_epochs(max(token_count, 1)),
        seed=options.seed,
        thread_count=options.train_threads,
        temp_directory=None if io.is_url(work_directory) else io.to_local_path(work_directory),
    )
    documents = (texts for block in blocks for texts in _load_train_texts(job, block, vocab, indices))
    matrix = np.zeros((len(vocab), options.dim), np.float32)
    matrix[ids] = trainer.train_vectors(documents, dict(zip(vocab.tokens[ids], counts[ids].tolist(), strict=True)))
    return matrix


def _load_train_texts(job: Job, block: CorpusBlock, vocab: Vocabulary, indices: IdArray) -> Iterator[Ragged]:
    """Yields each text field of the block's train documents as `indices[id]`, without the tokens where that is -1."""
    rows = np.flatnonzero(job.options.get_train_mask(tokenize.load_rows_and_splits(job, block)[1]))
    if not len(rows):
        return
    if not job.encoder.is_subword:  # The block has ids of its own.
        indices = indices[vocab.find_words(tokenize.load_words(job, block, TEXT_VOCABULARY))]
    for field in job.get_schema(block.source):
        if field.is_text:
            texts = tokenize.load_column(job, block, field).take(rows).map_values(indices)
            yield texts.filter_values(texts.values >= 0)
