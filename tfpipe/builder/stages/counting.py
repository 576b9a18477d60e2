"""Counts words exactly. They are hash-partitioned, so each task sums the counts of one partition."""

import numpy as np

from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems, run_merge_stages
from tfpipe.builder.runtime.workspace import Workspace
from tfpipe.core.kernels import BoolArray, IdArray, IntArray, kernel, u64
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered
from tfpipe.fields.counts import CorpusCounts, VocabularyLimits
from tfpipe.text.words.sorting import find_nth_largest
from tfpipe.text.words.table import WordTable, hash_words

_WORDS_BETWEEN_TRIMS = 1 << 20


def create_hash_shuffle(directory: str, block_count: int, *, column_count: int = 2) -> Shuffle:
    """Returns a shuffle with one sender for each block, and one partition for every two blocks."""
    return Shuffle.create(directory, block_count, max(1, block_count // 2), column_count=column_count)


def compute_hash_partitions(words: Strings, shuffle: Shuffle) -> IntArray:
    return (hash_words(words) >> u64(32)).view(np.int64) * shuffle.partition_count >> 32


def send_counts(
    workspace: Workspace, shuffle: Shuffle, sender: int, words: Strings, columns: list[Ragged], is_train: BoolArray
) -> None:
    """Sends how often each word occurs in train and in all splits. `columns` hold indices into `words`."""
    counts = np.zeros((2, len(words)), np.int64)
    for ids in columns:
        _count_ids(ids.values, ids.row_splits, is_train, counts)
    counts[1] += counts[0]
    if not counts[1].all():
        used = np.flatnonzero(counts[1])
        words, counts = words[used], counts[:, used]
    shuffle.send(
        workspace, sender, ShuffleItems(words, (counts[0], counts[1]), compute_hash_partitions(words, shuffle))
    )


def run_counting_stage(job: Job, title: str, shuffles: list[tuple[Shuffle, VocabularyLimits | None]]) -> None:
    """Sums the word counts of each shuffle, prunes them to its limits, and saves them for `load_counts`."""
    run_merge_stages(job, title, [shuffle for shuffle, _ in shuffles])
    tasks = [
        (shuffle, partition, limits) for shuffle, limits in shuffles for partition in range(shuffle.partition_count)
    ]
    run_stage(job, title, _sum_partition_counts, tasks)


def _sum_partition_counts(job: Job, shuffle: Shuffle, partition: int, limits: VocabularyLimits | None) -> None:
    """Sums the word counts of one hash partition."""
    items = shuffle.receive(job.workspace, partition)
    table = WordTable(len(items.strings))
    ids = table.add(items.strings)
    words, counts = table.words, np.zeros((2, len(table)), np.int64)
    for column in range(2):
        np.add.at(counts[column], ids, items.numbers[column])
    kept = CorpusCounts(words, *counts).apply_limits(limits)
    arrays = [
        *scratch.flatten_cells(kept.words),
        scratch.narrow_dtype(kept.train_counts),
        scratch.narrow_dtype(kept.total_counts),
    ]
    job.workspace.save_scratch(f"{shuffle.directory}/sums-{partition}", {0: arrays})


def load_counts(job: Job, shuffle: Shuffle, limits: VocabularyLimits | None = None) -> CorpusCounts:
    """Reads the summed counts. It prunes by `limits` as it goes, so memory follows the size of the vocabulary."""

    def load_partition(partition: int) -> CorpusCounts:
        data, sizes, train_counts, total_counts = job.workspace.load_scratch(f"{shuffle.directory}/sums-{partition}")
        return CorpusCounts(
            scratch.unflatten_cells(data, sizes), train_counts.astype(np.int64), total_counts.astype(np.int64)
        ).apply_limits(pruning_limits)

    parts, pending_count, pruning_limits = [], 0, None
    for part in map_ordered(load_partition, range(shuffle.partition_count)):
        parts.append(part)
        pending_count += len(part.words)
        if limits and limits.max_size and pending_count > max(limits.max_size, _WORDS_BETWEEN_TRIMS):
            parts, pending_count = [CorpusCounts.concatenate(parts).apply_limits(limits)], 0
            if len(parts[0].words) >= limits.capacity:  # Any rarer word is outside the vocabulary.
                lowest_count = find_nth_largest(parts[0].train_counts, limits.capacity)
                pruning_limits = VocabularyLimits(max(limits.min_count, lowest_count), None)
    return CorpusCounts.concatenate(parts)


@kernel
def _count_ids(ids: IdArray, row_splits: IntArray, is_train: BoolArray, counts: IntArray) -> None:
    """Adds each id of a train row to `counts[0]`, and of any other row to `counts[1]`."""
    for row in range(len(is_train)):
        row_counts = counts[u64(not is_train[row])]
        for i in range(u64(row_splits[row]), u64(row_splits[row + 1])):
            row_counts[u64(ids[i])] += 1
