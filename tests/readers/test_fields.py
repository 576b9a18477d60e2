"""Field names, paths and templates, in every format with nested values."""

import json

import pyarrow as pa
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.readers.support import encode_json_lines, encode_parquet, read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

RECORDS = [
    {"a.b": "literal", "a": {"b": "nested", "c.d": "dotted"}, "Answers": {"text": ["x", "y"]}, "turns": [{"n": 1}]},
    {"a.b": None, "a": None, "Answers": {"text": []}, "turns": [{"n": 2}, {"n": 3}]},
]


@pytest.fixture(params=["a.jsonl", "a.json", "a.parquet", "arrow", "dicts"])
def create_source(request, write_file):
    writers = {"a.jsonl": encode_json_lines, "a.json": json.dumps, "a.parquet": encode_parquet}
    if request.param in writers:
        return lambda records: write_file(request.param, writers[request.param](records))
    return pa.Table.from_pylist if request.param == "arrow" else list


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("field", "cells"),
    [
        ("a.b", ["literal", ""]),
        ("a.c.d", ["dotted", ""]),
        ("answers.TEXT.1", ["y", ""]),
        ("Answers.text.99999999999999999999", ["", ""]),
        ("Answers.text", [["x", "y"], []]),
        ("turns.1.n", ["", "3"]),
        ("turns.*.n", [["1"], ["2", "3"]]),
        (r"{{{a.b}}}\n\t\\n\d {turns.0.n}", ["{literal}\n\t\\n\\d 1", "{}\n\t\\n\\d 2"]),
    ],
)
def test_read_field_path(create_source, field, cells, step):
    assert [row[1] for row in read_documents(create_source(RECORDS[::step]), "turns.0.n", field)] == cells[::step]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("a.x", r"no field 'a.x' \(--text_field\).*'a.b'.*'Answers.text', 'turns.\*.n'"),
        ("a", "not text.*a.NAME"),
        ("Answers.text", "not text.*Answers.text.0"),
        ("Answers.text.-1", "no field"),
        ("{a.b.__class__}", r"no field 'a.b.__class__' \(--text_field\)"),
        ("{a.b!r:>9}", "no field"),
        ("{a.b", "unmatched {"),
        ("{{}}", "without a field"),
        ("a" + ".a" * 32, "more than 32 steps"),
    ],
)
def test_read_invalid_field_raises(create_source, field, message):
    with pytest.raises(Error, match=message):
        read_documents(create_source(RECORDS), field)


@given(st.lists(st.tuples(st.text(max_size=5), st.text(max_size=5)), min_size=1), st.text("é {}", max_size=4))
def test_template_matches_str_format(rows, literal):
    template = "{b}" + literal.replace("{", "{{").replace("}", "}}") + "{a}{b}."
    records = [{"a": a, "b": b} for a, b in rows]
    has_text = [bool(regex.search(r"\P{White_Space}", a + b)) for a, b in rows]
    assert read_documents(records, template) == [
        template.format(**record) * is_kept for record, is_kept in zip(records, has_text, strict=True)
    ]


def test_template_with_empty_fields_is_dropped(tmp_path):
    table = {"q": ["hi", None, "there", "and"], "a": ["yo", "lonely", "", " "]}
    data = tfpipe.build(text=table, text_field="Q: {q}", target_field="A: {a}", output_dir=tmp_path)
    assert data.column("row").tolist() == [0]
    assert data.manifest.blank_document_count == 3


def test_optional_template_without_fields_is_empty(create_source):
    column = ColumnSpec("target_field", "Answer: {y}", optional=True)
    assert read_documents(create_source([{"t": "a"}]), "t", column) == [("a", "")]
    assert read_documents(create_source([{"t": "a", "y": "b"}]), "t", column) == [("a", "Answer: b")]


def test_template_with_filename_fields(write_file, monkeypatch):
    monkeypatch.chdir(write_file("news/rec.autos.txt", "a\nb\n").parent)
    texts = read_documents("rec.autos.txt", "{@folder}/{@file}: {text}", format="lines")
    assert texts == ["news/rec.autos: a", "news/rec.autos: b"]


@pytest.mark.parametrize("name", ["Tags", "étiquettes"])
def test_read_omitted_list_key_is_empty(write_file, small_input_splits, name):
    records = [{"t": "a"}, {"t": "b", name: ["x"]}, *[{"t": "c"}] * 99]
    for source in (
        write_file("a.jsonl", encode_json_lines(records)),
        write_file("a.json", json.dumps(records)),
        records,
    ):
        assert [tags or [] for _, tags in read_documents(source, "t", name.lower())] == [[], ["x"], *[[]] * 99]
        with pytest.raises(Error, match="(row|line) 1: .*no field 'tag'"):
            read_documents(source, "t", "tag")
