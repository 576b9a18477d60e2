"""Arrow's layouts and extension types, in Parquet and in memory."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
import pytest

from tests.readers.support import read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

TEXTS = ["a", None, "a text of more than twelve bytes"]
LISTS = [["a", "b"], None, [], ["c"]]
IDENTIFIER = uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")
NEEDS_PARQUET_VIEWS = pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 26, reason="cannot write list views")
STRING_MAP = pa.map_(pa.string(), pa.string())


@pytest.fixture(params=["parquet", "memory"])
def read_array(request, tmp_path):
    """Reads a field of a table whose column `c` is the array."""

    def read_field(array, field="c"):
        source = pa.table({"index": range(len(array)), "c": array})
        if request.param == "parquet":
            pyarrow.parquet.write_table(source, tmp_path / "a.parquet")
            source = tmp_path / "a.parquet"
        return [cell for _, cell in read_documents(source, "index", field)]

    return read_field


@pytest.mark.parametrize(
    "list_type",
    [
        pa.list_,
        pa.large_list,
        *(pytest.param(view, marks=NEEDS_PARQUET_VIEWS) for view in (pa.list_view, pa.large_list_view)),
    ],
    ids=lambda function: function.__name__,
)
@pytest.mark.parametrize(
    "item_type", [pa.string(), pa.string_view(), pa.binary_view(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_read_list_layouts(read_array, list_type, item_type):
    array = pa.array([["skipped"], *LISTS], list_type(item_type)).slice(1)
    assert read_array(array) == [["a", "b"], [], [], ["c"]]
    assert read_array(array, "c.1") == ["b", "", "", ""]


def test_read_list_view_with_unordered_offsets():
    array = pa.ListViewArray.from_arrays([2, 0, 1], [1, 2, 2], ["a", "b", "c"])
    assert read_documents(pa.table({"c": array}), "c.0", "c") == [("c", ["c"]), ("a", ["a", "b"]), ("b", ["b", "c"])]


def test_read_string_view_in_list_of_structs():
    array = pa.array([[{"t": "a"}, {"t": "b"}], []], pa.list_(pa.struct({"t": pa.string_view()})))
    assert read_documents(pa.table({"c": array}), "c.1.t", "c.*.t") == [("b", ["a", "b"]), ("", [])]


@pytest.mark.parametrize(
    "array",
    [
        pa.array(TEXTS, pa.string_view()).dictionary_encode(),
        pyarrow.compute.run_end_encode(pa.array(TEXTS)),
        pa.ExtensionArray.from_storage(pa.opaque(pa.large_binary(), "t", "v"), pa.array(TEXTS, pa.large_binary())),
    ],
    ids=["dictionary", "run_end", "opaque"],
)
def test_read_encoded_strings(array):
    assert read_documents(pa.table({"c": array}).slice(1), "c") == ["", TEXTS[2]]


def test_read_dictionary_nan_is_empty(read_array):
    assert read_array(pa.array([1.5, float("nan")]).dictionary_encode()) == ["1.5", ""]


def test_read_uuid(read_array):
    array = pa.array([IDENTIFIER.bytes, None], pa.uuid())
    assert read_array(array) == [str(IDENTIFIER), ""]
    assert read_array(pa.ListArray.from_arrays([0, 1, 1], array)) == [[str(IDENTIFIER)], []]
    assert read_array(array, ColumnSpec("c", "c", as_json=True)) == [f'"{IDENTIFIER}"', ""]


def test_read_tensor_is_list(read_array):
    array = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[1, 0], [0, 1]]))
    assert read_array(array) == [["1", "0"], ["0", "1"]]
    assert read_array(array, "c.1") == ["0", "1"]


def test_read_map_by_key(read_array):
    array = pa.array([{"en": "a", "fr": "b"}, None, {"fr": "c", "en": None}], STRING_MAP)
    assert read_array(array, "c.fr") == ["b", "", "c"]
    assert read_array(array, "c.EN") == ["a", "", ""]
    assert read_array(pa.StructArray.from_arrays([array], ["m"]), "c.m.fr") == ["b", "", "c"]


def test_read_map_with_integer_keys_and_list_values(read_array):
    array = pa.array([{7: ["a", "b"]}, {7: []}], pa.map_(pa.int32(), pa.list_(pa.binary())))
    assert read_array(array, "c.7") == [["a", "b"], []]


def test_read_map_absent_key_raises(read_array):
    with pytest.raises(Error, match="row 2: .*no field 'c.en'.*'c.fr'"):
        read_array(pa.array([{"en": "a"}, {"fr": "b"}], STRING_MAP), "c.en")


def test_read_whole_map_raises(read_array):
    with pytest.raises(Error, match="row 1: .*not text.*c.NAME"):
        read_array(pa.array([{"en": "a"}], STRING_MAP))


def test_read_json_extension_is_parsed(read_array):
    assert read_array(pa.array(['"a"', None, '["b"]', "3"], pa.json_())) == ["a", "", ["b"], "3"]
    array = pa.array([['{"t": "a"}', '{"t": "b"}']]).cast(pa.list_(pa.json_()))
    assert read_array(array, "c.1.t") == ["b"]


def test_read_union():
    array = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array(["a", "b"]), pa.array([1, 2])])
    assert read_documents(pa.table({"c": array}), "c") == ["a", "2"]


def test_read_binary_that_is_not_utf8_names_row_and_type(read_array):
    with pytest.raises(Error, match=r"row 3: the field 'c' \(--c\) holds a binary value that is not text"):
        read_array(pa.array([b"a", None, b"\x89PNG"]))


def test_read_interval_names_type():
    with pytest.raises(Error, match="'c' .* has the type month_day_nano_interval, which is not text"):
        read_documents(pa.table({"c": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}), "c")


@pytest.mark.beside
def test_read_pandas_extension_types():
    import pandas as pd

    table = pa.table({"c": pa.array([IDENTIFIER.bytes], pa.uuid()), "j": pa.array(['{"t": "a"}'], pa.json_())})
    assert read_documents(table.to_pandas(types_mapper=pd.ArrowDtype), "c", "j.t") == [(str(IDENTIFIER), "a")]
    with pytest.raises(Error, match="pandas.period.*not text"):
        read_documents(pa.table(pd.DataFrame({"c": pd.period_range("2020", periods=2, freq="M")})), "c")


def test_read_polars_int128():
    import polars as pl

    assert read_documents(pl.DataFrame({"c": pl.Series([2**100], dtype=pl.Int128)}), "c") == [str(2**100)]
