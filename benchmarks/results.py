"""Saves, loads, compares and formats benchmark results."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

FULL_RESULTS_PATH = Path(__file__).parent / "results/full.json"
QUICK_RESULTS_PATH = Path(__file__).parent / "results/quick.json"
COLUMNS = ["Work", "Peer", "tfpipe", "Peer's time", "Ratio", "Floor"]
MIN_RELATIVE_SPEED = 0.7  # A fraction of the saved speed. On a shared machine, noise changes ratios by a quarter.
_SIZE_PATTERN = re.compile(r", \d+ MB")


@dataclass
class BenchmarkResult:
    work: str
    peer: str = ""
    seconds: float | None = None
    peer_seconds: float | None = None
    floor: float | None = None  # The minimum ratio that the project aims for.
    cells: list[str] | None = None  # Preformatted text that replaces the three fields above.

    @property
    def key(self) -> tuple[str, str]:
        """The work and the peer, without the corpus size, which changes with Debian releases."""
        return _SIZE_PATTERN.sub("", self.work), self.peer

    @property
    def speed(self) -> float | None:
        """The speed ratio to the peer, which depends little on the machine; without a peer, runs per second."""
        return self.seconds and (self.peer_seconds or 1) / self.seconds

    def compute_relative_speed(self, saved_results: list[BenchmarkResult]) -> float | None:
        """Returns `speed` divided by that of the saved result with the same key, or None if either is missing."""
        saved_speed = next((other.speed for other in saved_results if other.key == self.key), None)
        return self.speed and saved_speed and self.speed / saved_speed

    def is_slower_than(self, saved_results: list[BenchmarkResult]) -> bool:
        return (self.compute_relative_speed(saved_results) or 1) < MIN_RELATIVE_SPEED

    def format_change(self, saved_results: list[BenchmarkResult]) -> str:
        relative_speed = self.compute_relative_speed(saved_results)
        if relative_speed is None:
            return ""
        return f"{relative_speed - 1:+.0%}{' **slower**' if self.is_slower_than(saved_results) else ''}"

    def format_cells(self) -> list[str]:
        cells = self.cells or [format_duration(seconds) for seconds in (self.seconds, self.peer_seconds) if seconds]
        if self.peer_seconds:
            cells.append(f"{self.speed:.{0 if self.speed >= 20 else 1 if self.speed >= 3 else 2}f}x")
            if self.floor:
                cells.append(f"{self.floor:.2g}x{' **missed**' if self.speed < self.floor else ''}")
        return [self.work, self.peer, *cells, "", "", "", ""][: len(COLUMNS)]


def format_duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def format_table_row(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def format_table_header(columns: list[str]) -> str:
    return f"{format_table_row(columns)}\n{'|---' * len(columns)}|"


def load_groups(path: Path) -> dict[str, Any]:
    """Returns the "machine" and "results" of each saved group, by group name."""
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def load_results(group: str, path: Path) -> list[BenchmarkResult]:
    return [BenchmarkResult(**values) for values in load_groups(path).get(group, {}).get("results", [])]


def save_results(group: str, results: list[BenchmarkResult], machine: str, path: Path) -> None:
    """Replaces the saved results of `group`, and keeps those of the other groups."""
    rows = [{name: value for name, value in asdict(result).items() if value} for result in results]
    groups = load_groups(path) | {group: {"machine": machine, "results": rows}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(groups, indent=1, ensure_ascii=False) + "\n", "utf-8")
