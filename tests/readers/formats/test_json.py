import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.support import encode_json_lines, read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

SYNTAX_STRINGS = st.text('"\\[]{},:\n é', max_size=8)
JSON_VALUES = st.recursive(
    st.none() | SYNTAX_STRINGS | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(SYNTAX_STRINGS, inner),
    max_leaves=4,
)


@given(
    st.lists(st.fixed_dictionaries({"other": JSON_VALUES, "t": SYNTAX_STRINGS}), max_size=8), st.sampled_from([None, 1])
)
def test_read_array_matches_python_json(write_file, small_input_splits, records, indent):
    path = write_file("a.json", json.dumps(records, indent=indent, ensure_ascii=False))
    assert read_documents(path, "t") == [record["t"] for record in records]


def test_read_array_of_strings_or_lists(write_file):
    assert read_documents(write_file("a.json", '["a", "b"]')) == ["a", "b"]
    assert read_documents(write_file("a.json", '[["a", 1], ["b", 2]]'), "0", "1") == [("a", "1"), ("b", "2")]


def test_read_number_keeps_text_unless_parsed(write_file):
    path = write_file(
        "a.jsonl", '{"t": "a", "y": 2}\n{"t": "b", "y": 1.50}\n{"t": "c", "y": NaN}\n{"t": "d", "y": null}\n'
    )
    assert read_documents(path, "y") == ["2", "1.50", "", ""]
    rows = read_documents(path, "t", ColumnSpec("value_field", "y", parse_numbers=True))
    assert [row[1] for row in rows] == ["2", "1.5", "", ""]


@pytest.mark.parametrize(
    ("field", "later_members"),
    [("y", {"y": "b"}), ("y", {" Y ": "b"}), ("é", {"é": "b"}), ("y.z", {"y": {"z": "b"}}), ("y.z", {"y.z": "b"})],
)
def test_read_optional_field_in_later_record(write_file, field, later_members):
    path = write_file("a.jsonl", encode_json_lines([{"t": "a"}, {"t": "a"} | later_members]))
    assert read_documents(path, "t", ColumnSpec("label_field", field, optional=True)) == [("a", ""), ("a", "b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"t": "a"}, {"t": "b"}', "row 2: the array is never closed"),
        ('[{"t": "a"}, {"t": "b}]', "row 2: the array is never closed"),
        ('[{"t": "a"} {"t": "b"}]', "row 1: Extra data"),
        ('[{"t": "a"}, null]', "row 2: found 'null'"),
        ('[{"t": "a"}, {"u": "b"}]', r"row 2: .* no field 't' \(--text_field\)"),
        ('[{"t": "a"}}', "row 1: found an unmatched }"),
        ('[{"t": "a"}]\n[{"t": "b"}]', "row 2: the file has extra data"),
        ('{\n "t": "a"\n}', "line 1: .*one whole object on each line"),
        ('[{"t": "a"}, {"t": "a", "u": ' + "[" * 600 + "]" * 600 + "}]", "row 2: .*more than 500 deep"),
        ('{"t": "a", "u": ' + "[" * 200_000 + "]" * 200_000 + "}", "line 1: .*more than 500 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_read_malformed_json_raises(write_file, content, message):
    with pytest.raises(Error, match=f"a.json, {message}"):
        read_documents(write_file("a.json", content), "t")


@pytest.mark.parametrize("first", ["1.5", "2", "null", "NaN", "Infinity"])
@pytest.mark.parametrize("parse_numbers", [False, True])
def test_read_infinity_keeps_its_text(write_file, first, parse_numbers):
    path = write_file("a.jsonl", "".join(f'{{"t": "a", "y": {y}}}\n' for y in (first, "Infinity", "-Infinity", "NaN")))
    rows = read_documents(path, "t", ColumnSpec("value_field", "y", parse_numbers=parse_numbers))
    assert [y for _, y in rows[1:]] == ["Infinity", "-Infinity", ""]


def test_read_infinity_in_list(write_file):
    path = write_file("a.jsonl", '{"t": "a", "y": [1.5, -Infinity]}\n')
    column = ColumnSpec("y", "y.*", allows_lists=True, parse_numbers=True)
    assert read_documents(path, "t", column) == [("a", ["1.5", "-Infinity"])]
