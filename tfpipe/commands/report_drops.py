"""The report's sections on dropped rows and duplicates."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import regex

from tfpipe import io
from tfpipe.core.kernels import Array, BoolArray, IntArray
from tfpipe.core.ragged import compute_offsets
from tfpipe.storage import file_names
from tfpipe.storage.dataset import StoredDataset
from tfpipe.storage.drop_summaries import DocumentExcerpt, DuplicateCluster, read_duplicate_summary
from tfpipe.storage.dropped_rows import NO_KEPT_ROW, RUN_DTYPE, SOURCE_NAMES
from tfpipe.summary.drops import format_row

MAX_RUNS_LISTED = 100  # For each reason.
_CHUNK_RUNS = 1 << 16
_WORD = regex.compile(r"\s*(?:[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+)|\s+")

TextParts = list[tuple[str, bool]]  # Consecutive parts of a text, and whether the other text lacks each.


class ListedRun(NamedTuple):
    source: str
    first_row: int
    row_count: int
    kept_row: int | None
    detail: str


def make_drop_context(dataset: StoredDataset) -> dict[str, Any]:
    """Returns the variables of the template's sections."""
    manifest, duplicates = dataset.manifest, read_duplicate_summary(dataset)
    counts = {"blank": manifest.blank_document_count} | manifest.drop_counts
    runs = _read_first_runs(dataset, counts)
    return {
        "drops": [(reason, count, runs.get(reason, [])) for reason, count in counts.items() if count],
        "duplicates": duplicates,
        "clusters": list(map(_compare_cluster, duplicates.largest_clusters)) if duplicates else [],
        "conflicts": list(map(_compare_cluster, duplicates.first_conflicts)) if duplicates else [],
    }


def _read_first_runs(dataset: StoredDataset, counts: dict[str, int]) -> dict[str, list[ListedRun]]:
    """Returns the first runs of each reason, or none if the table is absent. It reads the table in chunks."""
    names, reasons = [file_names.DROPPED_ROWS, file_names.DROPPED_DETAILS], dataset.manifest.drop_reasons
    if not set(names) <= dataset.manifest.files.keys() & io.list_directory(dataset.path).keys():
        return {}
    dataset.check_files(names)
    selected: dict[str, list[tuple[Any, int]]] = defaultdict(list)  # Each run with the offset of its detail.
    for runs, detail_offsets in _read_chunks(dataset):
        for code, reason in enumerate(reasons):
            indices = np.flatnonzero(runs["reason"] == code)[: MAX_RUNS_LISTED - len(selected[reason])]
            selected[reason] += zip(runs[indices], detail_offsets[indices].tolist(), strict=True)
        if all(
            len(x) == MAX_RUNS_LISTED or sum(run["row_count"] for run, _ in x) == counts.get(reason, 0)
            for reason, x in selected.items()
        ):
            break
    ranges = [
        (offset, int(run["detail_size"])) for items in selected.values() for run, offset in items if run["detail_size"]
    ]
    details = iter(io.read_ranges(io.join_path(dataset.path, file_names.DROPPED_DETAILS), ranges))
    return {reason: [_to_listed_run(run, details) for run, _ in items] for reason, items in selected.items()}


def _read_chunks(dataset: StoredDataset) -> Iterator[tuple[Array, IntArray]]:
    """Yields consecutive runs of the table, and the offset of each one's detail."""
    path, chunk_bytes = io.join_path(dataset.path, file_names.DROPPED_ROWS), _CHUNK_RUNS * RUN_DTYPE.itemsize
    detail_offset = 0
    for start in range(0, dataset.manifest.files[file_names.DROPPED_ROWS]["size"], chunk_bytes):
        runs = io.read_ranges(path, [(start, chunk_bytes)])[0].view(RUN_DTYPE)
        offsets = detail_offset + compute_offsets(runs["detail_size"])
        yield runs, offsets
        detail_offset = int(offsets[-1])


def _to_listed_run(run: Any, details: Iterator[Array]) -> ListedRun:
    return ListedRun(
        source=SOURCE_NAMES[run["source"]],
        first_row=int(run["first_row"]),
        row_count=int(run["row_count"]),
        kept_row=None if run["kept_row"] == NO_KEPT_ROW else int(run["kept_row"]),
        detail=next(details).tobytes().decode(errors="replace") if run["detail_size"] else "",
    )


def _compare_cluster(cluster: DuplicateCluster) -> dict[str, Any]:
    """Returns the cluster's documents, each with its text in parts. The kept one is compared with all duplicates."""
    kept_words = _WORD.findall(cluster.kept.text)
    is_kept_changed, duplicates = np.zeros(len(kept_words), np.bool_), []
    for duplicate in cluster.duplicates:
        words = _WORD.findall(duplicate.text)
        is_changed = np.zeros(len(words), np.bool_)
        matcher = difflib.SequenceMatcher(None, _strip_words(kept_words), _strip_words(words))
        for operation, kept_start, kept_end, start, end in matcher.get_opcodes():
            if operation != "equal":
                is_kept_changed[kept_start:kept_end] = is_changed[start:end] = True
        duplicates.append(_describe_document(duplicate, words, is_changed))
    return {
        "kept": _describe_document(cluster.kept, kept_words, is_kept_changed),
        "duplicates": duplicates,
        "duplicate_count": cluster.duplicate_count,
    }


def _strip_words(words: list[str]) -> list[str]:
    return [word.strip() for word in words]


def _describe_document(document: DocumentExcerpt, words: list[str], is_changed: BoolArray) -> dict[str, Any]:
    parts: TextParts = []
    for is_part_changed, group in groupby(zip(words, is_changed.tolist(), strict=True), lambda item: item[1]):
        text = "".join(word for word, _ in group)
        parts += [(text.removesuffix(text.lstrip()), False), (text.lstrip(), is_part_changed)]
    return document._asdict() | {"title": format_row(document), "parts": parts}
