"""`filter=` and --filter."""

import functools
import gzip
import json
import random
import sqlite3
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import tfpipe
from tests.support import make_corpus, read_files, write_lines
from tfpipe.builder.stages import tokenize
from tfpipe.cli.main import main

RECORDS = [{"text": f"document {i}", "score": i % 7 / 2, "year": 2000 + i, "is_new": i % 2 == 0} for i in range(120)]
COLUMNS = {name: [record[name] for record in RECORDS] for name in RECORDS[0]}
LOW_SCORE_ROWS = [row for row, record in enumerate(RECORDS) if record["score"] < 1]


def keep_high_scores(batch):
    return pc.greater_equal(batch["score"], 1)


def get_filtered_rows(data):
    return [drop["row"] for drop in data.dropped_rows().to_pylist() if drop["reason"] == "filter"]


def get_kept_rows(data):
    return sorted(data.column("row", "train").tolist())


def write_source(name):
    path, json_lines = Path(name), "".join(f"{json.dumps(record)}\n" for record in RECORDS)
    if name.endswith("sv"):
        pl.DataFrame(COLUMNS).write_csv(path, separator="," if name.endswith("csv") else "\t")
    elif name.endswith("parquet"):
        pq.write_table(pa.table(COLUMNS), path, row_group_size=50)
    elif name.endswith("gz"):
        path.write_bytes(gzip.compress(json_lines.encode()))
    else:
        path.write_text(json_lines if name.endswith("jsonl") else json.dumps(RECORDS))
    return path


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_filters", None)


@pytest.mark.parametrize(
    "source",
    [
        *("t.csv", "t.tsv", "t.jsonl", "t.jsonl.gz", "t.json", "t.parquet"),
        *(RECORDS, COLUMNS, pa.table(COLUMNS), pl.DataFrame(COLUMNS)),
    ],
    ids=lambda source: source if isinstance(source, str) else type(source).__name__,
)
def test_filter_gets_each_row_once_with_all_columns(build, tiny_tasks, source):
    batches = []

    def record_batch(batch):
        batches.append(batch)
        return keep_high_scores(batch)

    text = write_source(source) if isinstance(source, str) else source
    data = build(
        text, text_field="text", filter=record_batch, dedupe=True, splits="train=0.5,test=0.5", split_by="position"
    )
    assert {type(batch) for batch in batches} == {pa.RecordBatch}
    assert sorted((row for batch in batches for row in batch.to_pylist()), key=lambda row: row["year"]) == RECORDS
    assert {tuple(batch.schema.types[1:]) for batch in batches} == {(pa.float64(), pa.int64(), pa.bool_())}
    assert get_filtered_rows(data) == LOW_SCORE_ROWS
    assert sum(map(data.num_documents, data.splits)) == len(RECORDS) - len(LOW_SCORE_ROWS)


@pytest.mark.beside
def test_filter_reads_pandas_and_datasets(build):
    import datasets
    import pandas as pd

    frame = pd.DataFrame(COLUMNS | {"mixed": [object(), 1] * 60}, index=range(120, 0, -1))
    for table in (frame, datasets.Dataset.from_dict(COLUMNS)):
        data = build(table, text_field="text", filter=lambda batch: batch.to_pandas()["score"] >= 1)
        assert get_filtered_rows(data) == LOW_SCORE_ROWS


def collect_rows(build, text, **options):
    rows = []
    build(text, filter=lambda batch: rows.extend(batch.to_pylist()) or [True] * len(batch), workers=1, **options)
    return rows


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("t.txt", "a b\n\n \nc\n", {}, [{"text": "a b"}, {"text": "c"}]),
        ("t.txt", "a\n\nc\n", {"keep_empty": True}, [{"text": "a"}, {"text": ""}, {"text": "c"}]),
        ("t.txt", "a\nb", {"format": "files"}, [{"text": "a\nb"}]),
        ("t.txt", "__label__x a\n", {}, [{"text": "a", "labels": ["x"]}]),
        ("t.conll", "Ann B-PER\nran O\n", {}, [{"text": ["Ann", "ran"], "tags": ["B-PER", "O"]}]),
        (
            "t.csv",
            "t,n\n007,1\n12,NA\n13,\n",
            {"text_field": "t"},
            [{"t": "007", "n": 1}, {"t": "12", "n": None}, {"t": "13", "n": None}],
        ),
        ("t.csv", "t, n\na, 1\nb\n", {"text_field": "t", "on_invalid": "skip"}, [{"t": "a", "n": 1}]),
        (
            "t.jsonl",
            '{"t":"a","n":[null,1]}\n{"t\n{"t":null}\n',
            {"text_field": "t", "on_invalid": "skip"},
            [{"t": "a", "n": [None, 1]}],
        ),
        ("t.jsonl", '{"t":"2020-01-01","m":{"k":1}}\n', {"text_field": "t"}, [{"t": "2020-01-01", "m": {"k": 1}}]),
        (
            "t.jsonl",
            '{"t":"a","n":[1]}\n{"t":"b","n":"x"}\n',
            {"text_field": "t"},
            [{"t": "a", "n": "[1]"}, {"t": "b", "n": "x"}],
        ),
        (
            "t.jsonl",
            '{"t":"a","n":true}\n{"t":"b","n":1.5}\n',
            {"text_field": "t"},
            [{"t": "a", "n": "true"}, {"t": "b", "n": "1.5"}],
        ),
        (
            "t.jsonl",
            '{"t":"a","n":1.5}\n{"t":"b","n":true}\n',
            {"text_field": "t"},
            [{"t": "a", "n": "1.5"}, {"t": "b", "n": "true"}],
        ),
        ("t.json", '["a", "b"]', {}, [{"text": "a"}, {"text": "b"}]),
    ],
)
def test_batch_content(build, name, content, options, expected):
    Path(name).write_text(content)
    assert collect_rows(build, name, **options) == expected


def test_csv_column_has_one_type_in_all_batches(build, tiny_tasks):
    path = write_lines(Path("t.csv"), ["text,code", *(f"document,{i}" for i in range(200)), "document,A1"])
    assert [row["code"] for row in collect_rows(build, path, text_field="text")] == [*map(str, range(200)), "A1"]


def test_json_key_of_first_records_is_in_all_batches(build, tiny_tasks):
    path = write_lines(Path("t.jsonl"), ['{"text": "a", "is_spam": true}', *['{"text": "b"}'] * 200])
    data = build(path, text_field="text", filter=lambda batch: pc.invert(batch["is_spam"].fill_null(False)))
    assert get_filtered_rows(data) == [0]


def test_deeply_nested_unused_column_is_readable(build):
    path = write_lines(Path("t.jsonl"), ['{"text": "a", "n": %s}' % ("[" * 20_000 + "]" * 20_000), '{"text": "b"}'])
    assert get_filtered_rows(build(path, text_field="text", filter=lambda batch: pc.equal(batch["text"], "b"))) == [0]


def test_filter_precedes_validation_and_dedupe_and_skips_held_out(build):
    table = {"text": ["a", "a", "b"], "label": ["x", "y", None], "is_good": [False, True, False]}
    data = build(
        table,
        test_text={"text": ["c"], "label": ["y"]},
        text_field="text",
        label_field="label",
        dedupe=True,
        filter=lambda batch: batch["is_good"],
    )
    assert get_kept_rows(data) == [1]
    assert data.num_documents("test") == 1


def test_aligned_keywords_follow_kept_rows(build):
    data = build(["a", "b", "c"], keywords=["x", "y", "z"], filter=lambda batch: pc.not_equal(batch["text"], "b"))
    assert list(data.keywords) == ["x", "z"]


@pytest.mark.parametrize("convert", [list, iter, np.array, pa.array, pl.Series, lambda mask: pa.chunked_array([mask])])
def test_result_types(build, convert):
    assert get_kept_rows(build(["a", "b"], filter=lambda _: convert([False, True]))) == [1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda batch: batch["score"],
            r"rows 1 to 3: .*<lambda> raised KeyError at test_user_filter.py, line \d+.*'text'",
        ),
        (lambda _: sys.exit(0), "rows 1 to 3: .* raised SystemExit"),
        (lambda _: [True], r"rows 1 to 3: .* returned 1 value for 3 rows\."),
        (lambda _: [1, 0, 1], "rows 1 to 3: .* returned values of the type int64"),
        (lambda _: [True, "no", False], "rows 1 to 3: .* returned values that are not all booleans"),
        (lambda _: True, "rows 1 to 3: .* returned a value of the type bool"),
        (lambda _: None, "rows 1 to 3: .* returned a value of the type NoneType"),
        (lambda batch: batch, "rows 1 to 3: .* returned a value of the type RecordBatch"),
        (lambda _: np.ones((3, 1), bool), r"rows 1 to 3: .* with the shape \(3, 1\)"),
        (lambda _: [True, None, None], "row 2: .* returned null"),
    ],
)
def test_invalid_result_names_function_and_rows(build, function, message):
    with pytest.raises(tfpipe.Error, match=f"text0.txt, {message}"):
        build(["a", "b", "c"], filter=function)


def test_error_keeps_original_exception(build):
    with pytest.raises(tfpipe.Error) as error:
        build(["a"], filter=lambda _: 1 / 0)
    assert isinstance(error.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("runner", ["local", "beam"])
@pytest.mark.parametrize("source", ["t.jsonl", "t.csv", "t.parquet", COLUMNS], ids=lambda source: str(source)[:9])
def test_error_row_counts_from_start_of_file(build, tiny_tasks, serialized_tasks, source, runner):
    text = write_source(source) if isinstance(source, str) else source
    with pytest.raises(tfpipe.Error, match="row 101: the filter"):
        build(
            text, text_field="text", runner=runner, filter=lambda x: [y != 2100 or None for y in x["year"].to_pylist()]
        )


def test_error_in_batch_of_small_files_names_file(build):
    paths = [write_lines(Path(f"{name}.txt"), [f"{name}1", f"{name}2"]) for name in "abc"]
    with pytest.raises(tfpipe.Error, match=r"^b.txt, row 2: "):
        build(paths, filter=lambda batch: [text != "b2" or None for text in batch["text"].to_pylist()])


def test_filter_that_drops_everything_raises(build):
    with pytest.raises(tfpipe.Error, match="No document of text= is left: filter= drops 2"):
        build(["a", "b"], filter=lambda _: [False, False])


@pytest.mark.parametrize("source", ["t.jsonl", COLUMNS], ids=["file", "table"])
def test_output_is_independent_of_workers_and_runner(build, tiny_tasks, serialized_tasks, source):
    text = write_source(source) if isinstance(source, str) else source
    options = {"text_field": "text", "filter": lambda batch: keep_high_scores(batch)}
    expected = read_files(build(text, workers=1, **options), include_manifest=True)
    assert read_files(build(text, workers=3, **options), include_manifest=True) == expected
    assert read_files(build(text, runner="beam", **options), include_manifest=True) == expected


def interrupt_build(monkeypatch, **options):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(tokenize, "tokenize_block", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            tfpipe.build(**options)


def keep_random_rows(batch):
    with open("calls.log", "a") as log:
        log.write("x" * len(batch))
    return [random.SystemRandom().random() < 0.5 for _ in range(len(batch))]


@pytest.mark.parametrize("loses_block", [False, True])
def test_resumed_build_with_random_filter_is_consistent(monkeypatch, tiny_tasks, loses_block):
    lines = make_corpus(40) * 4
    options = {
        "text": write_lines(Path("t.txt"), lines),
        "filter": keep_random_rows,
        "dedupe": True,
        "output_dir": "out",
    }
    interrupt_build(monkeypatch, **options)
    for path in Path("out").glob(".tfpipe-work/*/staged/[01]-*") if loses_block else ():
        path.write_bytes(b"")
    data = tfpipe.build(**options)
    filtered_rows, first_rows = set(get_filtered_rows(data)), {}
    for row in (row for row in range(len(lines)) if row not in filtered_rows):
        first_rows.setdefault(lines[row], row)
    assert get_kept_rows(data) == sorted(first_rows.values())
    assert (len(Path("calls.log").read_text()) > len(lines)) == loses_block


def keep_scores_above(batch, threshold):
    return pc.greater(batch["score"], threshold)


def test_changed_filter_is_not_up_to_date(caplog):
    options = {"text": write_source("t.csv"), "text_field": "text", "output_dir": "out"}
    for _ in range(2):
        tfpipe.build(**options, filter=functools.partial(keep_scores_above, threshold=1))
    assert "keep_scores_above was not run" in caplog.text
    with pytest.raises(tfpipe.Error, match="the code or data of the filter .*keep_scores_above has changed"):
        tfpipe.build(**options, filter=functools.partial(keep_scores_above, threshold=2))


def test_changed_unused_column_is_not_up_to_date():
    options = {"text_field": "text", "filter": keep_high_scores, "output_dir": "out"}
    for _ in range(2):
        tfpipe.build(text=COLUMNS, **options)
    with pytest.raises(tfpipe.Error, match="holds another build"):
        tfpipe.build(text=COLUMNS | {"score": COLUMNS["score"][::-1]}, **options)


def test_filter_with_opaque_state_is_never_up_to_date():
    connection = sqlite3.connect(":memory:")
    options = {"text": write_lines(Path("t.txt"), ["a"]), "filter": lambda _: [bool(connection)], "output_dir": "out"}
    tfpipe.build(**options)
    with pytest.raises(tfpipe.Error, match="refers to an object of the type Connection"):
        tfpipe.build(**options)
    connection.close()


def test_command_imports_filter_and_dataset_does_not(capsys, serialized_tasks):
    module = write_lines(Path("my_filters.py"), ["def keep(batch):", "    return batch['is_new']"])
    flags = [f"--text={write_source('t.csv')}", "--text_field=text", "--filter=my_filters:keep", "--runner=beam"]
    with pytest.raises(SystemExit, match="^0$"):
        main(["build", *flags, "--output_dir=out"])
    assert "--filter        left out 60 documents" in capsys.readouterr().out
    module.write_text("raise AssertionError")
    del sys.modules["my_filters"]
    assert tfpipe.load("out").manifest.settings["filter"] == "my_filters:keep"
    assert tfpipe.build(text="t.csv", text_field="text", reuse="out", output_dir="reused").num_documents("test") == 120
    assert "my_filters" not in sys.modules


@pytest.mark.parametrize(
    ("value", "source", "message"),
    [
        (3, "", "takes a function or a string"),
        ("my_filters", "", "takes module:function"),
        ("my_filters.py:keep", "", "takes module:function"),
        ("absent:keep", "", "there is no module absent"),
        (
            "my_filters:keep",
            "import absent",
            "importing my_filters raised ModuleNotFoundError at my_filters.py, line 1",
        ),
        ("my_filters:kep", "keep = len", r"my_filters.py has no kep\. Did you mean keep"),
        ("my_filters:keep", "keep = 1", "keep has the type int"),
    ],
)
def test_invalid_option_raises(build, value, source, message):
    Path("my_filters.py").write_text(source)
    with pytest.raises(tfpipe.Error, match=message):
        build(["a"], filter=value)
