"""The stage of --decontaminate: indexes the benchmarks' items, and matches each block of --text against them."""

from typing import NamedTuple

import numpy as np

from tfpipe.builder.benchmark_files import BenchmarkFile, BenchmarkItems, read_items
from tfpipe.builder.runtime import scratch
from tfpipe.builder.runtime.job import Job
from tfpipe.builder.runtime.runners import run_stage
from tfpipe.builder.stages.blocks import CorpusBlock, StagedRowRange, load_block
from tfpipe.core.errors import Error, quote_text
from tfpipe.core.kernels import IntArray
from tfpipe.core.ragged import Ragged
from tfpipe.core.strings import Strings
from tfpipe.core.threads import map_ordered
from tfpipe.fields.base import FieldBuilder
from tfpipe.storage import checksums, file_names
from tfpipe.storage.drop_summaries import BenchmarkCounts
from tfpipe.transforms.decontaminate import DECONTAMINATE, match_documents
from tfpipe.transforms.passage_index import MIN_ITEM_WORDS, NO_MATCH, PassageIndex
from tfpipe.transforms.shingles import compute_word_hashes

_INDEX_PATH = "staged/benchmarks"
_EXCERPT_BYTES = 64


class _IndexedItems(NamedTuple):
    passages: PassageIndex
    file_indices: IntArray
    rows: IntArray
    excerpts: Strings  # The start of each item, and one byte more. The last character may be incomplete.

    def describe_item(self, item: int, file_names: list[str]) -> str:
        """Returns the detail for `dropped_rows()`."""
        data = self.excerpts.get_bytes(item)
        excerpt = quote_text(data[:_EXCERPT_BYTES].decode(errors="ignore"), _EXCERPT_BYTES)
        ellipsis = "..." if len(data) > _EXCERPT_BYTES else ""
        return f"{file_names[self.file_indices[item]]}, row {self.rows[item] + 1:,}: {excerpt}{ellipsis}"


def index_benchmarks(job: Job, benchmarks: list[BenchmarkFile]) -> None:
    """Indexes the items for `mark_contaminated`, and writes their counts to the dataset. It runs on the driver."""
    files = list(map_ordered(lambda benchmark: read_items(benchmark, job.options.encoding), benchmarks))
    batches = [batch for file_batches in files for batch in file_batches]
    _check_fields_exist(job, batches)
    item_counts = [sum(len(batch.rows) for batch in file_batches) for file_batches in files]
    text_blocks = (texts for batch in batches for texts in batch.texts.split_into_blocks())
    items = Ragged.concatenate(map_ordered(compute_word_hashes, text_blocks), sum(item_counts))
    file_indices = np.repeat(np.arange(len(files)), item_counts)
    short_counts = np.bincount(file_indices[items.lengths < MIN_ITEM_WORDS], minlength=len(files)).tolist()
    counts = map(BenchmarkCounts, (benchmark.name for benchmark in benchmarks), item_counts, short_counts, strict=True)
    job.workspace.write_output(file_names.BENCHMARKS, checksums.serialize_json([x.to_json() for x in counts]))

    excerpts = Strings.concatenate([_take_excerpts(batch.texts) for batch in batches])
    rows = np.concatenate([batch.rows for batch in batches])
    indexed = _IndexedItems(PassageIndex.from_items(items), file_indices, rows, excerpts)
    job.workspace.get_or_create(_INDEX_PATH, lambda: [indexed])
    if job.options.runner == "beam":
        groups = {0: indexed.passages, 1: [file_indices, rows], 2: scratch.flatten_cells(excerpts)}
        job.workspace.save_scratch(_INDEX_PATH, groups)


def _take_excerpts(texts: Strings) -> Strings:
    return Strings(texts.data, texts.starts, np.minimum(texts.ends, texts.starts + _EXCERPT_BYTES + 1))


def _check_fields_exist(job: Job, batches: list[BenchmarkItems]) -> None:
    if missing_fields := set(job.options.decontaminate_field) - {batch.field for batch in batches}:
        raise Error(
            f"No file of --decontaminate has text in the field {quote_text(min(missing_fields))} "
            "(--decontaminate_field)."
        )


def mark_contaminated(
    job: Job, blocks: list[CorpusBlock], fields: list[FieldBuilder], benchmarks: list[BenchmarkFile]
) -> list[CorpusBlock]:
    """Returns the blocks, those of --text with a column of verdicts for `VerdictFilter`."""
    text_blocks, names = [block for block in blocks if block.source == "text"], [x.name for x in benchmarks]
    row_counts = run_stage(job, "Decontaminating", _save_verdicts, [(block, fields, names) for block in text_blocks])
    job.workspace.get_or_create(_INDEX_PATH, list).clear()  # Frees the index.
    marked = {
        block.number: block._replace(
            aligned_ranges=block.aligned_ranges | {DECONTAMINATE: [StagedRowRange(_get_path(block), 0, row_count)]}
        )
        for block, row_count in zip(text_blocks, row_counts, strict=True)
    }
    return [marked.get(block.number, block) for block in blocks]


def _save_verdicts(job: Job, block: CorpusBlock, fields: list[FieldBuilder], names: list[str]) -> int:
    """Saves a cell for each row, which names the matching item or is empty. Returns the row count."""
    [indexed] = job.workspace.get_or_create(_INDEX_PATH, lambda: [_load_items(job)])
    items = match_documents(indexed.passages, fields, load_block(job.workspace, block))
    matched_items = np.unique(items[items != NO_MATCH])
    details = ["", *(indexed.describe_item(item, names) for item in matched_items.tolist())]
    verdicts = Strings.from_texts(details)[matched_items.searchsorted(items, "right")]
    job.workspace.save_scratch(_get_path(block), {0: scratch.flatten_cells(verdicts)})
    return len(items)


def _load_items(job: Job) -> _IndexedItems:
    index, (file_indices, rows), excerpts = (job.workspace.load_scratch(_INDEX_PATH, group) for group in range(3))
    return _IndexedItems(PassageIndex(*index), file_indices, rows, scratch.unflatten_cells(*excerpts))


def _get_path(block: CorpusBlock) -> str:
    return f"staged/contaminated-{block.number}"
