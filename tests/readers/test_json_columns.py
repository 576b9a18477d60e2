"""Columns with `as_json`. The oracle is Python's json module, and the sample chats are model-written."""

import io
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.support import encode_csv, encode_json_lines, read_documents
from tfpipe import Error
from tfpipe.core.options import TableArgument
from tfpipe.readers import find_inputs
from tfpipe.readers.documents import ColumnSpec, ReadRequest
from tfpipe.readers.reader import create_input_splits, read_input_split, spill_table_rows

MESSAGES = ColumnSpec("messages_field", "messages", as_json=True)
TOOLS = ColumnSpec("tools_field", "tools", as_json=True, optional=True)
CHATS = [
    [{"role": "user", "content": 'é 猫 "x" \\'}, {"content": None, "role": "assistant", "weight": 1}],
    [{"role": "user", "content": [{"text": "a"}]}, {"role": "assistant", "weight": 1.0, "calls": [True, 1, 1.0]}],
    [],
]
TEXTS = st.text('"\\[]{},:\n é', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | TEXTS | st.integers() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


def canonicalize(values):
    """Returns the JSON of each value, which unlike `==` distinguishes 1, 1.0 and true, and key orders."""
    return ["" if value is None else json.dumps(value) for value in values]


def read_json_column(source, column=MESSAGES, *extra_columns):
    request = ReadRequest((column, *extra_columns))
    inputs = find_inputs([source if hasattr(source, "suffix") else TableArgument(source)], request)
    input_splits = create_input_splits(inputs, request)
    cells = [
        cell
        for input_split in input_splits
        for batch in read_input_split(input_split, request)
        for cell in batch.documents[column.flag]
    ]
    return [cell and json.dumps(json.loads(cell)) for cell in cells]


def to_parquet(table):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(table, stream)
    return stream.getvalue()


@pytest.fixture(params=["parquet", "memory"])
def create_source(request, write_file):
    return lambda table: write_file("a.parquet", to_parquet(table)) if request.param == "parquet" else table


@given(
    st.lists(st.dictionaries(st.sampled_from(["tools", "a", '"', "é"]), VALUES), min_size=1, max_size=8),
    st.sampled_from([None, 1]),
    st.booleans(),
)
def test_as_json_files_equal_python_json(write_file, small_input_splits, records, indent, ensure_ascii):
    expected = canonicalize(record.get("tools") for record in records)
    array = json.dumps(records, indent=indent, ensure_ascii=ensure_ascii)
    assert read_json_column(write_file("a.json", array), TOOLS) == expected
    assert read_json_column(write_file("a.jsonl", encode_json_lines(records)), TOOLS) == expected
    assert read_json_column(records, TOOLS) == expected


def test_as_json_top_level_key_is_not_parsed(write_file, monkeypatch):
    monkeypatch.setattr("tfpipe.readers.formats.json_objects._parse_item", None)
    extra_members = "".join(f'"k{index}": {index}, ' for index in range(40))
    path = write_file("a.jsonl", f'{{{extra_members}"Messages" : [1.50,  2] }}\n\n{{"Messages":null,"tools":NaN}}\n')
    request = ReadRequest((MESSAGES, TOOLS))
    [batch] = read_input_split(create_input_splits(find_inputs([path], request), request)[0], request)
    assert batch.documents[MESSAGES.flag].tolist() == ["[1.50,  2]", ""]
    assert batch.documents[TOOLS.flag].tolist() == ["", ""]


def test_as_json_key_variants(write_file):
    lines = ['{"tools": 1}', '{"TOOLS": 2}', r'{"\u0074ools": 3}', " ", '{"tools": 0, "tools": 4}', "{}"]
    assert read_json_column(write_file("a.jsonl", "\n".join(lines)), TOOLS) == ["1", "2", "3", "4", ""]


def test_as_json_path(write_file, create_source):
    records = [{"data": {"turns": [{"n": 1}, {"n": 2}], "id": "a"}}, {"data": {"turns": None, "id": "b"}}]
    for source in (
        write_file("a.jsonl", encode_json_lines(records)),
        records,
        create_source(pa.Table.from_pylist(records)),
    ):
        assert read_json_column(source, MESSAGES._replace(field="data.turns")) == ['[{"n": 1}, {"n": 2}]', ""]
        assert read_json_column(source, MESSAGES._replace(field="data.turns.*.n")) == ["[1, 2]", ""]


def test_as_json_beside_text_columns(write_file, small_input_splits):
    records = [{"y": [str(index)] if index % 3 else index, "messages": [index]} for index in range(90)]
    expected = [(f"[{index}]", [str(index)] if index % 3 else str(index)) for index in range(90)]
    for source in (write_file("a.jsonl", encode_json_lines(records).replace("\n", "\n \n")), records):
        assert [row[1:] for row in read_documents(source, "messages.0", MESSAGES, "y")] == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"other": 1}', r"no field 'messages' \(--messages_field\)"),
        ('{"messages": [1]', "Expecting ',' delimiter"),
        ('{"messages": ["a]}', "Unterminated string"),
        ('{"messages": }', "Expecting value"),
        ('{"messages": [1] "a": 2}', "Expecting ',' delimiter"),
        ('{"messages": [1]} {"messages": [2]}', "Extra data"),
        (r'{"messages": [1], "\x": 2}', "Invalid .escape"),
        ("[1]", "one whole object"),
        pytest.param('{"messages": ' + "[" * 200_000 + "]" * 200_000 + "}", "more than 500 deep", id="deep"),
    ],
)
def test_as_json_invalid_record_raises(write_file, line, message):
    with pytest.raises(Error, match=f"a.jsonl, line 2: .*{message}"):
        read_json_column(write_file("a.jsonl", f'{{"messages": []}}\n{line}\n{{"messages": ["b"]}}\n'))


def test_as_json_text_formats_give_strings(write_file):
    path = write_file("a.csv", encode_csv([["messages", "y"], ['[{"a": 1}]', "1"], ["", "2"]]))
    assert read_json_column(path) == canonicalize(['[{"a": 1}]', None])
    assert read_json_column(path, MESSAGES._replace(field="y is {y}")) == ['"y is 1"', '"y is 2"']
    assert read_json_column(path, TOOLS, MESSAGES) == ["", ""]
    assert read_json_column(write_file("a.txt", "12\n"), MESSAGES._replace(field="text")) == ['"12"']


def test_as_json_python_objects_keep_keys_and_types():
    assert read_json_column({"messages": CHATS}) == canonicalize(CHATS)
    assert read_json_column([{"messages": chat} for chat in CHATS]) == canonicalize(CHATS)
    assert read_json_column({"messages": [1, 1.0, float("nan")]}) == ["1", "1.0", ""]


def test_as_json_numpy_values():
    cell = np.array([{"a": np.int64(1), "b": np.array([1.0]), "c": np.True_, "d": np.float32(0.5)}])
    assert read_json_column({"messages": [cell]}) == ['[{"a": 1, "b": [1.0], "c": true, "d": 0.5}]']


def test_as_json_unsupported_object_raises():
    with pytest.raises(Error, match=r"row 2: .*\(--messages_field\) is not JSON data: .* has the type set"):
        read_json_column({"messages": [[], [{1}]]})


def test_as_json_absent_column_lists_all_columns():
    with pytest.raises(Error, match="no field 'messages'.*'chat', 'tools'"):
        read_json_column({"chat": [[]], "tools": [[]]}, MESSAGES, TOOLS)


def test_as_json_arrow_struct_omits_null_members(create_source):
    chats = [[{"role": "user"}, {"role": "tool", "tools": [{"a": 1}, None]}], None, []]
    table = pa.table({"messages": chats, "y": [["a"], [], ["b", "c"]]})
    assert read_json_column(create_source(table)) == canonicalize(chats)
    assert read_json_column(table.slice(1)) == canonicalize(chats[1:])
    assert [row[2] for row in read_documents(create_source(table), "y.0", MESSAGES, "y")] == [["a"], [], ["b", "c"]]


def test_as_json_arrow_map_is_object(create_source):
    maps = [{"z": 0}, {"b": 1, "a": None}, None, {}]
    table = pa.table({"messages": pa.array(maps, pa.map_(pa.string(), pa.int64()))})
    assert read_json_column(create_source(table.slice(1))) == canonicalize(maps[1:])


def test_as_json_arrow_json_is_embedded(create_source):
    texts = pa.array([[json.dumps(message) for message in chat] for chat in CHATS])
    table = pa.table({"messages": texts.cast(pa.list_(pa.json_()))})
    assert read_json_column(create_source(table)) == canonicalize(CHATS)


def test_as_json_invalid_arrow_json_names_row(create_source):
    table = pa.table({"messages": pa.array(["1", "2", "{"], pa.json_())})
    with pytest.raises(Error, match="row 3: a cell of 'messages' cannot be decoded"):
        read_json_column(create_source(table))


def test_as_json_table_is_sent_to_another_process(tmp_path):
    request = ReadRequest((MESSAGES, TOOLS))
    [input_split] = create_input_splits(find_inputs([TableArgument({"messages": CHATS})], request), request)
    serialized = pickle.dumps(spill_table_rows(input_split, request, str(tmp_path / "rows")))
    [batch] = read_input_split(pickle.loads(serialized), request)
    assert canonicalize(map(json.loads, batch.documents[MESSAGES.flag])) == canonicalize(CHATS)


@pytest.mark.beside
def test_as_json_pandas():
    import pandas as pd

    frame = pd.DataFrame([{"messages": np.array(chat, object)} for chat in CHATS[:2]] + [{"tools": "[]"}])
    # pandas holds Arrow structs in this form, where a null member stands for an absent key.
    expected = [
        [{key: value for key, value in message.items() if value is not None} for message in chat] for chat in CHATS[:2]
    ]
    assert read_json_column(frame, MESSAGES, TOOLS) == canonicalize([*expected, None])
    assert read_json_column(frame, TOOLS) == ["", "", '"[]"']
    chats = [[{"a": 1}], [{"b": "x"}]]
    frame = pa.table({"messages": chats}).to_pandas(types_mapper=pd.ArrowDtype).assign(tools=[[1], [1.0]])
    assert read_json_column(frame, MESSAGES, TOOLS) == canonicalize(chats)


def test_as_json_polars():
    import polars as pl

    chats = [[{"a": 1}], [{"b": "x"}]]
    assert read_json_column(pl.from_arrow(pa.table({"messages": chats}))) == canonicalize(chats)
    assert read_json_column(pl.DataFrame({"messages": pl.Series(CHATS, dtype=pl.Object)})) == canonicalize(CHATS)


@pytest.mark.beside
def test_as_json_datasets_list_of_json(tmp_path):
    import datasets

    features = datasets.Features(messages=datasets.List(datasets.Json()))
    dataset = datasets.Dataset.from_dict({"messages": CHATS}, features=features)
    dataset.to_parquet(tmp_path / "a.parquet")
    assert read_json_column(dataset, MESSAGES, TOOLS) == canonicalize(CHATS)
    assert read_json_column(dataset.select([1, 0])) == canonicalize(CHATS[1::-1])
    assert read_json_column(tmp_path / "a.parquet") == canonicalize(CHATS)


@pytest.mark.parametrize(("name", "field"), [("drone.jsonl", "messages"), ("glaive.json", "conversations")])
def test_as_json_real_chats(real_data, name, field):
    path = real_data / "chats" / name
    text = path.read_text("utf-8")
    records = json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))
    assert read_json_column(path, MESSAGES._replace(field=field)) == canonicalize(record[field] for record in records)
    assert read_json_column(path, TOOLS) == canonicalize(record.get("tools") for record in records)
