"""Finds the largest clusters of duplicates and the first conflicts of labels, and saves excerpts of their documents.

A cluster is the dropped rows that share a `kept_row`, for any reason. Their sizes are summed through a shuffle, so no
task holds more than a few blocks' dropped rows.
"""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems, run_merge_stages
from tfpipe.builder.stages.blocks import CorpusBlock, load_block
from tfpipe.builder.stages.counting import compute_hash_partitions, create_hash_shuffle
from tfpipe.builder.stages.dropped_rows import get_drop_reasons, load_runs
from tfpipe.builder.stages.tokenize import TokenizeResult
from tfpipe.core.kernels import Array, BoolArray, IntArray
from tfpipe.core.strings import Strings
from tfpipe.fields.base import FieldBuilder, view_as_strings
from tfpipe.readers.documents import DocumentColumns, create_empty_cells, join_list_cells, take_cells
from tfpipe.storage import checksums, file_names
from tfpipe.storage.drop_summaries import DocumentExcerpt, DuplicateCluster, DuplicateSummary
from tfpipe.storage.dropped_rows import NO_KEPT_ROW, SOURCE_NAMES

MAX_CLUSTERS, MAX_DUPLICATES, MAX_CONFLICTS = 10, 3, 10  # How many of each are saved.
_MAX_TEXT_CHARS, _MAX_LABEL_CHARS = 2000, 200

# Below, a key identifies a document: its row times the number of sources, plus the index of its source.


class _Duplicates(NamedTuple):
    """The runs of one block's dropped rows that have a `kept_row`."""

    runs: Array
    kept_keys: IntArray
    has_conflict: BoolArray


def write_duplicate_summary(job: Job, blocks: list[CorpusBlock], results: list[TokenizeResult]) -> None:
    """Writes the file DUPLICATES if there are duplicates. `results` has an item for each block."""
    numbers = [block.number for block, result in zip(blocks, results, strict=True) if result.has_duplicates]
    if not numbers:
        return
    shuffle = create_hash_shuffle("dropped/clusters", len(numbers))
    run_stage(job, "Counting duplicates", _send_sizes, [(shuffle, *item) for item in enumerate(numbers)])
    run_merge_stages(job, "Sorting duplicates", [shuffle])
    partitions = run_stage(
        job, "Ranking clusters", _rank_clusters, [(shuffle, i) for i in range(shuffle.partition_count)]
    )
    sizes = dict(heapq.nsmallest(MAX_CLUSTERS, (x for _, top in partitions for x in top), lambda x: (-x[1], x[0])))
    [(members, conflicts, conflict_counts)] = run_stage(
        job, "Choosing duplicates", _choose_examples, [(numbers, [*sizes])]
    )
    keys = {*sizes, *(key for group in (*members, *conflicts) for key in group)}
    excerpts = _collect_excerpts(job, blocks, results, keys)
    summary = DuplicateSummary(
        cluster_count=sum(count for count, _ in partitions),
        largest_clusters=[
            DuplicateCluster(excerpts[kept_key], [excerpts[key] for key in member_keys], size)
            for (kept_key, size), member_keys in zip(sizes.items(), members, strict=True)
        ],
        conflict_counts=conflict_counts,
        first_conflicts=[DuplicateCluster(excerpts[kept_key], [excerpts[key]], 1) for kept_key, key in conflicts],
    )
    job.workspace.write_output(file_names.DUPLICATES, checksums.serialize_json(summary.to_json()))


def _to_key(source_index: Any, row: Any) -> Any:
    return row * len(SOURCE_NAMES) + source_index


def _load_duplicates(job: Job, block_number: int) -> _Duplicates:
    runs, details = load_runs(job, block_number)
    kept_sources = np.zeros(len(runs), np.int64)
    for index, name in enumerate(SOURCE_NAMES[1:], 1):
        kept_sources[_find_phrase(details, f"kept_row is in {name}")] = index
    has_conflict = np.zeros(len(runs), np.bool_)
    has_conflict[_find_phrase(details, "labels differ")] = True
    mask = runs["kept_row"] != NO_KEPT_ROW
    return _Duplicates(runs[mask], _to_key(kept_sources, runs["kept_row"])[mask], has_conflict[mask])


def _find_phrase(details: Strings, phrase: str) -> IntArray:
    """Returns the indices of the contiguous `details` that contain `phrase`."""
    offsets = np.fromiter((match.start() for match in re.finditer(phrase.encode(), details.data.tobytes())), np.int64)
    return details.ends.searchsorted(offsets, "right")


def _sum_by_key(keys: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    unique_keys, indices = np.unique(keys, return_inverse=True)
    return unique_keys, np.bincount(indices, counts).astype(np.int64)


def _send_sizes(job: Job, shuffle: Shuffle, sender: int, block_number: int) -> None:
    duplicates = _load_duplicates(job, block_number)
    keys, sizes = _sum_by_key(duplicates.kept_keys, duplicates.runs["row_count"])
    partitions = compute_hash_partitions(view_as_strings(keys), shuffle)
    shuffle.send(job.workspace, sender, ShuffleItems(create_empty_cells(len(keys)), (keys, sizes), partitions))


def _rank_clusters(job: Job, shuffle: Shuffle, partition: int) -> tuple[int, list[list[int]]]:
    """Returns the number of clusters in a hash partition, and the kept key and size of the largest."""
    keys, sizes = _sum_by_key(*shuffle.receive(job.workspace, partition).numbers)
    order = np.argsort(-sizes, kind="stable")[:MAX_CLUSTERS]
    return len(keys), np.stack([keys[order], sizes[order]], axis=1).tolist()


def _choose_examples(job: Job, block_numbers: list[int], kept_keys: list[int]) -> tuple[Any, ...]:
    """Returns each cluster's first duplicates, the first (kept, dropped) pairs that conflict, and their counts."""
    members: list[list[int]] = [[] for _ in kept_keys]
    conflicts: list[tuple[int, int]] = []
    conflict_counts, reasons = Counter[str](), get_drop_reasons(job)
    for block_number in block_numbers:
        runs, block_kept_keys, has_conflict = _load_duplicates(job, block_number)
        for kept_key, keys in zip(kept_keys, members, strict=True):
            if len(keys) < MAX_DUPLICATES:
                keys += islice(_list_keys(runs[block_kept_keys == kept_key]), MAX_DUPLICATES - len(keys))
        pairs = zip(block_kept_keys[has_conflict].tolist(), _list_keys(runs[has_conflict]), strict=True)
        conflicts += islice(pairs, MAX_CONFLICTS - len(conflicts))
        conflict_counts.update(dict(zip(reasons, np.bincount(runs["reason"][has_conflict]).tolist(), strict=False)))
    return members, conflicts, {reason: conflict_counts[reason] for reason in reasons if conflict_counts[reason]}


def _list_keys(runs: Array) -> Iterator[int]:
    for run in runs:
        for offset in range(run["row_count"]):
            yield _to_key(int(run["source"]), int(run["first_row"]) + offset)


def _collect_excerpts(
    job: Job, blocks: list[CorpusBlock], results: list[TokenizeResult], keys: Iterable[int]
) -> dict[int, DocumentExcerpt]:
    """Returns the excerpt of each document by key. It loads only the blocks that have one."""
    rows_by_block: dict[int, list[int]] = defaultdict(list)
    for key in sorted(keys):
        row, source = divmod(key, len(SOURCE_NAMES))
        index = max(i for i, x in enumerate(blocks) if x.source == SOURCE_NAMES[source] and x.first_row <= row)
        rows_by_block[index].append(row)
    tasks = [(blocks[index], rows, bool(results[index].drop_counts)) for index, rows in rows_by_block.items()]
    outputs = run_stage(job, "Reading duplicates", _read_excerpts, tasks)
    excerpts = (DocumentExcerpt(*values) for output in outputs for values in output)
    return {_to_key(SOURCE_NAMES.index(excerpt.source), excerpt.row): excerpt for excerpt in excerpts}


def _read_excerpts(job: Job, block: CorpusBlock, rows: list[int], has_drops: bool) -> list[DocumentExcerpt]:
    indices, fields = np.array(rows) - block.first_row, job.fields[block.source]
    cells = {flag: take_cells(column, indices) for flag, column in load_block(job.workspace, block).items()}
    for builder in fields if job.options.replace else ():  # It may remove private text, which must not be stored.
        cells |= builder.normalize(cells, job.normalizers)
    texts = [builder.get_texts(cells).tolist() for builder in fields if builder.field.is_text]
    labels = [_format_labels(builder, cells) for builder in fields if builder.is_label]
    drops = _find_drops(job, block, rows) if has_drops else {}
    return [
        DocumentExcerpt(
            block.source,
            row,
            _truncate_text("\n".join(column[i] for column in texts), _MAX_TEXT_CHARS),
            _truncate_text("; ".join(column[i] for column in labels), _MAX_LABEL_CHARS),
            *drops.get(row, (None, "")),
        )
        for i, row in enumerate(rows)
    ]


def _format_labels(builder: FieldBuilder, cells: DocumentColumns) -> list[str]:
    """Returns each document's cells of a label field, as the source has them."""
    columns = [join_list_cells(cells[column.flag]) for column in builder.columns]
    return [" ".join(values) for values in zip(*columns, strict=True)]


def _find_drops(job: Job, block: CorpusBlock, rows: list[int]) -> dict[int, tuple[str, str]]:
    """Returns the reason and detail of those `rows` that were dropped. A later filter may have dropped a kept row."""
    runs, details = load_runs(job, block.number)
    indices = runs["first_row"].searchsorted(rows, "right") - 1
    return {
        row: (get_drop_reasons(job)[runs["reason"][index]], details[index])
        for row, index in zip(rows, indices.tolist(), strict=True)
        if index >= 0 and row < runs["first_row"][index] + runs["row_count"][index]
    }


def _truncate_text(text: str, max_chars: int) -> str:
    return f"{text[:max_chars]} ..." if len(text) > max_chars else text
