"""The summary's lines and notes on dropped rows."""

from collections.abc import Iterator

from tfpipe.core.errors import quote_text
from tfpipe.core.formatting import format_count
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.drop_summaries import (
    DocumentExcerpt,
    DuplicateSummary,
    read_benchmark_counts,
    read_duplicate_summary,
)

_MAX_EXAMPLES = 3


def describe_dropped_rows(dataset: StoredDataset) -> dict[str, str]:
    """Returns a line for each reason, and lines on the duplicates, by title."""
    manifest, duplicates = dataset.manifest, read_duplicate_summary(dataset)
    lines = {"blank, skipped": f"{manifest.blank_document_count:,}"} if manifest.splits else {}
    unused_checks = {reason: 0 for reason in ("filter", "decontaminate") if reason in manifest.drop_reasons}
    for reason, count in (unused_checks | manifest.drop_counts).items():
        lines["--on_invalid" if reason == "invalid" else f"--{reason}"] = f"left out {format_count(count, 'document')}"
    if "invalid" in manifest.drop_counts:
        lines["--on_invalid"] += "; data.dropped_rows() lists the reasons"
    if benchmarks := read_benchmark_counts(dataset):
        item_count = sum(x.item_count - x.short_item_count for x in benchmarks)
        origin = benchmarks[0].name if len(benchmarks) == 1 else f"{len(benchmarks):,} files"
        lines["--decontaminate"] += f", after comparing with {format_count(item_count, 'item')} of {origin}"
    conflict_counts = duplicates.conflict_counts if duplicates else {"dedupe": manifest.conflicting_duplicate_count}
    for reason, count in conflict_counts.items():
        if count and f"--{reason}" in lines:
            lines[f"--{reason}"] += f", of which {count:,} had other labels than the kept row"
    return lines | (_describe_duplicates(duplicates) if duplicates else {})


def _describe_duplicates(summary: DuplicateSummary) -> dict[str, str]:
    clusters = [
        f"{cluster.duplicate_count:,} of {format_row(cluster.kept)} {quote_text(cluster.kept.text, 24)}"
        for cluster in summary.largest_clusters[:_MAX_EXAMPLES]
    ]
    lines = {"duplicates": f"in {format_count(summary.cluster_count, 'cluster')}; largest: {', '.join(clusters)}"}
    if conflicts := summary.first_conflicts[:_MAX_EXAMPLES]:
        pairs = [f"{_format_labels(x.duplicates[0])} but {_format_labels(x.kept)}" for x in conflicts]
        lines["labels differ"] = "; ".join([*pairs, *["..."] * (sum(summary.conflict_counts.values()) > len(pairs))])
    return lines


def format_row(document: DocumentExcerpt) -> str:
    """Returns "row 5" or "test row 5". Rows count from 0, as in `dropped_rows()`."""
    return f"row {document.row}" if document.source == "text" else f"{document.source} row {document.row}"


def _format_labels(document: DocumentExcerpt) -> str:
    return f"{format_row(document)} has {quote_text(document.labels, 30)}"


def collect_benchmark_notes(dataset: StoredDataset) -> Iterator[str]:
    benchmarks = [benchmark for benchmark in read_benchmark_counts(dataset) if benchmark.short_item_count]
    if benchmarks:
        counts = [f"{x.short_item_count:,} of {x.item_count:,} in {x.name}" for x in benchmarks[:_MAX_EXAMPLES]]
        if others := benchmarks[_MAX_EXAMPLES:]:
            counts.append(f"{sum(x.short_item_count for x in others):,} in {format_count(len(others), 'other file')}")
        yield (
            f"Items of --decontaminate with fewer than 8 words were not searched for: {', '.join(counts)}. "
            "So short a text occurs in unrelated documents too."
        )
