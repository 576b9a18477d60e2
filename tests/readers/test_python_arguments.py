"""The forms that `columns=` and `text=` take in Python."""

import numpy as np
import pyarrow as pa
import pytest

import tfpipe
from tests.readers.support import read_documents
from tfpipe import Error
from tfpipe.readers.options import ReadOptions

TEXTS = ["hello world", "good bye"]


def test_columns_list_is_stored_like_string(write_file, tmp_path):
    options = {
        "text": write_file("a.csv", "1,warm bread\n0,cold soup\n"),
        "text_field": "text",
        "output_dir": tmp_path / "o",
    }
    expected = tfpipe.build(**options, columns="label,text").manifest.fingerprint
    data = tfpipe.build(**options, columns=["label", "text"])  # Other settings would need overwrite=True.
    assert data.manifest.settings["columns"] == "label,text"
    assert data.manifest.fingerprint == expected


def test_columns_string_is_unchanged():
    assert ReadOptions(text_field="text", columns="label, text").columns == "label, text"


@pytest.mark.parametrize(("columns", "message"), [([], "empty"), (["a,b"], "commas"), ({"a"}, "list"), (3, "list")])
def test_columns_invalid_value_raises(columns, message):
    with pytest.raises(Error, match=message):
        ReadOptions(text_field="a", columns=columns)


@pytest.mark.parametrize("convert", [np.array, np.object_, pa.array, lambda texts: pa.chunked_array([texts])])
def test_build_array_equals_text_file(write_file, tmp_path, convert):
    expected = tfpipe.build(text=write_file("a.txt", "\n".join(TEXTS)), output_dir=tmp_path / "file")
    data = tfpipe.build(text=convert(TEXTS), output_dir=tmp_path / "array")
    assert data.manifest.files == expected.manifest.files


def test_read_polars_series_by_any_name():
    import polars as pl

    series = pl.Series("review", [*TEXTS, None])
    assert read_documents(series) == [*TEXTS, ""]
    assert read_documents(series, "review") == [*TEXTS, ""]
    assert read_documents(series, "{text}!") == ["hello world!", "good bye!", ""]


@pytest.mark.beside
def test_build_pandas_series_and_dataset_column(tmp_path):
    import datasets
    import pandas as pd

    series, column = pd.Series([*TEXTS, None], index=[5, 3, 1]), datasets.Dataset.from_dict({"t": ["a b"]})["t"]
    data = tfpipe.build(text=series, test_text=column, output_dir=tmp_path)
    assert data.num_documents("train") == 2
    assert data.num_documents("test") == 1


def test_read_array_of_paths_raises(write_file):
    with pytest.raises(Error, match=r"holds paths .* list\(paths\)"):
        read_documents(np.array([str(write_file("a.txt", "a\n"))]))


def test_read_matrix_raises():
    with pytest.raises(Error, match=r"shape \(1, 2\)"):
        read_documents(np.array([TEXTS]))


@pytest.mark.parametrize(
    "texts", [TEXTS, ["long text " * 99], ["good", "bad"], ["", "a"], ["猫が好き。"], ["and/or this?"], ["a\0 b"]]
)
def test_build_list_of_texts_shows_fix(tmp_path, texts):
    with pytest.raises(Error, match=r"is not a file.* write text=numpy.array\(texts, dtype=object\)"):
        tfpipe.build(text=texts, output_dir=tmp_path)


@pytest.mark.parametrize("path", ["absent", "my data/absent.txt", "my data/*", "my data.zip/train", "données/absent"])
def test_build_absent_path_raises_not_found(tmp_path, path):
    with pytest.raises(Error, match="no such file"):
        tfpipe.build(text=[path], output_dir=tmp_path)
