"""Builds the vocabularies and the embedding matrix from the word counts, in one task."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle
from tfpipe.builder.stages import counting, matrix, matrix_rows, tokenize
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.tokenizer_setup import create_subword_vocabulary
from tfpipe.core.errors import Error
from tfpipe.core.kernels import IdArray, IntArray
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered
from tfpipe.fields.base import CountedVocabulary, FieldBuilder
from tfpipe.fields.counts import MAX_UNKNOWN_WORDS, CorpusCounts, VocabularyLimits
from tfpipe.fields.words import UNK_PLACEHOLDER
from tfpipe.storage import checksums, file_names
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.manifest import EmbeddingMetadata
from tfpipe.storage.schema import EXTENSIBLE_VOCABULARIES, TEXT_VOCABULARY, WORD_LENGTHS, SchemaField
from tfpipe.text.words.sorting import rank_words
from tfpipe.text.words.vocabulary import SPECIAL_TOKENS, Vocabulary


class _WordVocabulary(NamedTuple):
    vocab: Vocabulary
    ids: IdArray  # Of each counted word, or -1.
    vectors: matrix.EmbeddingMatrix | None = None  # If it was read from a file.


class VocabularyResult(NamedTuple):
    """The manifest's entries, as JSON."""

    vocabularies: dict[str, dict[str, Any]]  # By name.
    embeddings: dict[str, Any] | None


def run_vocabulary_stages(
    job: Job, shuffles: dict[str, Shuffle], blocks: list[CorpusBlock], token_count: int
) -> VocabularyResult:
    """Sums the counts in `shuffles`, and writes the vocabularies. `token_count` is that of train."""
    limited = [(shuffles[name], _get_limits(job, builder)) for name, builder in job.vocabulary_builders.items()]
    counting.run_counting_stage(job, "Counting words", limited)
    [result] = run_stage(job, "Making vocabularies", build_vocabularies, [(shuffles, blocks, token_count)])
    return VocabularyResult(*result)


def _get_limits(job: Job, builder: FieldBuilder) -> VocabularyLimits | None:
    return None if job.options.reuse or job.options.has_word_list else builder.vocabulary_limits


def build_vocabularies(
    job: Job, shuffles: dict[str, Shuffle], blocks: list[CorpusBlock], token_count: int
) -> VocabularyResult:
    """Writes the vocabularies, their counts, the frequent unknown words and the embedding matrix."""
    dataset = StoredDataset(job.options.reuse) if job.options.reuse else None
    entries, embeddings = _copy_reused_files(job, dataset) if dataset else ({}, None)
    unknown_words = {}
    for name, builder in job.vocabulary_builders.items():
        counts = counting.load_counts(job, shuffles[name], _get_limits(job, builder))
        reused = _load_reused_vocabulary(dataset, builder.field) if dataset else None
        if name != TEXT_VOCABULARY:
            vocab = builder.build_vocabulary(counts, reused, partial(tokenize.find_row, job, blocks, builder.field))
            ids, vectors = builder.lookup_ids(vocab, counts.words), None
        else:
            counts = counts.exclude_words(_get_unk_aliases(job))
            if reused:
                vocab, ids, vectors = _reuse_word_vocabulary(job, reused.vocab, counts)
            else:
                vocab, ids, vectors = _build_word_vocabulary(job, counts, token_count)
        is_extended = _is_extended(job, name)
        if is_extended:
            vocab, ids = _append_new_words(job, name, vocab, ids, counts)
        unknown_words[name] = _get_frequent_unknown_words(counts, ids)
        if reused and len(reused.vocab) == len(vocab) and not is_extended:
            load_vocabulary(job, name, reused.vocab)
            continue
        frequencies = _compute_frequencies(vocab, ids, counts, token_count if name == TEXT_VOCABULARY else None)
        vocabulary = CountedVocabulary(vocab, frequencies)
        if reused:  # --classes appends classes too, but the reused ones then keep their counts.
            frequencies = frequencies.copy()
            frequencies[: len(reused.counts)] *= is_extended
            frequencies[: len(reused.counts)] += reused.counts
        del counts, ids  # The lookup table is about to need their memory.
        _write_vocabulary(job, name, vocab, frequencies)
        entries[name] = {"size": len(vocab), **vocab.special_token_ids}
        if reused and is_extended:
            entries[name]["reused_size"] = len(reused.vocab)
        if name == TEXT_VOCABULARY:
            metadata = _write_embeddings(job, dataset, vocabulary, vectors, blocks, token_count)
            embeddings = metadata.to_json() if metadata else None
    job.workspace.write_output(file_names.UNKNOWN_WORDS, checksums.serialize_json(unknown_words))
    return VocabularyResult(entries, embeddings)


def _is_extended(job: Job, name: str) -> bool:
    """Returns whether --extend_vocab appends to the vocabulary `name`."""
    has_pieces = name == TEXT_VOCABULARY and job.encoder.is_subword
    return job.options.extend_vocab and name in EXTENSIBLE_VOCABULARIES and not has_pieces


def _append_new_words(
    job: Job, name: str, vocab: Vocabulary, ids: IdArray, counts: CorpusCounts
) -> tuple[Vocabulary, IdArray]:
    """Returns `vocab` followed by the unknown words that pass the limits, most frequent first, and the new `ids`."""
    options, is_new = job.options, ids < 0
    min_count, limit = options.keyword_min_count, None
    if name == TEXT_VOCABULARY:
        min_count, limit = options.min_count, options.max_vocab_size and options.max_vocab_size - len(vocab)
        if vocab.unk_id is not None and vocab[vocab.unk_id] not in SPECIAL_TOKENS:  # In a text, <unk> stays UNK.
            is_new &= vocab.find(counts.words) != vocab.unk_id
    candidates = np.flatnonzero(is_new)
    ranked = candidates[rank_words(counts.words[candidates], counts.train_counts[candidates], min_count, limit)]
    ids = ids.copy()
    ids[ranked] = np.arange(len(vocab), len(vocab) + len(ranked))
    return Vocabulary(Strings.concatenate([vocab.tokens, counts.words[ranked]]), **vocab.special_token_ids), ids


def _write_embeddings(
    job: Job,
    reused: StoredDataset | None,
    vocabulary: CountedVocabulary,
    vectors: matrix.EmbeddingMatrix | None,
    blocks: list[CorpusBlock],
    token_count: int,
) -> EmbeddingMetadata | None:
    """Writes the matrix of a new or extended vocabulary, if it has one. `vocabulary` has this corpus's counts."""
    if reused:
        if reused.embeddings is None:
            return None
        return matrix_rows.write_extended_matrix(job, reused.embeddings, vocabulary, blocks, token_count)
    if job.options.has_word_list:
        return matrix_rows.write_listed_matrix(job, vocabulary, blocks, token_count)
    if vectors or job.options.train_vectors:
        return matrix.write_matrix(job, vocabulary, vectors, blocks, token_count)
    return None


def _get_unk_aliases(job: Job) -> list[str]:
    """Returns the words of the blocks' tables that stand for UNK."""
    aliases = [job.encoder.unk_token] if job.encoder.unk_token else []
    return [*aliases, UNK_PLACEHOLDER] if WORD_LENGTHS in job.get_schema("text") else aliases


def _load_reused_vocabulary(reused: StoredDataset, field: SchemaField) -> CountedVocabulary:
    name = str(field.vocabulary_name)
    if name not in reused.manifest.vocabularies:
        subject = f"categorical {field.title}" if field.is_input else name
        is_numeric = field.is_input and field.name in reused.feature_stats
        hint = f" There, {field.name} is one of the --numeric_fields." if is_numeric else ""
        raise Error(f"{reused.name} has no {subject}, so there are no ids to --reuse for these.{hint}")
    return CountedVocabulary(reused.get_vocabulary(name), reused.counts(name))


def _compute_frequencies(vocab: Vocabulary, ids: IdArray, counts: CorpusCounts, token_count: int | None) -> IntArray:
    """Returns the train count of each id. `ids` has the id of each word in `counts`, or -1."""
    frequencies = np.zeros(len(vocab) + 1, np.int64)
    np.add.at(frequencies, ids, counts.train_counts)
    frequencies = frequencies[:-1]  # The last element summed the words without an id.
    # Pruning removed rare words from `counts`, so UNK gets the remainder of `token_count`.
    if vocab.unk_id is not None and token_count is not None:
        frequencies[vocab.unk_id] += token_count - frequencies.sum()
    return frequencies


def _get_frequent_unknown_words(counts: CorpusCounts, ids: IdArray) -> list[tuple[str, int]]:
    missing = np.flatnonzero(ids < 0)
    missing = missing[rank_words(counts.words[missing], counts.total_counts[missing], limit=MAX_UNKNOWN_WORDS)]
    return [(counts.words[i][:200], int(counts.total_counts[i])) for i in missing]


def _write_vocabulary(job: Job, name: str, vocab: Vocabulary, frequencies: IntArray) -> None:
    """Writes a vocabulary and its counts, while another thread indexes it for the next stage."""

    def write_files() -> None:
        job.workspace.write_output(file_names.get_vocabulary_name(name), vocab.iter_json_chunks())
        job.workspace.write_output(file_names.get_counts_name(name), checksums.serialize_array(frequencies))

    steps: list[Any] = [write_files, lambda: load_vocabulary(job, name, vocab)]
    list(map_ordered(lambda step: step(), steps))


def load_vocabulary(job: Job, name: str, vocab: Vocabulary | None = None) -> Vocabulary:
    """Returns a cached vocabulary that many threads may search. It is read from its file unless `vocab` is given."""

    def create_indexed() -> Vocabulary:
        if vocab is not None:
            return vocab.build_index()
        return Vocabulary.from_json(job.workspace.read_output(file_names.get_vocabulary_name(name))).build_index()

    return job.workspace.get_or_create(name, create_indexed)


def _copy_reused_files(job: Job, reused: StoredDataset) -> VocabularyResult:
    """Copies the vocabularies, counts and embedding matrix of `reused`, and returns their manifest entries."""
    manifest = reused.manifest
    for name in manifest.vocabularies:
        job.workspace.write_output(
            file_names.get_vocabulary_name(name), [reused.read_file(file_names.get_vocabulary_name(name))]
        )
        job.workspace.write_output(file_names.get_counts_name(name), checksums.serialize_array(reused.counts(name)))
    if manifest.embeddings and not _is_extended(job, TEXT_VOCABULARY):
        reused.copy_file(file_names.EMBEDDINGS, job.workspace.get_output_path(file_names.EMBEDDINGS))
        job.workspace.output_entries[file_names.EMBEDDINGS] = manifest.files[file_names.EMBEDDINGS]
    entries = {
        name: dataclasses.replace(metadata, reused_size=None).to_json()
        for name, metadata in manifest.vocabularies.items()
    }
    return VocabularyResult(
        entries, EmbeddingMetadata(manifest.embeddings.dim).to_json() if manifest.embeddings else None
    )


def _reuse_word_vocabulary(job: Job, vocab: Vocabulary, counts: CorpusCounts) -> _WordVocabulary:
    return _WordVocabulary(
        vocab, vocab.find(counts.words) if job.encoder.is_subword else vocab.find_words(counts.words)
    )


def _build_word_vocabulary(job: Job, counts: CorpusCounts, token_count: int) -> _WordVocabulary:
    options, tokenizer = job.options, job.encoder.subword_tokenizer
    if tokenizer:
        vocab = create_subword_vocabulary(tokenizer, options)
        return _WordVocabulary(vocab, vocab.find(counts.words))
    if options.has_word_list:
        vocab = options.vocab.load_vocabulary()
        return _WordVocabulary(vocab, vocab.find_words(counts.words))
    ranked = rank_words(counts.words, counts.train_counts, options.min_count, options.word_limit)
    if not len(ranked) and (options.limits_words or options.vectors is None):
        raise Error(f"No word occurs {options.min_count:,} times or more (--min_count), so every token would be UNK.")
    if options.vectors is None:
        ids = np.full(len(counts.words), -1, np.int32)
        ids[ranked] = np.arange(len(SPECIAL_TOKENS), len(SPECIAL_TOKENS) + len(ranked), dtype=np.int32)
        return _WordVocabulary(_add_mask_token(job, Vocabulary.with_special_tokens(counts.words[ranked])), ids)
    words, vectors = matrix.read_matrix(job, counts.words[ranked], counts.train_counts[ranked], token_count)
    vocab = _add_mask_token(job, Vocabulary.with_special_tokens(words))
    return _WordVocabulary(vocab, vocab.find_words(counts.words), vectors)


def _add_mask_token(job: Job, vocab: Vocabulary) -> Vocabulary:
    return vocab if job.options.mask_token is None else vocab.with_mask(job.options.mask_token)
