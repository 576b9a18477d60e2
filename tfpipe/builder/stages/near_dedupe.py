"""Selects the documents that --near_dedupe drops.

Parallel stages find the candidates: the documents that share an LSH key with another. Whether one is dropped depends on
which earlier ones were kept, so a single task then verifies them in order.
"""

import tempfile

import numpy as np

from tfpipe import io
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems, run_merge_stages
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.transform import load_documents
from tfpipe.core.errors import StorageError
from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged, compute_offsets
from tfpipe.readers.documents import create_empty_cells
from tfpipe.transforms.kept_index import Candidates, KeptIndex, find_keys
from tfpipe.transforms.near_dedupe import KEY_BITS, NearDuplicateFilter

_DIRECTORY = "near_dedupe"  # Of the scratch files that only these stages read.


def run_near_dedupe(job: Job, blocks: list[CorpusBlock], transform: NearDuplicateFilter) -> list[CorpusBlock]:
    """Returns the blocks with the shuffle that holds their dropped documents."""
    count = len(blocks)
    ordered = sorted(blocks, key=lambda block: block.source == "text")  # A block's index in this list is its rank.
    keys = Shuffle.create(f"{_DIRECTORY}/keys", count, count, column_count=2)
    links = Shuffle.create(f"{_DIRECTORY}/links", count, count, column_count=2)
    drops = Shuffle.create(f"filters/{transform.reason}", count, 1, column_count=transform.value_count, direct=True)

    run_stage(job, "Computing MinHash keys", _send_keys, [(*item, transform, keys) for item in enumerate(ordered)])
    run_merge_stages(job, "Sorting MinHash keys", [keys])
    run_stage(job, "Finding shared MinHash keys", _send_links, [(i, keys, links) for i in range(count)])
    run_merge_stages(job, "Sorting shared MinHash keys", [links])
    tasks = [(*item, transform, links) for item in enumerate(ordered)]
    candidate_counts = run_stage(job, "Collecting candidates", _save_candidates, tasks)
    plan = [(x.number, x.source, size) for x, size in zip(ordered, candidate_counts, strict=True)]
    run_stage(job, "Verifying candidates", _send_drops, [(plan, transform, drops)])
    job.workspace.release_scratch(_DIRECTORY)
    return [block._replace(drop_shuffles=block.drop_shuffles | {transform.reason: drops}) for block in blocks]


def _send_keys(job: Job, rank: int, block: CorpusBlock, transform: NearDuplicateFilter, shuffle: Shuffle) -> None:
    """Saves the block's keys. It sends each distinct key once, so that a large cluster overloads no partition."""
    keys = transform.compute_keys(load_documents(job, block))
    distinct, counts = np.unique(keys.values, return_counts=True)
    job.workspace.save_scratch(_get_path("keys", rank), {0: [keys.values, keys.row_splits, distinct[counts > 1]]})
    partitions = (distinct >> KEY_BITS - 32) * shuffle.partition_count >> 32
    _send_numbers(job, shuffle, rank, (distinct, np.full(len(distinct), rank)), partitions)


def _send_links(job: Job, partition: int, keys: Shuffle, links: Shuffle) -> None:
    """Sends each key that several blocks have to those blocks, with the rank of the next one, or 0 for the last."""
    values, ranks = keys.receive(job.workspace, partition).numbers
    order = np.argsort(values, kind="stable")
    values, ranks = values[order], ranks[order]
    has_next = np.diff(values, append=-1) == 0
    is_shared, next_ranks = has_next | np.roll(has_next, 1), has_next * np.roll(ranks, -1)
    _send_numbers(job, links, partition, (values[is_shared], next_ranks[is_shared]), ranks[is_shared])


def _save_candidates(job: Job, rank: int, block: CorpusBlock, transform: NearDuplicateFilter, links: Shuffle) -> int:
    """Saves the document indices and the `Candidates` of one block, if it has any. Returns their number."""
    values, row_splits, repeated_keys = job.workspace.load_scratch(_get_path("keys", rank))
    linked_keys, next_ranks = links.receive(job.workspace, rank).numbers
    keys = np.concatenate([linked_keys, repeated_keys[find_keys(linked_keys, repeated_keys) < 0]])
    if not len(keys):
        return 0
    bucket_ids = find_keys(keys, values)
    buckets = Ragged(bucket_ids, row_splits).filter_values(bucket_ids >= 0)
    indices = np.flatnonzero(buckets.lengths)
    candidates = Candidates(
        records=transform.create_records(load_documents(job, block).take(indices)),
        buckets=Ragged(buckets.values, compute_offsets(buckets.lengths[indices])),
        keys=keys,
        next_blocks=np.pad(next_ranks, (0, len(keys) - len(linked_keys))),
        is_writable=transform.find_writable_keys(block.source, keys),
    )
    job.workspace.save_scratch(_get_path("candidates", rank), {0: [indices, *candidates.to_arrays()]})
    return len(indices)


def _send_drops(job: Job, plan: list[tuple[int, str, int]], transform: NearDuplicateFilter, drops: Shuffle) -> None:
    """Verifies all candidates. `plan` has each block's number, source and candidate count, by rank."""
    workspace = job.workspace
    directory = tempfile.gettempdir() if io.is_url(workspace.work_directory) else workspace.work_directory
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            index = KeptIndex(file, len(plan))
            for rank, (number, source, candidate_count) in enumerate(plan):
                values = (np.empty(0, np.int64),) * transform.value_count
                if candidate_count:
                    indices, *arrays = workspace.load_scratch(_get_path("candidates", rank))
                    # Held-out documents all stay, but a copy of one would only use up the capacity of its buckets.
                    threshold = transform.threshold if source == "text" else 1.0
                    matches = index.add_block(rank, Candidates.from_arrays(arrays), threshold)
                    values = transform.encode_matches(indices, matches) if source == "text" else values
                _send_numbers(job, drops, number, values, np.zeros_like(values[0]))
    except OSError as error:
        raise StorageError(f"--near_dedupe needs a temporary file in {directory}: {error.strerror or error}.") from None


def _send_numbers(job: Job, shuffle: Shuffle, sender: int, numbers: tuple[IntArray, ...], partitions: IntArray) -> None:
    shuffle.send(job.workspace, sender, ShuffleItems(create_empty_cells(len(partitions)), numbers, partitions))


def _get_path(name: str, rank: int) -> str:
    return f"{_DIRECTORY}/{name}-{rank}"
