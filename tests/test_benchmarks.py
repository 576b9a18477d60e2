"""Tests how the harness records and compares results. No test depends on timing."""

import pytest

from benchmarks import harness, results, tables
from benchmarks.results import BenchmarkResult

SAVED_RESULTS = [
    BenchmarkResult("Build, 66 MB", "Polars", 1, 4, floor=5),
    BenchmarkResult("Load", seconds=0.002),
    BenchmarkResult("Memory", cells=["9 MB"]),
]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (BenchmarkResult("Build, 67 MB", "Polars", 2, 8), "+0%"),  # A slower machine.
        (BenchmarkResult("Build, 67 MB", "Polars", 2, 4), "-50% **slower**"),
        (BenchmarkResult("Build, 66 MB", "tokie", 2, 4), ""),
        (BenchmarkResult("Load", seconds=0.0025), "-20%"),
        (BenchmarkResult("Load", seconds=0.004), "-50% **slower**"),
        (BenchmarkResult("Memory", cells=["20 MB"]), ""),
    ],
)
def test_format_change_against_saved_results(result, expected):
    assert result.format_change(SAVED_RESULTS) == expected


def test_fill_tables_replaces_marked_sections(tmp_path):
    results_path = tmp_path / "full.json"
    results.save_results("build", SAVED_RESULTS, "A machine.", results_path)
    results.save_results("other", [BenchmarkResult("Read", "gensim", 1, 50, floor=2)], "A machine.", results_path)
    page = "".join(f"Prose\n<!-- results: {name} -->\nold\n<!-- end -->\n" for name in ("build", "machine"))
    filled = tables.fill_tables(page, results_path)
    missed = "| Build, 66 MB | Polars | 1 s | 4 s | 4.0x | 5x **missed** |\n"
    assert f"{missed}| Load |  | 2 ms |  |  |  |\n| Memory |  | 9 MB |  |  |  |\n\n<!-- end" in filled
    assert filled.count(missed) == 1
    assert filled.count("Prose") == 2
    assert filled.count("A machine.") == 1
    assert "old" not in filled
    assert "gensim" not in filled
    assert tables.fill_tables(filled, results_path) == filled
    with pytest.raises(SystemExit, match="no results for scale"):
        tables.fill_tables(page.replace("build", "scale"), results_path)


def test_benchmarks_page_matches_saved_results():
    page = tables.PAGE_PATH.read_text("utf-8")
    assert tables.fill_tables(page) == page, "Run: python -m benchmarks.tables"


def test_compare_speed_with_disagreeing_peer_exits(monkeypatch):
    monkeypatch.setattr(harness, "session", harness.BenchmarkSession())
    harness.compare_speed("Same", lambda: 1, harness.Peer("one", lambda: 1, agrees=int.__eq__), repeats=1)
    with pytest.raises(SystemExit, match="disagree"):
        harness.compare_speed("Other", lambda: 1, harness.Peer("two", lambda: 2, agrees=int.__eq__))
    assert [result.key for result in harness.session.results] == [("Same", "one")]
