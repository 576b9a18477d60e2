"""Runs the stages that encode and write the splits, and describes each split for the manifest."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import run_merge_stages
from tfpipe.builder.stages import sharding
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.tokenize import TokenizeResult
from tfpipe.core.kernels import IntArray
from tfpipe.storage import checksums, file_names
from tfpipe.storage.manifest import LengthHistogram, SplitMetadata

SplitCounters = list[Counter[str]]  # By split.
_MAX_ABSENT_LABELS = 11


def sum_counters(job: Job, counters_by_block: list[list[dict[str, int]]]) -> SplitCounters:
    totals: SplitCounters = [Counter() for _ in job.options.split_names]
    for block_counters in counters_by_block:
        for total, counters in zip(totals, block_counters, strict=True):
            total.update(counters)
    return totals


def write_splits(
    job: Job, blocks: list[CorpusBlock], results: list[TokenizeResult], counters: SplitCounters
) -> dict[str, SplitMetadata]:
    # ordinals[b, s] counts the documents of split s in the blocks before b.
    document_counts = [[split["documents"] for split in result.counters] for result in results]
    ordinals = np.cumsum([[0] * len(counters), *document_counts], axis=0)
    plans = [
        sharding.plan_split(job, name, split["documents"], split["tokens"], blocks)
        for name, split in zip(job.options.split_names, counters, strict=True)
    ]
    tasks: list[Any] = [(block, plans, ordinals[block.number].tolist()) for block in blocks]
    counters_by_block, labels_by_block = zip(
        *run_stage(job, "Encoding records", sharding.encode_block, tasks), strict=True
    )
    encode_counters = sum_counters(job, list(counters_by_block))
    labels = [set().union(*split_labels) for split_labels in zip(*labels_by_block, strict=True)]
    job.workspace.release_scratch("tokenized")
    run_merge_stages(job, "Shuffling", [plan.shuffle for plan in plans])
    tasks = [
        (plan, shard, senders)
        for plan, split_ordinals in zip(plans, ordinals.T, strict=True)
        for shard, senders in enumerate(_get_shard_senders(plan, split_ordinals))
    ]
    shard_sizes = iter(run_stage(job, "Writing shards", sharding.write_split_shard, tasks))
    return {
        plan.name: _finalize_split(
            job,
            plan,
            [next(shard_sizes) for _ in range(plan.shard_count)],
            {**counters[split], **encode_counters[split]},
            [result.ranges[split] for result in results],
            sorted(set().union(*labels) - labels[split]) if labels[split] and plan.name != "train" else [],
        )
        for split, plan in enumerate(plans)
    }


def _get_shard_senders(plan: sharding.SplitPlan, ordinals: IntArray) -> list[range]:
    """Returns the blocks that hold the documents of each shard, if the split is not shuffled."""
    partitions_per_shard = plan.shuffle.partition_count // plan.shard_count
    bounds = plan.get_first_positions(np.arange(plan.shard_count + 1) * partitions_per_shard)
    starts, stops = np.searchsorted(ordinals[1:], bounds[:-1], "right"), np.searchsorted(ordinals, bounds[1:])
    return list(map(range, starts, stops, strict=True))


def _finalize_split(
    job: Job,
    plan: sharding.SplitPlan,
    shard_document_counts: list[int],
    counters: dict[str, int],
    ranges_by_block: list[dict[str, list[float]]],
    absent_labels: list[int],
) -> SplitMetadata:
    """Writes the split's index and lengths, and returns its entry in the manifest."""
    workspace = job.workspace
    index, lengths = sharding.gather_indexes(job, plan)
    workspace.write_output(file_names.get_index_name(plan.name), checksums.serialize_array(index))
    if plan.text_count > 1:
        parts = checksums.serialize_array(np.ascontiguousarray(lengths))
        workspace.write_output(file_names.get_lengths_name(plan.name), parts)
    extremes: dict[str, list[float]] = defaultdict(list)
    for ranges in ranges_by_block:
        for name, bounds in ranges.items():
            extremes[name] += bounds
    shard_names = [file_names.get_shard_name(plan.name, i, plan.shard_count) for i in range(plan.shard_count)]
    schema = job.get_schema(job.options.get_split_source(plan.name))
    return SplitMetadata(
        document_count=counters.pop("documents"),
        token_count=counters.pop("tokens"),
        is_shuffled=plan.is_shuffled,
        byte_count=sum(workspace.output_entries[name]["size"] for name in shard_names),
        shard_document_counts=shard_document_counts,
        length_histogram=LengthHistogram(*sharding.merge_length_histogram(lengths[[0, -1]]).tolist()),
        counters=counters | ({"absent_label_count": len(absent_labels)} if absent_labels else {}),
        absent_labels=absent_labels[:_MAX_ABSENT_LABELS],
        missing_fields=[field.name for field in job.get_schema("text") if field not in schema],
        value_ranges={name: [min(values), max(values)] for name, values in extremes.items()},
    )
