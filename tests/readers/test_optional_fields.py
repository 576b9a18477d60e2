"""Fields that end in `?`."""

import json

import pyarrow as pa
import pytest

import tfpipe
from tests.readers.support import encode_csv, encode_json_lines, encode_parquet, read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

RECORDS = [{"q": "a", "input": "x"}, {"q": "b"}, {"q": "c", "input": "y"}]
WRITERS = {
    "a.jsonl": encode_json_lines,
    "a.json": json.dumps,
    "a.parquet": encode_parquet,
    "a.csv": lambda records: encode_csv([["A title"], [], records[0], *map(dict.values, records)], delimiter=";"),
}
CONVERTERS = {"records": list, "arrow": pa.Table.from_pylist, "columns": lambda r: pa.Table.from_pylist(r).to_pydict()}


@pytest.fixture
def create_source(write_file):
    def create(name, records):
        return write_file(name, WRITERS[name](records)) if name in WRITERS else CONVERTERS[name](records)

    return create


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "records"])
@pytest.mark.parametrize("start", [0, 1])
def test_optional_field_absent_from_some_records(create_source, name, start):
    source = create_source(name, RECORDS[start:])
    assert read_documents(source, "{q}:{input?}") == ["a:x", "b:", "c:y"][start:]
    assert read_documents(source, "INPUT?") == ["x", "", "y"][start:]
    rows = read_documents(source, "q", ColumnSpec("j", "input?", as_json=True))
    assert [row[1] for row in rows] == ['"x"', "", '"y"'][start:]


@pytest.mark.parametrize("name", [*WRITERS, *CONVERTERS])
def test_optional_field_absent_from_all_records(create_source, name):
    source = create_source(name, [{"q": "a", "n": "1"}, {"q": "b", "n": "2"}])
    assert read_documents(source, "{q}:{input?}") == ["a:", "b:"]
    assert read_documents(source, "{q?}:{input?}") == ["a:", "b:"]
    assert read_documents(source, "input?") == ["", ""]


@pytest.mark.parametrize("name", [*WRITERS, *CONVERTERS])
def test_name_ending_in_question_mark_takes_precedence(create_source, name):
    source = create_source(name, [{"Why?": "a", "Why": "b"}])
    assert read_documents(source, "Why?") == ["a"]
    assert read_documents(source, "{Why??}{Why}") == ["ab"]


@pytest.mark.parametrize("name", ["a.jsonl", "records"])
def test_optional_path(create_source, name):
    source = create_source(name, [{"m": None}, {"m": {"k": "x"}}, {"m": {}}, {"other": 1}])
    assert read_documents(source, "m.k?") == ["", "x", "", ""]


def test_optional_map_key():
    table = pa.table({"m": pa.array([{"k": "x"}, {"j": "y"}], pa.map_(pa.string(), pa.string()))})
    assert read_documents(table, "m.k?") == ["x", ""]


def test_optional_file_name_is_present(write_file):
    assert read_documents(write_file("a.txt", "b\n"), "{@file?}{text}", format="lines") == ["ab"]


@pytest.mark.parametrize("name", [*WRITERS, *CONVERTERS])
def test_absent_template_field_suggests_question_mark(create_source, name):
    with pytest.raises(Error, match=r"no field 'input' \(--text_field\).* write \{input\?\}"):
        read_documents(create_source(name, [{"q": "a", "n": "1"}]), "{q}:{input}")


def test_build_with_optional_template_field(write_file, tmp_path):
    path = write_file("a.jsonl", encode_json_lines(RECORDS))
    data = tfpipe.build(text=path, text_field="{q} {input?}", output_dir=tmp_path / "out")
    assert data.num_documents("train") == 3
