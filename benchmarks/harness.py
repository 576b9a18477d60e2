"""Times tfpipe and its peers alternately, and records the results."""

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.results import BenchmarkResult, format_table_row
from benchmarks.results import format_duration as format_duration
from tfpipe.core.resources import count_usable_cores

CORE_COUNT = count_usable_cores()
_QUICK_SECONDS = 0.3  # In a quick run, a peer is not repeated once its total time exceeds this.


@dataclass
class BenchmarkSession:
    """The state of the one benchmark group that this process runs."""

    is_quick: bool = False
    saved_results: list[BenchmarkResult] = field(default_factory=list)
    results: list[BenchmarkResult] = field(default_factory=list)


session = BenchmarkSession()


class Peer(NamedTuple):
    """A baseline implementation that tfpipe is timed against."""

    name: str
    run: Callable[[], Any]
    floor: float | None = None  # The minimum speed ratio that tfpipe aims for.
    agrees: Callable[[Any, Any], bool] | None = None  # Compares tfpipe's result with this peer's.
    repeats: int | None = None  # Fewer for a very slow peer.


def compare_speed(
    work: str,
    ours: Callable[[], Any],
    *peers: Peer,
    repeats: int = 5,
    reset: Any = None,
    call_count: int = 1,
    baseline: Callable[[], Any] | None = None,
) -> None:
    """Times `ours` and each peer alternately, and records one result per peer.

    The first run of each is checked and not timed, which excludes imports and compilation. `reset` is called before
    every run, and each time is divided by `call_count`. The time of `baseline` is subtracted from that of `ours`.
    """

    def time_call(run: Callable[[], Any]) -> tuple[float, Any]:
        if reset:
            reset()
        gc.collect()
        start = time.perf_counter()
        result = run()
        return (time.perf_counter() - start) / call_count, result

    result = time_call(ours)[1]
    peer_times: list[list[float]] = []
    for peer in peers:
        seconds, peer_result = time_call(peer.run)
        if peer.agrees and not peer.agrees(result, peer_result):
            raise SystemExit(f"{work}: tfpipe and {peer.name} disagree.")
        peer_times.append([seconds] * (peer.repeats == 1))  # A very slow peer needs no warm-up run.
        del peer_result
    del result
    our_times = []
    for _ in range(choose_size(repeats, 3)):
        our_times.append(time_call(ours)[0] - (time_call(baseline)[0] if baseline else 0))
        for peer, times in zip(peers, peer_times, strict=True):
            if len(times) < (peer.repeats or repeats) and not (session.is_quick and sum(times) > _QUICK_SECONDS):
                times.append(time_call(peer.run)[0])
    median = statistics.median(our_times)
    for peer, times in zip(peers, peer_times, strict=True):
        floor = None if session.is_quick else peer.floor
        _record_result(BenchmarkResult(work, peer.name, median, statistics.median(times), floor))
    if not peers:
        _record_result(BenchmarkResult(work, seconds=median))


def record_row(work: str, peer: str = "", *cells: str) -> None:
    """Records a result that is not a timing comparison. `cells` is the text of the table's last four columns."""
    _record_result(BenchmarkResult(work, peer, cells=list(cells)))


def _record_result(result: BenchmarkResult) -> None:
    session.results.append(result)
    print(format_table_row([*result.format_cells(), result.format_change(session.saved_results)]), flush=True)


def choose_size(full: int, quick: int) -> int:
    """Returns `quick` in a quick run and `full` otherwise, for sizes that do not depend on the corpus."""
    return quick if session.is_quick else full


def read_lines(path: Path) -> list[str]:
    return path.read_text("utf-8").rstrip("\n").split("\n")


def append_file_size(name: str, path: Path) -> str:
    return f"{name}, {path.stat().st_size / 1e6:.0f} MB"


def run_python(*arguments: Any, **options: Any) -> str:
    return subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True, **options
    ).stdout


def measure_peak_megabytes(setup: str, statement: str) -> tuple[float, float]:
    """Returns the peak resident memory of a new process after `setup`, and after `statement`. Linux only."""
    print_peak = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    before, after = run_python("-c", "\n".join([setup, print_peak, statement, print_peak])).split()[-2:]
    return int(before) * 1024 / 1e6, int(after) * 1024 / 1e6


def download_model_file(repository: str, name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, name)
