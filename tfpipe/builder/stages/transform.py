"""Runs a build's transforms on a block. Every stage that reads text starts with `load_documents`."""

import dataclasses

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems, run_merge_stages
from tfpipe.builder.stages.blocks import CorpusBlock, load_block
from tfpipe.builder.stages.counting import compute_hash_partitions, create_hash_shuffle
from tfpipe.builder.stages.dropped_rows import DropLog
from tfpipe.fields.base import DocumentCounters
from tfpipe.readers.documents import count_documents, create_empty_cells
from tfpipe.transforms.base import (
    CorpusFilter,
    Documents,
    FilterResult,
    FlatMap,
    StagedFilter,
    Step,
    TokenizedDocuments,
)


def load_documents(job: Job, block: CorpusBlock, drop_log: DropLog | None = None) -> Documents:
    """Returns the block's normalized documents, without those that a transform drops before tokenizing."""
    cells = load_block(job.workspace, block)
    rows = block.first_row + np.arange(count_documents(cells))
    documents = Documents(block.source, job.fields[block.source], rows, cells)
    documents = apply_transforms(job, block, Step.READ, documents, drop_log)
    cells = dict(documents.cells)
    for builder in documents.fields:
        cells |= builder.normalize(cells, job.normalizers)
    return apply_transforms(job, block, Step.NORMALIZE, dataclasses.replace(documents, cells=cells), drop_log)


def apply_transforms[Block: Documents](
    job: Job, block: CorpusBlock, step: Step, documents: Block, drop_log: DropLog | None
) -> Block:
    """Applies the transforms of `step` in order, and stops at the first whose stages have not run yet."""
    for transform in (transform for transform in job.transforms if transform.step is step):
        assert not isinstance(transform, FlatMap)
        if isinstance(transform, CorpusFilter | StagedFilter) and transform.reason not in block.drop_shuffles:
            break
        with block.locate_errors(documents.rows):
            if isinstance(transform, CorpusFilter):
                result = _receive_drops(job, block, transform, documents)
            elif isinstance(transform, StagedFilter):
                items = block.drop_shuffles[transform.reason].receive(job.workspace, 0, senders=[block.number])
                result = transform.apply(documents, items.numbers)
            else:
                result = transform.apply(documents)  # type: ignore[arg-type]  # Its step decides the type.
        if drop_log:
            drop_log.add(transform.reason, documents.rows, result)
        if not result.keep_mask.all():
            documents = documents.take(np.flatnonzero(result.keep_mask))
    return documents


def apply_flat_map(flat_map: FlatMap, documents: TokenizedDocuments) -> tuple[TokenizedDocuments, DocumentCounters]:
    """Returns the records of `documents`, and the transform's counters for each document."""
    indices, columns, counters = flat_map.apply(documents)
    # Copying a whole text for each of its windows would take quadratic time.
    inherited = {field: column for field, column in documents.columns.items() if field not in columns}
    records = dataclasses.replace(documents, cells={}, columns=inherited).take(indices)
    return dataclasses.replace(records, columns=documents.columns | records.columns | columns), counters


def run_corpus_filter(job: Job, blocks: list[CorpusBlock], corpus_filter: CorpusFilter) -> list[CorpusBlock]:
    """Selects the documents that the filter drops. Returns the blocks with the shuffle that holds the selection."""
    name, value_count = corpus_filter.reason, corpus_filter.value_count
    keys = create_hash_shuffle(f"filters/{name}/keys", len(blocks), column_count=2 + value_count)
    drops = Shuffle.create(f"filters/{name}/drops", keys.partition_count, len(blocks), column_count=1 + value_count)
    run_stage(job, f"Hashing documents for {name}", _send_keys, [(block, corpus_filter, keys) for block in blocks])
    run_merge_stages(job, f"Sorting hashes for {name}", [keys])
    tasks = [(partition, corpus_filter, keys, drops) for partition in range(keys.partition_count)]
    run_stage(job, f"Comparing documents for {name}", _send_drops, tasks)
    run_merge_stages(job, f"Sorting dropped rows for {name}", [drops])
    return [block._replace(drop_shuffles=block.drop_shuffles | {name: drops}) for block in blocks]


def _send_keys(job: Job, block: CorpusBlock, corpus_filter: CorpusFilter, shuffle: Shuffle) -> None:
    """Saves the filter's state for `block`, and sends each key with its block number, document index and values."""
    (keys, indices, values), state = corpus_filter.emit_keys(load_documents(job, block))
    job.workspace.save_scratch(_get_state_path(block, corpus_filter), {0: state})
    numbers = np.full(len(keys), block.number), indices, *values
    shuffle.send(job.workspace, block.number, ShuffleItems(keys, numbers, compute_hash_partitions(keys, shuffle)))


def _send_drops(job: Job, partition: int, corpus_filter: CorpusFilter, keys: Shuffle, drops: Shuffle) -> None:
    """Runs `select_drops` on one partition of `keys`, and sends each selected item to its block through `drops`."""
    strings, (block_numbers, indices, *values), _ = keys.receive(job.workspace, partition)
    drop_mask, drop_values = corpus_filter.select_drops(strings, values)
    numbers = indices[drop_mask], *drop_values
    drops.send(
        job.workspace, partition, ShuffleItems(create_empty_cells(len(numbers[0])), numbers, block_numbers[drop_mask])
    )


def _receive_drops(job: Job, block: CorpusBlock, corpus_filter: CorpusFilter, documents: Documents) -> FilterResult:
    """Returns the result of `corpus_filter.apply` for the items that `_send_drops` sent to `block`."""
    state = job.workspace.load_scratch(_get_state_path(block, corpus_filter))
    indices, *values = block.drop_shuffles[corpus_filter.reason].receive(job.workspace, block.number).numbers
    return corpus_filter.apply(documents, state, indices, values)


def _get_state_path(block: CorpusBlock, corpus_filter: CorpusFilter) -> str:
    return f"filters/{corpus_filter.reason}/state-{block.number}"
