"""The largest clusters of duplicates and the dropped rows, in the summary and the report."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest

import tfpipe
from tests.support import read_files
from tfpipe.commands import report_drops
from tfpipe.commands.report import write_report
from tfpipe.storage.drop_summaries import read_duplicate_summary

OPTIONS = {"text_field": "text", "label_field": "label", "dedupe": True}


def make_table(row_count, seed):
    rng = random.Random(seed)
    texts = [f"text {int(rng.expovariate(0.1))}" for _ in range(row_count)]
    return {"text": texts, "label": rng.choices("ab", [9, 1], k=row_count)}


def render_report(data, tmp_path):
    write_report(data, tmp_path / "report.html")
    return (tmp_path / "report.html").read_text()


def test_summary_file_equals_oracle_for_any_blocks(build, request):
    tables = {"text": make_table(400, 0), "test": make_table(4, 1)}
    expected_files = read_files(build(tables["text"], test_text=tables["test"], **OPTIONS))
    request.getfixturevalue("tiny_tasks")
    data = build(tables["text"], test_text=tables["test"], **OPTIONS)
    assert read_files(data) == expected_files

    kept_by_text, rows_by_kept = {}, {}
    for source in ("test", "text"):
        for row, text in enumerate(tables[source]["text"]):
            if (kept := kept_by_text.setdefault(text, (source, row))) != (source, row) and source == "text":
                rows_by_kept.setdefault(kept, []).append(row)
    summary = read_duplicate_summary(data)
    assert summary.cluster_count == len(rows_by_kept)
    assert [x.duplicate_count for x in summary.largest_clusters] == sorted(map(len, rows_by_kept.values()))[::-1][:10]
    assert {x.kept.source for x in summary.largest_clusters} == {"text", "test"}
    for kept, duplicates, count in summary.largest_clusters:
        assert count == len(rows_by_kept[kept.source, kept.row])
        assert [x.row for x in duplicates] == rows_by_kept[kept.source, kept.row][:3]
        assert {x.text for x in (kept, *duplicates)} == {tables[kept.source]["text"][kept.row]}
    conflicts = sorted(
        (row, tables["text"]["label"][row], tables[source]["label"][kept_row])
        for (source, kept_row), rows in rows_by_kept.items()
        for row in rows
        if tables["text"]["label"][row] != tables[source]["label"][kept_row]
    )
    assert summary.conflict_counts == {"dedupe": len(conflicts)}
    assert [(x.duplicates[0].row, x.duplicates[0].labels, x.kept.labels) for x in summary.first_conflicts] == conflicts[
        :10
    ]


def test_summary_lines(build):
    table = {"text": ["a", "b", "b", "b", "c"], "label": ["x", "x", "x", "y", "y"]}
    summary = build(table, test_text={"text": ["a"], "label": ["y"]}, **OPTIONS).summary()
    assert "left out 3 documents, of which 2 had other labels" in summary
    assert "in 2 clusters; largest: 2 of row 1 'b', 1 of test row 0 'a'" in summary
    assert "row 0 has 'x' but test row 0 has 'y'; row 3 has 'y' but row 1 has 'x'" in summary


def test_excerpts_omit_replaced_text(build):
    data = build(["call 555", "call 556"], dedupe=True, replace=r"\d+", replace_with="N")
    [cluster] = read_duplicate_summary(data).largest_clusters
    assert [x.text for x in (cluster.kept, *cluster.duplicates)] == ["call N", "call N"]


def test_report_shows_escaped_texts_and_their_differences(build, tmp_path):
    texts = ["<b>Hi</b> \x1b there", "<b>Hi</b> \x1b THERE", "x", "x"]
    html = render_report(build(texts, dedupe=True, normalize="casefold", min_tokens=2), tmp_path)
    assert r"&lt;b&gt;Hi&lt;/b&gt; \x1b <mark>there</mark>" in html
    assert r"&lt;b&gt;Hi&lt;/b&gt; \x1b <mark>THERE</mark>" in html
    assert "<b>kept at first, then dropped by min_tokens</b> · row 2" in html


def test_report_lists_first_rows_of_each_reason(build, tmp_path, monkeypatch):
    monkeypatch.setattr(report_drops, "_CHUNK_RUNS", 4)
    monkeypatch.setattr(report_drops, "MAX_RUNS_LISTED", 3)
    data = build(["", "", "a b", *["a b", "c"] * 5, "d e f g"], dedupe=True, min_tokens=2, max_tokens=3)
    html, drops = render_report(data, tmp_path), data.dropped_rows().to_pylist()
    counts = re.findall(r'<summary>(\w+) <span class="number">(\d+)', html)
    assert {reason: int(count) for reason, count in counts} == Counter(drop["reason"] for drop in drops)
    assert "<td>0 to 1</td>" in html
    assert "6 not listed here" in html
    assert re.search(rf"<td>13</td>\s*<td></td><td><bdi>{drops[-1]['detail']}</bdi>", html)


@pytest.mark.parametrize("pattern", ["dropped_duplicates.json", "dropped_*"])
def test_summary_and_report_without_optional_files(build, tmp_path, pattern):
    data = build({"text": ["a", "a"], "label": ["x", "y"]}, **OPTIONS)
    for path in Path(data.path).glob(pattern):
        path.unlink()
    assert "left out 1 document, of which 1 had other labels" in tfpipe.load(data.path).summary()
    assert "<summary>dedupe" in render_report(data.path, tmp_path)
