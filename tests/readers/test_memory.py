"""Tables in memory."""

import datetime
import pickle
import types

import numpy as np
import pyarrow as pa
import pytest

from tests.readers.support import create_request, read_documents
from tfpipe import Error
from tfpipe.core.options import TableArgument
from tfpipe.readers import detect_format, find_inputs
from tfpipe.readers.columns import array_to_cells
from tfpipe.readers.documents import ColumnSpec, get_texts
from tfpipe.readers.reader import create_input_splits, read_input_split, spill_table_rows

RECORDS = [
    {
        "Text": f"café {i} 猫" if i % 9 else None,
        "score": float("nan") if i % 5 == 0 else i / 2,
        "good": i % 2 == 0,
        "tags": ["a", "b c"][: i % 3],
        "pair": {"en": f"e{i}", "fr": None},
    }
    for i in range(200)
]
FIELDS = ("text", "score", "good", "tags", "tags.1", "pair.en", "{good}: {pair.en}")
EXPECTED = [
    (
        f"café {i} 猫" if i % 9 else "",
        "" if i % 5 == 0 else f"{i / 2:g}",
        ["true", "false"][i % 2],
        ["a", "b c"][: i % 3],
        "b c" if i % 3 == 2 else "",
        f"e{i}",
        f"{['true', 'false'][i % 2]}: e{i}",
    )
    for i in range(200)
]


def to_columns(records):
    return {name: [record[name] for record in records] for name in records[0]}


def to_chunked_table(records):
    return pa.concat_tables(
        [pa.Table.from_pylist(records[:1] + records[:70]).slice(1), pa.Table.from_pylist(records[70:])]
    )


def create_param(library, convert):
    return pytest.param(lambda records: convert(__import__(library), records), marks=pytest.mark.beside, id=library)


@pytest.fixture(
    params=[
        list,
        to_columns,
        pa.Table.from_pylist,
        pa.RecordBatch.from_pylist,
        to_chunked_table,
        lambda records: [types.MappingProxyType(record) for record in records],
        create_param("pandas", lambda pandas, records: pandas.DataFrame(records[::-1]).iloc[::-1]),
        create_param(
            "pandas", lambda pandas, records: pandas.DataFrame(records).convert_dtypes(dtype_backend="pyarrow")
        ),
        create_param(
            "pandas", lambda pandas, records: pandas.DataFrame(records).astype({"Text": "category", "good": object})
        ),
        create_param("polars", lambda polars, records: polars.DataFrame(records)),
        create_param(
            "datasets", lambda datasets, records: datasets.Dataset.from_list(records[::-1]).select(range(199, -1, -1))
        ),
    ]
)
def table(request):
    return request.param(RECORDS)


def test_read_table_cells(table, small_input_splits):
    assert read_documents(table, *FIELDS) == EXPECTED


def test_read_table_absent_field(table):
    assert {row[1] for row in read_documents(table, "text", ColumnSpec("label_field", "y", optional=True))} == {""}
    with pytest.raises(Error, match=r"no field 'y' \(--label_field\).*'Text', 'score'"):
        read_documents(table, "text", ColumnSpec("label_field", "y"))
    with pytest.raises(Error, match="'Text', 'score'.*--text_field"):
        read_documents(table)


def test_table_version_depends_on_requested_cells(table):
    request = create_request("text", "tags")

    def get_version(value):
        return find_inputs([TableArgument(value)], request)[0].version

    assert get_version(table) == get_version([record | {"score": 0} for record in RECORDS])
    assert get_version(table) != get_version([*RECORDS[:-1], RECORDS[-1] | {"tags": ["a", ""]}])
    assert detect_format(find_inputs([TableArgument(table)], request)[0], request) == "table"


def test_spill_table_rows_round_trip(table, small_input_splits, tmp_path):
    request, texts = create_request("{pair.en}!", "tags"), []
    input_splits = create_input_splits(find_inputs([TableArgument(table)], request), request)
    assert len(input_splits) > 2
    for input_split in input_splits:
        deserialized = pickle.loads(pickle.dumps(spill_table_rows(input_split, request, str(tmp_path / "rows"))))
        for batch in read_input_split(deserialized, request):
            texts += zip(get_texts(batch.documents), batch.documents["tags"].to_list(), strict=True)
    assert texts == [(f"{row[5]}!", row[3]) for row in EXPECTED]


def test_read_mixed_type_column():
    cells = ["a", 3, 2.0, np.float32(0.5), True, None, float("nan"), 2**70, datetime.date(2020, 1, 2)]
    expected = ["a", "3", "2", "0.5", "true", "", "", str(2**70), "2020-01-02"]
    assert read_documents({"t": cells, "unused": [object()] * len(cells)}, "t") == expected
    assert read_documents({"t": ["a", "b"], "k": [["x"], "y z"]}, "t", "k") == [("a", ["x"]), ("b", "y z")]


@pytest.mark.parametrize(
    ("value", "field", "settings", "message"),
    [
        ([{"t": "a"}, {"u": "b"}], "t", {}, "row 2.*no field 't'"),
        ([{"t": "a"}, "b"], "t", {}, "row 2.*no field 't'"),
        ({"t": ["a", "\ud800"]}, "t", {}, "row 2.*surrogate"),
        ({"t": ["a", object()]}, "t", {}, r"row 2.*\(--text_field\).*not text"),
        ({"t": [b"\xff"]}, "t", {}, "row 1.*not text"),
        ({"t": [["a"]]}, "t", {}, "not text.*t.0"),
        ({"t": ["a"], "y": []}, "t", {}, "differ in length"),
        ({"t": "a text"}, "t", {}, "a list for each column"),
        ({"t": ["a"]}, "{t} {@file}", {}, "@file needs files"),
        ({"t": ["a"]}, "t", {"format": "csv"}, "--format is for files"),
        ({"t": ["a"]}, "t", {"quotes": "text"}, "--quotes is for files"),
        (pa.table([["a"], ["b"]], names=["t", "t"]), "t", {}, "2 fields named 't'"),
    ],
)
def test_read_invalid_table_raises(value, field, settings, message):
    with pytest.raises(Error, match=message):
        read_documents(value, field, **settings)


@pytest.mark.beside
def test_read_pandas_special_cases():
    import pandas as pd

    cells = ["a", 3, pd.NA, pd.NaT, np.nan]
    assert read_documents(pd.DataFrame({"t": cells}), "t") == ["a", "3", "", "", ""]
    assert read_documents([{"t": cell} for cell in cells], "t") == ["a", "3", "", "", ""]
    assert read_documents(pd.DataFrame([["a", 1]]), "0", "1") == [("a", "1")]
    assert read_documents(pd.DataFrame({"t": pd.array([1, None], "Int64")}), "t") == ["1", ""]
    with pytest.raises(Error, match="row 1.*'2020-01'.*not text"):
        read_documents(pd.DataFrame({"t": pd.period_range("2020", periods=2, freq="M")}), "t")


@pytest.mark.beside
def test_read_polars_special_cases():
    import polars as pl

    assert read_documents(pl.DataFrame({"t": pl.Series(["a", "b"], dtype=pl.Object)}), "t") == ["a", "b"]
    assert read_documents(pl.DataFrame({"t": pl.Series(["a", "b"], dtype=pl.Enum(["b", "a"]))}), "t") == ["a", "b"]
    with pytest.raises(Error, match="LazyFrame.*collect"):
        read_documents(pl.LazyFrame({"t": ["a"]}), "t")


@pytest.mark.beside
def test_read_datasets_special_cases():
    import datasets

    dataset = datasets.Dataset.from_dict({"t": ["a", "b"], "y": [0, 1]})
    assert read_documents(dataset.with_format("numpy", columns=["y"]), "t") == ["a", "b"]
    for value, message in [
        (datasets.DatasetDict(train=dataset), r"dataset\['train'\]"),
        (dataset.to_iterable_dataset(), "only once"),
        (dataset.with_transform(lambda batch: batch), "transform.*map"),
    ]:
        with pytest.raises(Error, match=message):
            read_documents(value, "t")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([12345678901, np.nan, 0.5, 2.0**53]), ["12345678901", "", "0.5", "9.007199254740992e+15"]),
        (np.array([1e10, 3, np.inf], np.float32), ["1e+10", "3", "inf"]),
    ],
)
def test_float_is_an_integer_only_if_exact(values, expected):
    assert array_to_cells(pa.array(values)).tolist() == expected
