"""Divides each class by --splits, without separating a unit: a group, or a set of equal texts.

Blocks send how many documents of each class each unit has. One task goes through the units in the order of their
hashes, which is random and independent of the blocks. It holds one partition and a few numbers for each class.

A unit with several classes goes greedily to the split that is furthest behind in them. The units with one class then
fill each split's remaining quota of that class. The first unit of a class goes to train, which must have every class.
"""

from typing import NamedTuple

import numpy as np

from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.runtime.shuffle import Shuffle, ShuffleItems, run_merge_stages
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.counting import create_hash_shuffle
from tfpipe.builder.stages.splits import compute_split_hashes, get_item_indices_path
from tfpipe.builder.stages.transform import load_documents
from tfpipe.core.errors import Error
from tfpipe.core.kernels import Array, BoolArray, IntArray, kernel, u64
from tfpipe.core.ragged import compute_offsets
from tfpipe.readers.documents import create_empty_cells, join_list_cells
from tfpipe.storage.schema import LABEL
from tfpipe.text.words.table import hash_words


class _Strata(NamedTuple):
    """The distinct pairs of a unit and a class in one partition, sorted by unit."""

    classes: IntArray  # Indices into the sorted hashes of all classes.
    counts: IntArray  # Of documents.
    unit_splits: IntArray  # The offset of each unit's pairs.

    @property
    def is_single_class(self) -> BoolArray:
        """Whether each pair is the only one of its unit."""
        lengths = np.diff(self.unit_splits)
        return np.repeat(lengths == 1, lengths)


def stratify_blocks(job: Job, blocks: list[CorpusBlock]) -> list[CorpusBlock]:
    """Assigns the splits. Returns the blocks with the shuffle that holds the assignments."""
    if LABEL not in job.get_schema("text"):
        raise Error("--stratify needs one label for each document, and these have several.")
    text_blocks = [block for block in blocks if block.source == "text"]  # They come first.
    items = create_hash_shuffle("strata/items", len(text_blocks), column_count=5)
    splits = Shuffle.create("strata/splits", items.partition_count, len(text_blocks), column_count=2)
    class_hashes = run_stage(job, "Counting classes", _send_items, [(block, items) for block in text_blocks])
    run_merge_stages(job, "Sorting classes", [items])
    run_stage(job, "Stratifying", _assign_splits, [(sorted(set().union(*class_hashes)), items, splits)])
    run_merge_stages(job, "Sorting splits", [splits])
    return [block._replace(split_shuffle=splits) for block in blocks]


def _send_items(job: Job, block: CorpusBlock, shuffle: Shuffle) -> list[int]:
    """Sends an item for each distinct pair of a unit and a class. Returns the hashes of the block's classes."""
    documents = load_documents(job, block)
    [labels] = next(x for x in documents.fields if x.field == LABEL).get_comparison_cells(documents.cells)
    units = (compute_split_hashes(job.options, documents) >> u64(1)).view(np.int64)
    classes = (hash_words(join_list_cells(labels)) >> u64(1)).view(np.int64)
    units, classes, item_indices = _find_distinct_pairs(units, classes)
    job.workspace.save_scratch(get_item_indices_path(block), {0: [item_indices]})
    numbers = units, classes, np.bincount(item_indices), np.full(len(units), block.number), np.arange(len(units))
    partitions = (units >> 31) * shuffle.partition_count >> 32  # They ascend with the hash.
    shuffle.send(job.workspace, block.number, ShuffleItems(create_empty_cells(len(units)), numbers, partitions))
    return np.unique(classes).tolist()


def _find_distinct_pairs(firsts: IntArray, seconds: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Returns the two columns of the sorted distinct pairs, and the index of each given pair among them."""
    order = np.lexsort([seconds, firsts])
    firsts, seconds = firsts[order], seconds[order]
    is_new = (np.diff(firsts, prepend=-1) != 0) | (np.diff(seconds, prepend=-1) != 0)
    indices = np.empty(len(order), np.int64)
    indices[order] = np.cumsum(is_new) - 1
    return firsts[is_new], seconds[is_new], indices


def _assign_splits(job: Job, class_hashes: list[int], items: Shuffle, results: Shuffle) -> None:
    """Sends each item's split to its block. The first pass finds the quotas, and the second repeats it with them."""
    names, all_classes = list(job.options.split_fractions), np.array(class_hashes, np.int64)
    has_train, split_order = "train" in names, np.argsort([name != "train" for name in names], kind="stable")
    fractions = np.array(list(job.options.split_fractions.values()))[split_order]  # Below, split 0 is train.

    def receive_strata(partition: int) -> tuple[_Strata, IntArray, IntArray, IntArray]:
        """Also returns each item's index among the strata, its block, and its index in that block."""
        units, classes, counts, blocks, indices = items.receive(job.workspace, partition).numbers
        units, classes, pair_indices = _find_distinct_pairs(units, all_classes.searchsorted(classes))
        unit_splits = np.flatnonzero(np.diff(units, prepend=-1, append=-2))
        strata = _Strata(classes, np.bincount(pair_indices, counts).astype(np.int64), unit_splits)
        return strata, pair_indices, blocks, indices

    assigned, totals = np.zeros((len(all_classes), len(fractions)), np.int64), np.zeros(len(all_classes), np.int64)
    for partition in range(items.partition_count):
        strata = receive_strata(partition)[0]
        _assign_multi_class_units(*strata, fractions, has_train, assigned, np.empty_like(strata.counts))
        np.add.at(totals, strata.classes, strata.counts)
    bounds = np.cumsum(compute_quotas(totals, assigned, fractions), axis=1)[:, :-1]

    assigned, positions = np.zeros_like(assigned), np.zeros_like(totals)
    for partition in range(items.partition_count):
        strata, pair_indices, blocks, indices = receive_strata(partition)
        splits, mask = np.empty_like(strata.counts), strata.is_single_class
        _assign_multi_class_units(*strata, fractions, has_train, assigned, splits)
        splits[mask] = _fill_quotas(strata.classes[mask], strata.counts[mask], bounds, positions)
        numbers = indices, split_order[splits[pair_indices]]
        results.send(job.workspace, partition, ShuffleItems(create_empty_cells(len(blocks)), numbers, blocks))


def compute_quotas(totals: IntArray, assigned: IntArray, fractions: Array) -> IntArray:
    """Returns how many more documents of each class each split gets, by the largest remainder method.

    `totals` has the documents of each class, and `assigned[class, split]` those that already have a split.
    """
    remaining = (totals - assigned.sum(axis=1))[:, None]
    deficits = np.maximum(totals[:, None] * fractions - assigned, 0)
    exact_quotas = remaining * deficits / np.maximum(deficits.sum(axis=1, keepdims=True), 1e-9)
    quotas = exact_quotas.astype(np.int64)
    # Ties rotate with the class, so that the remainders of equal folds do not all go to the first.
    rotation = np.add.outer(np.arange(len(totals)), np.arange(len(fractions))) % len(fractions)
    ranks = np.lexsort([rotation, quotas - exact_quotas]).argsort(axis=1)
    return quotas + (ranks < remaining - quotas.sum(axis=1, keepdims=True))


def _fill_quotas(classes: IntArray, counts: IntArray, bounds: IntArray, positions: IntArray) -> IntArray:
    """Lines up the units of each class, and returns the split in whose quota each unit starts.

    `bounds[class]` has the cumulative quotas. `positions` has each class's documents so far, and is advanced.
    """
    order = np.argsort(classes, kind="stable")
    classes, counts = classes[order], counts[order]
    offsets = compute_offsets(counts)
    starts = positions[classes] + offsets[:-1] - offsets[classes.searchsorted(classes)]
    np.add.at(positions, classes, counts)
    splits = np.zeros(len(order), np.int64)
    for split_bounds in bounds.T:
        splits[order] += split_bounds[classes] <= starts
    return splits


@kernel
def _assign_multi_class_units(
    classes: IntArray,
    counts: IntArray,
    unit_splits: IntArray,
    fractions: Array,
    has_train: bool,
    assigned: IntArray,
    splits: IntArray,
) -> None:
    """Writes `splits` for the pairs of each unit with several classes, and adds them to `assigned[class, split]`.

    The chosen split minimizes the sum of the squared differences between `assigned` and the exact fractions.
    """
    for unit in range(len(unit_splits) - 1):
        start, stop = unit_splits[unit], unit_splits[unit + 1]
        if stop - start == 1:
            continue
        best_split, best_gain = 0, -np.inf
        for split in range(len(fractions)):
            gain = 0.0
            for i in range(start, stop):
                total = counts[i]
                for other_split in range(len(fractions)):
                    total += assigned[classes[i], other_split]
                gain += counts[i] * (fractions[split] * total - assigned[classes[i], split])
                if has_train and split == 0 and total == counts[i]:
                    gain = np.inf
            if gain > best_gain:
                best_split, best_gain = split, gain
        for i in range(start, stop):
            splits[i] = best_split
            assigned[classes[i], best_split] += counts[i]
