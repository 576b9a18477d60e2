"""The two optional JSON files that describe what a build compared: the benchmarks' sizes, and example duplicates."""

import contextlib
import json
from typing import Any, NamedTuple, Self

from tfpipe.core.errors import Error
from tfpipe.storage import file_names
from tfpipe.storage.dataset_files import DatasetFiles


class BenchmarkCounts(NamedTuple):
    """Of one file of --decontaminate."""

    name: str
    item_count: int
    short_item_count: int  # Those with too few words to be matched.

    def to_json(self) -> dict[str, Any]:
        return {"file": self.name, "items": self.item_count, "short_items": self.short_item_count}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(values["file"], values["items"], values["short_items"])


class DocumentExcerpt(NamedTuple):
    source: str
    row: int
    text: str  # The start of its texts. They are normalized only in a build with --replace.
    labels: str
    reason: str | None  # Why it was dropped, if it was.
    detail: str

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "row": self.row,
            "text": self.text,
            "labels": self.labels,
            "reason": self.reason,
            "detail": self.detail,
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(*(values[key] for key in ("source", "row", "text", "labels", "reason", "detail")))


class DuplicateCluster(NamedTuple):
    """A document, and some of those that were dropped as its duplicates."""

    kept: DocumentExcerpt
    duplicates: list[DocumentExcerpt]
    duplicate_count: int

    def to_json(self) -> dict[str, Any]:
        duplicates = [excerpt.to_json() for excerpt in self.duplicates]
        return {"kept": self.kept.to_json(), "duplicates": duplicates, "duplicate_count": self.duplicate_count}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        duplicates = list(map(DocumentExcerpt.from_json, values["duplicates"]))
        return cls(DocumentExcerpt.from_json(values["kept"]), duplicates, values["duplicate_count"])


class DuplicateSummary(NamedTuple):
    cluster_count: int
    largest_clusters: list[DuplicateCluster]
    conflict_counts: dict[str, int]  # Of the duplicates with other labels than their kept row, by reason.
    first_conflicts: list[DuplicateCluster]  # Each has one duplicate.

    def to_json(self) -> dict[str, Any]:
        return {
            "clusters": self.cluster_count,
            "largest_clusters": [cluster.to_json() for cluster in self.largest_clusters],
            "conflicts": self.conflict_counts,
            "first_conflicts": [cluster.to_json() for cluster in self.first_conflicts],
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(
            cluster_count=values["clusters"],
            largest_clusters=list(map(DuplicateCluster.from_json, values["largest_clusters"])),
            conflict_counts=values["conflicts"],
            first_conflicts=list(map(DuplicateCluster.from_json, values["first_conflicts"])),
        )


def read_benchmark_counts(dataset: DatasetFiles) -> list[BenchmarkCounts]:
    return list(map(BenchmarkCounts.from_json, _read_optional_json(dataset, file_names.BENCHMARKS) or ()))


def read_duplicate_summary(dataset: DatasetFiles) -> DuplicateSummary | None:
    values = _read_optional_json(dataset, file_names.DUPLICATES)
    return DuplicateSummary.from_json(values) if values else None


def _read_optional_json(dataset: DatasetFiles, name: str) -> Any:
    """Returns None if the file is absent or corrupt. A summary does without it, and `verify` reports the latter."""
    with contextlib.suppress(Error):
        return json.loads(dataset.read_file(name).tobytes())
    return None
