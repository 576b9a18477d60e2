"""Assigns each document to a split."""

import numpy as np

from tfpipe.builder.options import BuildOptions
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.stages.blocks import CorpusBlock
from tfpipe.builder.stages.transform import load_documents
from tfpipe.core.kernels import IntArray, UInt64Array
from tfpipe.core.ragged import compute_offsets
from tfpipe.fields.aligned import AlignedPairBuilder
from tfpipe.fields.group import GroupBuilder
from tfpipe.fields.keywords import KeywordsBuilder
from tfpipe.fields.split import SplitBuilder
from tfpipe.text.splitting.whitespace import hash_without_whitespace
from tfpipe.transforms.base import Documents


def assign_splits(job: Job, block: CorpusBlock, documents: Documents) -> IntArray:
    """Returns each document's index into `job.options.split_names`."""
    options = job.options
    if block.source != "text":
        return np.full(len(documents), options.split_names.index(block.source))
    if len(options.split_fractions) == 1:
        return np.zeros(len(documents), np.int64)
    if options.split_field:
        return _get_builder(documents, SplitBuilder).get_splits(documents.cells)
    if block.split_shuffle:
        [item_indices] = job.workspace.load_scratch(get_item_indices_path(block))
        indices, splits = block.split_shuffle.receive(job.workspace, block.number).numbers
        return splits[np.argsort(indices)][item_indices]
    if options.split_by == "position":
        first_position, total = block.position_in_source
        quantiles = (first_position + np.arange(len(documents)) + 0.5) / total
    else:
        quantiles = compute_split_hashes(options, documents) / 2.0**64
    return np.searchsorted(np.cumsum(list(options.split_fractions.values()))[:-1], quantiles, side="right")


def compute_split_hashes(options: BuildOptions, documents: Documents) -> UInt64Array:
    """Returns hashes that are equal for documents which must share a split.

    They are of the group or the set of keywords if the options say so and it is not empty, and otherwise of the text.
    For questions with answers, that is the context.
    """
    if options.group_field:
        groups = _get_builder(documents, GroupBuilder).get_groups(documents.cells)
        hashes, is_empty = hash_without_whitespace(groups), groups.sizes == 0
    elif options.split_by == "keywords":
        builder = _get_builder(documents, KeywordsBuilder)
        hashes = builder.hash_keyword_sets(documents.cells)
        is_empty = np.diff(builder.get_keyword_lists(documents.cells).row_splits) == 0
    elif options.answer_field:  # The questions about one context would otherwise leak it.
        return hash_without_whitespace(_get_builder(documents, AlignedPairBuilder).get_texts(documents.cells))
    else:
        return hash_without_whitespace(documents.primary_texts)
    hashes[is_empty] = hash_without_whitespace(documents.primary_texts[is_empty])
    return hashes


def _get_builder[Builder](documents: Documents, builder_class: type[Builder]) -> Builder:
    return next(builder for builder in documents.fields if isinstance(builder, builder_class))


def get_item_indices_path(block: CorpusBlock) -> str:
    """Returns the scratch file in which --stratify keeps the index of each document's item."""
    return f"strata/indices-{block.number}"


def assign_block_positions(job: Job, blocks: list[CorpusBlock]) -> list[CorpusBlock]:
    """Returns the blocks with `position_in_source` set, for --split_by=position."""
    text_blocks = [block for block in blocks if block.source == "text"]  # They come first.
    counts = run_stage(job, "Counting documents", _count_documents, [(block,) for block in text_blocks])
    offsets = compute_offsets(np.array(counts)).tolist()
    text_blocks = [block._replace(position_in_source=(offsets[block.number], offsets[-1])) for block in text_blocks]
    return text_blocks + blocks[len(text_blocks) :]


def _count_documents(job: Job, block: CorpusBlock) -> int:
    return len(load_documents(job, block))
