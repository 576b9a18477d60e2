"""--on_invalid for the errors that the readers find in single rows. The sample data is model-written."""

import json
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tfpipe
from tests.readers.support import encode_csv, encode_json_lines, read_documents
from tests.support import read_examples_by_row, read_files, run_python, write_lines
from tfpipe import Error
from tfpipe.readers.documents import TEXT_FLAG, ColumnSpec, ReadRequest
from tfpipe.readers.inputs import find_inputs
from tfpipe.readers.invalid_rows import get_problems
from tfpipe.readers.reader import create_input_splits, read_input_split, read_texts
from tfpipe.storage.schema import TARGET

SKIP = {"text_field": "t", "on_invalid": "skip"}
HINT = 'To drop invalid rows, pass on_invalid="skip".'
INVALID_RECORDS = [
    (7, None),
    ({"other": "x"}, "has no field 't'"),
    ({"t": {"a": 1}}, "not text"),
    ({"t": "a\ud83d"}, "lone surrogate U+D83D"),
    ({"t": "\ude00a"}, "lone surrogate U+DE00"),
]
INVALID_LINES = [
    (b'{"t": "cut', "Unterminated string"),
    (b'{"t": "x"}{"t": "y"}', "Extra data"),
    (b'{"t": "caf\xe9"}', "0xE9 is not UTF-8"),
    (b'{"t": "x", "unused": "\xff"}', "0xFF is not UTF-8"),
    (b'["t"]', "one whole object"),
    (b"null", "one whole object"),
    *((json.dumps(record).encode(), detail or "one whole object") for record, detail in INVALID_RECORDS),
]


def get_drops(data):
    return [(row["row"], row["reason"]) for row in data.dropped_rows().to_pylist()]


def decode_texts(data, feature="tokens"):
    return {row: " ".join(data.vocab[i] for i in record[feature]) for row, record in read_examples_by_row(data).items()}


def check_skips_row(build, source, index, detail):
    """Checks that the invalid row at `index` raises or is skipped. The other rows have the texts a, b and c."""
    with pytest.raises(Error, match=f"(row|line) {index + 1}: .*{HINT}"):
        build(source, text_field="t")
    data = build(source, **SKIP)
    assert decode_texts(data) == dict(zip(sorted({0, 1, 2, 3} - {index}), "abc", strict=True))
    assert get_drops(data) == [(index, "invalid")]
    assert detail in data.dropped_rows()["detail"][0].as_py()


def insert_item(items, index, item):
    return [*items[:index], item, *items[index:]]


@pytest.mark.parametrize("index", [1, 3])
@pytest.mark.parametrize(("line", "detail"), INVALID_LINES)
def test_skip_json_line(build, write_file, line, detail, index):
    lines = insert_item([b'{"t": "a"}', b'{"t": "b"}', b'{"t": "c"}'], index, line)
    check_skips_row(build, write_file("a.jsonl", b"\n".join(lines)), index, detail)


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(("record", "detail"), INVALID_RECORDS)
def test_skip_record(build, write_file, record, detail, in_memory):
    index = 2 if detail is None else 0  # A list is a table only if it starts with a dict.
    records = insert_item([{"t": text} for text in "abc"], index, record)
    check_skips_row(build, records if in_memory else write_file("a.json", json.dumps(records)), index, detail or "")


@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.parametrize("row", ["x", "x,1,2", '"x, ""y""",1,2'])
@pytest.mark.parametrize(("name", "separator", "newline"), [("a.csv", ",", "\r\n"), ("a.tsv", "\t", "\n")])
def test_skip_delimited_row(build, write_file, name, separator, newline, row, index):
    lines = ["t,n", "", ",,,", *insert_item(["a,1", '"b",2', "c,3"], index, row), ""]
    check_skips_row(build, write_file(name, newline.join(lines).replace(",", separator)), index, "but the header has 2")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 't,n\na,1\nb,1\nc,1\n"d,1\ne,1\nf",1,2\n', "row 4: .* misplaced quote"),
        ("a.csv", 't,n\na,1\nb,1\nc,1\n "d\ne",1\n', "row 4: .* misplaced quote"),
        ("a.csv", 't,n\na,1\nb,1\nc,1\n"d,1\ne,1\n', "never closed"),
        ("a.json", '[{"t": "a"}, {"t": "b"}, {"t": "c}, {"t": "d}, {"t": "e"}]', "row 3"),
        ("a.json", '[{"t": "a"}, {"t": "b"}, {"t": "c"} {"t": "d"}]', "row 3: Extra data"),
        ("a.jsonl", '{"t": "a"}\n'.encode("utf-16"), "UTF-16"),
    ],
)
@pytest.mark.parametrize("on_invalid", ["error", "skip"])
def test_skip_file_error_raises(build, write_file, name, content, message, on_invalid):
    with pytest.raises(Error, match=message) as raised:
        build(write_file(name, content), text_field="t", on_invalid=on_invalid)
    assert HINT not in str(raised.value)


def test_skip_tsv_with_open_quote_needs_quotes_option(build, write_file):
    path = write_file("a.tsv", 't\tn\n"a\t1\nb"\t1\nshort\nc\t1\n')
    with pytest.raises(Error, match='quotes="csv" .* quotes="text"'):
        build(path, **SKIP)
    assert get_drops(build(path, **SKIP, quotes="text")) == [(2, "invalid")]
    assert get_drops(build(path, **SKIP, quotes="csv")) == [(1, "invalid")]


def test_skip_most_rows_raises(build, write_file, tiny_tasks):
    path = write_file("a.jsonl", encode_json_lines([{"t": "a"}] * 100 + [{"u": "a"}] * 101))
    with pytest.raises(Error, match=r"most rows of text= \(50.2%\).*row 101: this record has no field 't'"):
        build(path, **SKIP)


def test_skip_file_without_valid_row_raises(build, write_file, tiny_tasks):
    valid, invalid = write_file("a.jsonl", '{"t": "a"}\n' * 200), write_file("b.jsonl", '{"u": "a"}\n' * 90)
    for paths in ([invalid], [valid, invalid]):
        with pytest.raises(Error, match=r"all rows of .*b.jsonl.*row 1: this record has no field 't'"):
            build(paths, **SKIP)


def test_skip_without_text_field(build, write_file):
    assert get_drops(build(write_file("a.jsonl", '"a"\n"b\n"c"\n'), on_invalid="skip")) == [(1, "invalid")]
    with pytest.raises(Error, match=r"Choose one with text_field=.*format=\"lines\"\.$"):
        build(write_file("b.jsonl", '{"t": "a"}\n'))


def test_skip_template_over_plain_lines_raises(build):
    with pytest.raises(Error, match="on_invalid= needs a table"):
        build(["a"], format="lines", text_field="{text}!", on_invalid="skip")


def test_skip_with_keep_empty_and_template(build, write_file):
    path = write_file("a.jsonl", '{"t": "a"}\n{\n{"t": ""}\n')
    data = build(path, text_field="{t} {@file}", on_invalid="skip", keep_empty=True)
    assert get_drops(data) == [(1, "invalid")]


def test_skip_with_list_fields(build, write_file):
    line = json.dumps({"t": ["a", "b"], "g": ["O", "X"], "k": [0, 1, 0]})
    data = build(write_file("a.jsonl", f"{line}\n{{\n{line}\n"), **SKIP, tags_field="g", keywords_field="k")
    assert get_drops(data) == [(1, "invalid")]
    assert [record["keywords"] for record in read_examples_by_row(data).values()] == [[1], [1]]


def test_skip_invalid_record_changes_table_version(build, tmp_path):
    options = {**SKIP, "keep_empty": True, "output_dir": tmp_path / "out"}
    build([{"t": "a"}, {"t": ""}], **options)
    with pytest.raises(Error, match="holds another build"):
        build([{"t": "a"}, {"u": ""}], **options)


def test_hint_absent_without_option(write_file, tmp_path):
    path, vectors = write_file("a.jsonl", '{"t": "a"}\n{\n'), write_file("vectors.txt", "a 1 2\n")
    with pytest.raises(Error, match=r"line 2: .*one array of objects\.$"):
        list(read_texts([path], ReadRequest((ColumnSpec(TEXT_FLAG, "t"),))))
    with pytest.raises(Error, match=r"line 2: .*one array of objects\.$"):
        tfpipe.build_embeddings(text=path, text_field="t", vectors=vectors, output_dir=tmp_path / "out")


def create_source(write_file, name, invalid_rows, row_count):
    records = [{"t": f"w{i}", "y": "ab"[i % 2]} if i not in invalid_rows else {"y": "z"} for i in range(row_count)]
    if name == "memory":
        return records
    if name.endswith("sv"):
        rows = [["t", "y"], *(record.values() for record in records)]
        return write_file(name, encode_csv(rows, delimiter="," if name == "a.csv" else "\t"))
    return write_file(
        name, json.dumps(records) if name == "a.json" else encode_json_lines(records).replace("\n", "\n \n", 9)
    )


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.tsv", "memory"])
def test_skip_keeps_alignment_for_any_blocks_and_workers(build, write_file, request, name):
    invalid_rows = {0, 599, *range(200, 350), *random.Random(0).sample(range(600), 40)}
    source = create_source(write_file, name, invalid_rows, 600)
    options = {**SKIP, "label_field": "y", "target": write_file("target.txt", "".join(f"v{i}\n" for i in range(600)))}
    data = build(source, **options, workers=1)
    assert get_drops(data) == [(row, "invalid") for row in sorted(invalid_rows)]
    assert decode_texts(data) == {row: f"w{row}" for row in range(600) if row not in invalid_rows}
    assert decode_texts(data, TARGET.name) == {row: f"v{row}" for row in range(600) if row not in invalid_rows}
    assert sorted(data.labels) == ["a", "b"]
    assert not any(name in detail for detail in data.dropped_rows()["detail"].to_pylist())
    request.getfixturevalue("tiny_tasks")
    assert read_files(build(source, **options, workers=3)) == read_files(data)


def test_skip_in_text_and_json_columns(write_file):
    lines = ['{"t": "a", "m": [1]}', '{"m": [2]}', "", '{"t": "c"}', '{"t": "d", "m": [', '{"t": "e", "m": [5]}']
    request = ReadRequest((ColumnSpec(TEXT_FLAG, "t"), ColumnSpec("m", "m", as_json=True)), on_invalid="skip")
    [input_split] = create_input_splits(find_inputs([write_file("a.jsonl", "\n".join([*lines, ""]))], request), request)
    [batch] = read_input_split(input_split, request)
    assert list(get_problems(batch.documents)) == [1, 2, 3]
    assert batch.documents["m"][4] == "[5]"


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.sampled_from(["a", "", "b,c", 'd"', "e\nf"]), max_size=3), max_size=30))
def test_skip_csv_matches_written_rows(write_file, small_input_splits, rows):
    rows = [row if len(row) == 2 else [cell.replace("\n", " ") for cell in row] for row in rows if row != [""]]
    expected = [row[0] if len(row) == 2 else "" for row in rows if len(row) == 2 or any(row)]
    assert read_documents(write_file("a.csv", encode_csv([["t", "n"], *rows])), "t", on_invalid="skip") == expected


@pytest.mark.process
def test_skip_table_on_beam(build, tmp_path):
    records = [{"t": "a"}, {"u": "b"}, {"t": "c"}]
    script = write_lines(
        tmp_path / "build.py",
        ["import sys, tfpipe", f"tfpipe.build(text={records}, **{SKIP}, output_dir=sys.argv[1], runner='beam')"],
    )
    run_python(script, tmp_path / "beam")
    assert read_files(tmp_path / "beam") == read_files(build(records, **SKIP))
