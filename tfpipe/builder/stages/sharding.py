"""The last two stages: each block sends its records to their partitions, and then each shard gathers its own.

A document's position in its split is its ordinal or, shuffled, a seeded permutation of that. Shards are equal ranges
of positions. Nothing here depends on the block boundaries, and so neither do the shards.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems
from tfpipe.builder.stages import tokenize
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.vocabularies import load_vocabulary
from tfpipe.core.kernels import IdArray, IntArray, UInt64, kernel, mix_bits, u64
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.fields.base import DocumentCounters
from tfpipe.storage import file_names
from tfpipe.storage.records import encode_records
from tfpipe.storage.schema import FORMAT_2_FIELDS, LABEL, ROW, TEXT_VOCABULARY, SchemaField
from tfpipe.storage.shards import BlockLimits, write_shard

PARTITION_BYTES = 16 << 20  # What a task shuffles in memory at once.
_MAX_SHARD_BYTES = 1 << 30
_FEISTEL_ROUNDS = 4


class SplitPlan(NamedTuple):
    name: str
    document_count: int
    text_count: int  # In each document.
    shard_count: int
    is_shuffled: bool
    block_limits: BlockLimits
    shuffle: Shuffle  # Each shard is a range of its partitions.

    def get_first_positions(self, partitions: Any) -> Any:
        """Returns the position of the first document in each of `partitions`."""
        quotient, remainder = divmod(self.document_count, self.shuffle.partition_count)
        return (
            partitions * quotient
            + (partitions * remainder + self.shuffle.partition_count - 1) // self.shuffle.partition_count
        )


def plan_split(job: Job, name: str, document_count: int, token_count: int, blocks: list[CorpusBlock]) -> SplitPlan:
    """Chooses a split's number of shards and partitions."""
    # An estimate that is the same however the documents were saved.
    extra_count = sum(field.is_scalar and field not in FORMAT_2_FIELDS for field in job.get_schema("text"))
    byte_count = 2 * token_count + (52 + 24 * extra_count) * document_count
    # Shards grow with the square root of the size: 4 for 30 MB, 16 for 500 MB, 256 for 100 GB.
    by_size = max(2 ** round(math.log2(max(1, byte_count >> 21)) / 2), byte_count // _MAX_SHARD_BYTES)
    shard_count = job.options.num_shards or max(1, min(by_size, document_count))
    is_shuffled = job.options.shuffle and name == "train"
    partition_count = shard_count * (byte_count // (shard_count * PARTITION_BYTES) + 1) if is_shuffled else shard_count
    text_count = sum(field.is_text for field in job.get_schema(job.options.get_split_source(name)))
    sender_count = sum(block.source == "text" for block in blocks) if is_shuffled else len(blocks)  # --text is first.
    shuffle = Shuffle.create(
        f"records/{name}", sender_count, partition_count, column_count=1 + text_count, direct=not is_shuffled
    )
    return SplitPlan(
        name,
        document_count,
        text_count,
        shard_count,
        is_shuffled,
        BlockLimits.for_split(document_count, byte_count),
        shuffle,
    )


def encode_block(
    job: Job, block: CorpusBlock, plans: list[SplitPlan], ordinals: list[int]
) -> tuple[list[dict[str, int]], list[list[int]]]:
    """Serializes a block's records and sends them. Returns the counters and the distinct labels of each split.

    `ordinals` has the number of documents of each split that precede this block.
    """
    rows, splits = tokenize.load_rows_and_splits(job, block)
    columns, counters = _load_final_columns(job, block)
    features = {ROW.name: Ragged(rows, np.arange(len(rows) + 1))}
    for field, column in columns.items():
        features[field.name] = (
            Ragged(column.values.view("S1"), column.row_splits) if field.dtype == "string" else column
        )
    lengths = [column.lengths for field, column in columns.items() if field.is_text]
    for split, (plan, ordinal) in enumerate(zip(plans, ordinals, strict=True)):
        if job.options.get_split_source(plan.name) != block.source:
            continue
        indices = np.flatnonzero(splits == split)
        positions = ordinal + np.arange(len(indices))
        if plan.is_shuffled:
            _permute_positions(positions, plan.document_count, u64(job.options.seed % 2**64))
        partitions = _compute_partitions(positions, plan)
        # Records that are encoded in partition order need no reordering in `send`.
        order = np.argsort(scratch.narrow_dtype(partitions), kind="stable")
        indices, positions, partitions = indices[order], positions[order], partitions[order]
        numbers = positions, *(text_lengths[indices] for text_lengths in lengths)
        plan.shuffle.send(
            job.workspace, block.number, ShuffleItems(encode_records(features, indices), numbers, partitions)
        )
    labels: list[list[int]] = [
        np.unique(columns[LABEL].values[splits == i]).tolist() if LABEL in columns else [] for i in range(len(plans))
    ]
    return tokenize.sum_counters_by_split(job, counters, splits), labels


def _load_final_columns(job: Job, block: CorpusBlock) -> tuple[dict[SchemaField, Ragged], DocumentCounters]:
    """Returns the block's fields with the vocabularies' ids instead of its own, and their counters."""
    columns = {field: tokenize.load_column(job, block, field) for field in job.get_schema(block.source) if field != ROW}
    counters: DocumentCounters = {}
    id_mappings: dict[str, IdArray] = {}
    for builder in job.fields[block.source]:
        if (name := builder.vocabulary_name) is None:
            continue
        vocab, has_final_ids = load_vocabulary(job, name), name == TEXT_VOCABULARY and job.encoder.is_subword
        if not (has_final_ids or name in id_mappings):
            id_mappings[name] = builder.lookup_ids(vocab, tokenize.load_words(job, block, name))
        for field in (x for x in (builder.field, *builder.auxiliary_fields) if x.vocabulary_name == name):
            ids = columns[field] if has_final_ids else columns[field].map_values(id_mappings[name])
            columns[field], field_counters = builder.finalize_ids(ids, vocab)
            counters |= {key: numbers + counters.get(key, 0) for key, numbers in field_counters.items()}
    return columns, counters


def _compute_partitions(positions: IntArray, plan: SplitPlan) -> IntArray:
    """Returns the partition of each position in the split."""
    # positions * partition_count // document_count, which could overflow.
    # A float result is off by at most one, which is then corrected.
    partitions = (positions * (plan.shuffle.partition_count / max(plan.document_count, 1))).astype(np.int64)
    return (
        partitions
        + (plan.get_first_positions(partitions + 1) <= positions)
        - (plan.get_first_positions(partitions) > positions)
    )


def write_split_shard(job: Job, plan: SplitPlan, shard: int, senders: range) -> int:
    """Writes one shard, saves its index and length histogram as scratch, and returns its document count.

    `senders` are the blocks that hold its documents, if the split is not shuffled.
    """
    histograms = [np.empty((plan.text_count + 1, 0), np.int64)]
    per_shard = plan.shuffle.partition_count // plan.shard_count

    def iterate_batches() -> Iterator[tuple[Strings, IntArray]]:
        if plan.is_shuffled:
            received = (plan.shuffle.receive(job.workspace, shard * per_shard + i) for i in range(per_shard))
        else:
            received = (plan.shuffle.receive(job.workspace, shard, [sender]) for sender in senders)
        for records, (positions, *lengths), _ in received:
            order = np.empty(len(positions), np.int64)
            order[positions - positions.min(initial=plan.document_count)] = np.arange(len(positions))
            histograms.append(merge_length_histogram(np.stack([*lengths, np.ones_like(positions)])))
            yield records[order], np.sum(lengths, axis=0)[order]

    name = file_names.get_shard_name(plan.name, shard, plan.shard_count)
    job.workspace.output_entries[name], index = write_shard(
        job.workspace.get_output_path(name), shard, iterate_batches(), plan.block_limits
    )
    histogram = merge_length_histogram(np.hstack(histograms))
    job.workspace.save_scratch(f"index/{plan.name}-{shard}", {0: [index, histogram]})
    return int(histogram[-1].sum())


def gather_indexes(job: Job, plan: SplitPlan) -> tuple[IntArray, IntArray]:
    """Returns the split's index and its histogram of lengths, merged from those of its shards."""
    parts = [job.workspace.load_scratch(f"index/{plan.name}-{shard}") for shard in range(plan.shard_count)]
    histogram = merge_length_histogram(
        np.hstack([histogram.reshape(plan.text_count + 1, -1) for _, histogram in parts])
    )
    return np.concatenate([index for index, _ in parts]).reshape(-1, 5), histogram


def merge_length_histogram(histogram: IntArray) -> IntArray:
    """Sorts a histogram and merges equal columns. It has a row of lengths for each text, and last a row of counts.

    [[5, 2, 5], [1, 1, 3]] gives [[2, 5], [1, 4]].
    """
    histogram = histogram[:, np.lexsort([scratch.narrow_dtype(lengths) for lengths in histogram[-2::-1]])]
    first_indices = np.flatnonzero(np.diff(histogram[:-1], prepend=-1).any(axis=0))
    return np.vstack([histogram[:-1, first_indices], np.add.reduceat(histogram[-1], first_indices)])


@kernel
def _permute_positions(positions: IntArray, size: int, seed: UInt64) -> None:
    """Applies a seeded permutation of range(size), which needs no table: a Feistel network with cycle walking."""
    bits = 6
    while 1 << bits < size:
        bits += 1
    key = mix_bits(seed + u64(0x9E3779B97F4A7C15))
    for i in range(len(positions)):
        value = u64(positions[i])
        while True:
            for round_index in range(_FEISTEL_ROUNDS):
                low_bits = u64((bits + round_index % 2) // 2)
                low, high_bits = value & ~(~u64(0) << low_bits), u64(bits) - low_bits
                high = (value >> low_bits ^ mix_bits(key + (low << u64(3)) + u64(round_index))) & ~(
                    ~u64(0) << high_bits
                )
                value = low << high_bits | high
            if value < u64(size):
                break
        positions[i] = value
