"""Counts the documents of each other split that train has too, by hash-partitioning their digests."""

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems, run_merge_stages
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.counting import compute_hash_partitions, create_hash_shuffle
from tfpipe.core.strings import Strings
from tfpipe.text.words.table import WordTable
from tfpipe.transforms.base import TokenizedDocuments
from tfpipe.transforms.dedupe import DigestType, TextDigester, assign_ids, find_first_occurrences


def create_overlap_shuffle(job: Job, blocks: list[CorpusBlock]) -> Shuffle | None:
    """Returns None if no other split can share a document with train."""
    options = job.options
    is_deduplicated = options.dedupe and not options.may_have_chats  # Distinct chats can share their first message.
    hashes_texts = options.split_by == "text" and not (options.group_field or options.split_field)
    is_split_by_text = hashes_texts and all(block.source == "text" for block in blocks)
    if is_deduplicated or is_split_by_text or "train" not in options.split_names or len(options.split_names) == 1:
        return None
    return create_hash_shuffle("counts/overlap", len(blocks), column_count=2)


def send_digests(job: Job, block: CorpusBlock, documents: TokenizedDocuments, shuffle: Shuffle) -> None:
    """Sends each distinct digest once for each split that has it, with that split and its number of documents."""
    digester = job.workspace.get_or_create("digester", lambda: TextDigester(job.transform_context))
    train = job.options.split_names.index("train")
    keys, splits, counts = [], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for digest_type, digests in digester.compute_digests(documents, for_overlap=True).items():
        for split in np.flatnonzero(np.bincount(documents.splits)):
            if digest_type != DigestType.INPUT_TEXTS or split == train:
                split_digests = digests[documents.splits == split]
                ids = assign_ids(split_digests)
                keys.append(split_digests[find_first_occurrences(ids)])
                counts.append(np.bincount(ids))
                splits.append(np.full(len(counts[-1]), split))
    strings, numbers = Strings.concatenate(keys), (np.concatenate(splits), np.concatenate(counts))
    shuffle.send(job.workspace, block.number, ShuffleItems(strings, numbers, compute_hash_partitions(strings, shuffle)))


def count_overlap(job: Job, shuffle: Shuffle | None) -> list[int]:
    """Returns, for each split, the number of its documents that train has too."""
    if shuffle is None:
        return [0] * len(job.options.split_names)
    run_merge_stages(job, "Sorting digests", [shuffle])
    tasks = [(shuffle, partition) for partition in range(shuffle.partition_count)]
    return np.sum(run_stage(job, "Comparing splits", _count_partition_overlap, tasks), axis=0).tolist()


def _count_partition_overlap(job: Job, shuffle: Shuffle, partition: int) -> list[int]:
    digests, (splits, counts), _ = shuffle.receive(job.workspace, partition)
    split_names, table = job.options.split_names, WordTable()
    is_train = splits == split_names.index("train")
    ids = table.add(digests[~is_train])  # The other splits are the smaller part.
    is_shared = np.zeros(len(table) + 1, np.bool_)
    is_shared[table.find(digests[is_train])] = True  # The index -1 sets the extra last element.
    shared_counts = counts[~is_train] * is_shared[ids]
    return np.bincount(splits[~is_train], shared_counts, len(split_names)).astype(np.int64).tolist()
