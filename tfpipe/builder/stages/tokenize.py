"""Tokenizes each block once, to ids in the block's own word tables, and sends its word counts."""

import operator
from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import regex

from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.shuffle import Shuffle
from tfpipe.builder.stages import counting, overlap
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.dropped_rows import DropLog
from tfpipe.builder.stages.splits import assign_splits
from tfpipe.builder.stages.transform import apply_flat_map, apply_transforms, load_documents
from tfpipe.core.kernels import Array, IntArray
from tfpipe.core.moments import compute_moments
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.fields.base import DocumentCounters, TokenizeContext
from tfpipe.readers.documents import take_cells
from tfpipe.readers.invalid_rows import PROBLEMS_COLUMN
from tfpipe.storage.schema import ROW, TEXT_VOCABULARY, SchemaField
from tfpipe.text.words.table import build_word_table
from tfpipe.transforms.base import Documents, Step, TokenizedDocuments

_UNSEGMENTED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{7,}")


class TokenizeResult(NamedTuple):
    """The statistics of one block. It travels as a JSON list."""

    counters: list[dict[str, int]]  # By split.
    ranges: list[dict[str, list[float]]]  # By split: the minimum and maximum of each number and measurement.
    moments: dict[str, Any]  # The `Moments` in train of each numeric feature.
    drop_counts: dict[str, int]  # By reason.
    validations: list[Any]  # An `InvalidRowStats` for each filter of invalid rows.
    conflict_count: int
    has_duplicates: bool
    sampled_char_count: int
    unsegmented_char_count: int  # Those of the sample that are in long runs of a script without spaces.


def tokenize_block(
    job: Job, block: CorpusBlock, count_shuffles: dict[str, Shuffle], overlap_shuffle: Shuffle | None
) -> TokenizeResult:
    """Tokenizes and filters a block, saves its ids and dropped rows, and sends its word counts and digests.

    `count_shuffles` has a shuffle for each vocabulary, by name.
    """
    drop_log, context = DropLog(job, block), TokenizeContext(job.encoder, job.get_chat_encoder, block.nbytes)
    documents = _tokenize_documents(job, block, load_documents(job, block, drop_log), context)
    # Before the length filters, which drop exactly the unsegmented texts.
    sample = " ".join(text[:500] for text in _sample_texts(documents, 100))
    documents = apply_transforms(job, block, Step.TOKENIZE, documents, drop_log)
    drop_log.save()
    if overlap_shuffle:
        overlap.send_digests(job, block, documents, overlap_shuffle)

    records, counters = _make_records(job, documents)
    groups: dict[SchemaField | str, list[Array]] = {ROW: [records.rows, records.splits]}
    for field, column in records.columns.items():
        groups[field] = [scratch.narrow_dtype(column.values), column.row_splits]
    for name, shuffle in count_shuffles.items():
        words = context.tables[name].words if name in context.tables else Strings.from_texts([])
        groups[name] = scratch.flatten_cells(words)
        if name == TEXT_VOCABULARY and (tokenizer := job.encoder.subword_tokenizer):
            words = tokenizer.vocab.tokens
        columns = [column for field, column in documents.columns.items() if field.vocabulary_name == name]
        counting.send_counts(job.workspace, shuffle, block.number, words, columns, documents.is_train)
    job.workspace.save_scratch(_get_path(block), {_get_group(job, key): arrays for key, arrays in groups.items()})
    return _summarize_block(job, documents, counters, drop_log, sample)


def _tokenize_documents(
    job: Job, block: CorpusBlock, documents: Documents, context: TokenizeContext
) -> TokenizedDocuments:
    splits, cells = assign_splits(job, block, documents), dict(documents.cells)
    with block.locate_errors(documents.rows):
        for builder in (builder for builder in documents.fields if builder.is_stored):
            context.columns |= builder.tokenize(cells, context)
    if problems := context.invalid_rows:
        cells[PROBLEMS_COLUMN] = Strings.from_texts(problems.get(index, "") for index in range(len(documents)))
    return TokenizedDocuments(
        source=documents.source,
        fields=documents.fields,
        rows=documents.rows,
        cells=cells,
        splits=splits,
        is_train=job.options.get_train_mask(splits),
        columns=context.columns,
        counters=context.counters,
        measurements=context.measurements,
    )


def _make_records(job: Job, documents: TokenizedDocuments) -> tuple[TokenizedDocuments, list[dict[str, int]]]:
    """Applies each `FlatMap`. Returns the records to store, and the counters of each split.

    "documents" and "tokens" count what is stored. If that differs from the source, "source_documents" and
    "source_tokens" count the source.
    """

    def count_sizes(block: TokenizedDocuments, prefix: str = "") -> list[dict[str, int]]:
        sizes = {f"{prefix}documents": np.ones(len(block), np.int64), f"{prefix}tokens": block.token_counts}
        return sum_counters_by_split(job, sizes, block.splits)

    records, sums = documents, [sum_counters_by_split(job, documents.counters, documents.splits)]
    for flat_map in job.flat_maps:
        splits = records.splits
        records, counters = apply_flat_map(flat_map, records)
        sums += [sum_counters_by_split(job, counters, splits), count_sizes(documents, "source_")]
    sums.append(count_sizes(records))
    return records, [reduce(operator.or_, split_sums) for split_sums in zip(*sums, strict=True)]


def _summarize_block(
    job: Job, documents: TokenizedDocuments, counters: list[dict[str, int]], drop_log: DropLog, sample: str
) -> TokenizeResult:
    numbers = {field.name: column.values for field, column in documents.columns.items() if field.dtype == "float32"}
    ranges = [
        _compute_ranges({name: values[mask] for name, values in (documents.measurements | numbers).items()})
        for mask in (documents.splits == split for split in range(len(job.options.split_names)))
    ]
    return TokenizeResult(
        counters=counters,
        ranges=ranges,
        moments={
            field.name: compute_moments(numbers[field.name][documents.is_train])
            for field in documents.columns
            if field.is_input and field.dtype == "float32"
        },
        drop_counts=drop_log.counts,
        validations=drop_log.validations,
        conflict_count=drop_log.conflict_count,
        has_duplicates=drop_log.has_duplicates,
        sampled_char_count=len(sample),
        unsegmented_char_count=sum(map(len, _UNSEGMENTED.findall(sample))),
    )


def _sample_texts(documents: Documents, count: int) -> Strings:
    """Returns the first texts of at most `count` evenly spaced documents."""
    indices, builder = np.arange(0, len(documents), len(documents) // count + 1), documents.fields[0]
    return builder.get_texts({x.flag: take_cells(documents.cells[x.flag], indices) for x in builder.columns})


def sum_counters_by_split(job: Job, counters: DocumentCounters, splits: IntArray) -> list[dict[str, int]]:
    masks = (splits == split for split in range(len(job.options.split_names)))
    return [{name: int(values.sum(where=mask)) for name, values in counters.items()} for mask in masks]


def _compute_ranges(numbers: dict[str, Array]) -> dict[str, list[float]]:
    return {name: [float(values.min()), float(values.max())] for name, values in numbers.items() if len(values)}


def _get_path(block: CorpusBlock) -> str:
    return f"tokenized/{block.number}"


def _get_group(job: Job, key: SchemaField | str) -> int:
    """Returns the group of a block's scratch file that holds a field, or the words of a vocabulary."""
    return [*job.get_schema("text"), *job.vocabulary_builders].index(key)


def load_rows_and_splits(job: Job, block: CorpusBlock) -> list[Array]:
    """Returns each document's row in its source, and the index of its split."""
    return job.workspace.load_scratch(_get_path(block), _get_group(job, ROW))


def load_column(job: Job, block: CorpusBlock, field: SchemaField) -> Ragged:
    return Ragged(*job.workspace.load_scratch(_get_path(block), _get_group(job, field)))


def load_words(job: Job, block: CorpusBlock, vocabulary_name: str) -> Strings:
    """Returns the words that the block's ids index. A subword model's ids are final, so it has none."""
    return scratch.unflatten_cells(*job.workspace.load_scratch(_get_path(block), _get_group(job, vocabulary_name)))


def find_row(job: Job, blocks: list[CorpusBlock], field: SchemaField, words: Collection[str]) -> tuple[str, str]:
    """Returns the first of `words` that occurs in the field, and its file and row, for a message."""
    table = build_word_table(words)
    for block in blocks:
        if field in job.get_schema(block.source):
            block_words, ids = load_words(job, block, str(field.vocabulary_name)), load_column(job, block, field)
            if (is_match := (table.find(block_words) >= 0)[ids.values]).any():
                item = is_match.argmax()
                row = load_rows_and_splits(job, block)[0][ids.row_splits.searchsorted(item, "right") - 1]
                return block_words[ids.values[item]], block.describe_row(int(row))
    raise LookupError(words)
