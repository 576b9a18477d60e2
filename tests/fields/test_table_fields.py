"""--id_field, --weight_field, --numeric_fields and --categorical_fields in a build."""

import json
import statistics

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import tfpipe
from tests.support import read_files, write_lines
from tfpipe import Error
from tfpipe.commands.inspect import inspect_path
from tfpipe.commands.report import write_report
from tfpipe.commands.verify import verify_path

TABLE = {
    "key": ["a-1", "007", "票", "d 4", "e"],
    "t": ["x y", "y", "z x", "y y", "x"],
    "y": ["p", "q", "p", "q", "p"],
    "w": [1, 0, 2.5, 1, 3],
    "amount": [1.5, -2, 1e6, 0, 4],
    "age": [30, None, 50, None, 20],
    "source": ["web", "mail", None, "web", " cafe\u0301"],
}
OPTIONS = {
    "text_field": "t",
    "label_field": "y",
    "id_field": "key",
    "weight_field": "w",
    "numeric_fields": "amount,age=-1",
    "categorical_fields": "source as channel",
    "shuffle": False,
}


def write_table(path, table):
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(table), path)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(table), path)
    else:
        write_lines(path, map(json.dumps, pa.table(table).to_pylist()))
    return path


@pytest.fixture
def data(build):
    return build(TABLE, **OPTIONS)


def test_columns_equal_source(data):
    assert data.column("id").tolist() == TABLE["key"]
    assert data.column("weight").tolist() == TABLE["w"]
    assert data.column("amount").tolist() == TABLE["amount"]
    assert data.column("age").tolist() == [30, -1, 50, -1, 20]
    assert list(data.categories["channel"]) == ["", "web", "café", "mail"]
    assert data.column("channel").tolist() == [1, 3, 0, 1, 2]
    assert data.manifest.format_version == 3


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_every_format_gives_same_bytes(build, data, tmp_path, name):
    assert read_files(build(write_table(tmp_path / name, TABLE), **OPTIONS)) == read_files(data)


def test_tensorflow_and_tfds_read_new_fields(build):
    import tensorflow_datasets as tfds

    held_out = {name: TABLE[name] for name in ("t", "amount", "age", "source")}
    for data in (build(TABLE, **OPTIONS), build(TABLE, **OPTIONS, test_text=held_out)):
        examples = list(tfds.builder_from_directory(data.path).as_dataset(split="train").as_numpy_iterator())
        assert [np.ravel(example["id"])[0].decode() for example in examples] == TABLE["key"]
        assert [np.ravel(example["weight"])[0] for example in examples] == TABLE["w"]
        assert [example["amount"] for example in examples] == TABLE["amount"]
        assert [example["channel"] for example in examples] == [1, 3, 0, 1, 2]


def test_statistics_and_categories_are_those_of_train(build):
    held_out = TABLE | {"amount": [9e9] * 5, "source": ["fax", "web", "fax", "", "mail"]}
    data = build(TABLE, **OPTIONS, test_text=held_out)
    assert data.feature_stats["amount"].mean == statistics.mean(TABLE["amount"])
    assert data.feature_stats["amount"]["variance"] == statistics.pvariance(TABLE["amount"])
    assert data.column("channel", "test").tolist() == [0, 1, 0, 0, 3]
    reused = build(held_out, **OPTIONS, reuse=data.path)
    assert reused.feature_stats == data.feature_stats
    assert reused.column("channel", "test").tolist() == [0, 1, 0, 0, 3]


def test_reuse_without_features_keeps_format_that_lists_their_files(build, data):
    reused = build(["x"], reuse=data.path)
    assert reused.manifest.format_version == 3
    assert reused.categories == {}


def test_reuse_of_dataset_without_category_raises(build):
    with pytest.raises(Error, match="has no categorical feature channel"):
        build(TABLE, **OPTIONS, reuse=build(TABLE, text_field="t", label_field="y").path)


def test_manifest_is_equal_for_any_blocks(build, tmp_path, request):
    rng = np.random.default_rng(0)
    table = {name: column * 200 for name, column in TABLE.items()} | {"amount": rng.lognormal(0, 9, 1000)}
    path, options = write_table(tmp_path / "a.csv", table), OPTIONS | {"shuffle": True}
    expected = read_files(build(path, **options), include_manifest=True)
    request.getfixturevalue("tiny_tasks")
    assert read_files(build(path, **options, workers=3), include_manifest=True) == expected


def test_integer_category_equals_its_float(build):
    data = build({"t": list("abcd"), "c": ["3", "3.0", "v1.0", "3.5"]}, text_field="t", categorical_fields="c")
    assert list(data.categories["c"]) == ["", "3", "3.5", "v1.0"]


def test_large_integer_in_float_column_keeps_its_digits(build):
    table = {"t": list("abc"), "n": [12345678901.0, 12345678901.5, -4e15]}
    data = build(table, text_field="t", id_field="n", categorical_fields="n", shuffle=False)
    assert data.column("id").tolist() == ["12345678901", "1.23456789015e+10", "-4000000000000000"]
    assert data.features(["a"], columns={"n": [12345678901]})["n"].numpy().tolist() == [data.column("n")[0]]


def test_numeric_feature_reads_booleans_and_missing_value_markers(build):
    cells = ["True", "FALSE", "NA", " n/a", "NULL", "NaN", "2"]
    table = {"t": ["x"] * 7, "n": cells, "b": [True, False, None, True, True, True, True]}
    data = build(table, text_field="t", numeric_fields="n=-1,b=-1", shuffle=False)
    features = data.features(table["t"], columns=table)
    for name, expected in {"n": [1, 0, -1, -1, -1, -1, 2], "b": [1, 0, -1, 1, 1, 1, 1]}.items():
        assert data.column(name).tolist() == expected
        assert features[name].numpy().tolist() == expected


@pytest.mark.parametrize("is_file", [False, True])
def test_omitted_key_is_an_empty_cell(build, tmp_path, is_file):
    records = [{"t": "a"}, {"t": "b", "n": 2, "c": "web", "g": "u"}, {"t": "c"}]
    source = write_lines(tmp_path / "a.jsonl", map(json.dumps, records)) if is_file else records
    options = {"text_field": "t", "shuffle": False, "test_text": [records[1] | {"t": "d", "g": "v"}]}
    data = build(source, numeric_fields="n=-1", categorical_fields="c", group_field="g", **options)
    assert data.column("n").tolist() == [-1, 2, -1]
    assert data.column("c").tolist() == [0, 1, 0]
    with pytest.raises(Error, match="has no field 'm'"):
        build(source, numeric_fields="m=0", **options)


@pytest.mark.parametrize(
    "options",
    [{"numeric_fields": "x?=0"}, {"categorical_fields": "x?"}, {"group_field": "x?", "test_text": {"t": ["x"]}}],
)
def test_optional_field_that_no_row_has_raises(build, options):
    with pytest.raises(Error, match="No row .*has a value for"):
        build(TABLE, text_field="t", **options)


def test_reuse_of_numeric_feature_as_categorical_raises(build, data):
    with pytest.raises(Error, match="no categorical feature amount.* amount is one of the numeric_fields"):
        build(TABLE, text_field="t", categorical_fields="amount", reuse=data.path)


def test_summary_inspect_report_and_verify_show_fields(data, tmp_path):
    for line in ("weights", "0 to 3", "2 filled with -1", "categorical, 4 ids: 'web', 'café'", "1 unknown or empty"):
        assert line in data.summary()
    sample = json.loads(inspect_path(data.path, as_json=True))["samples"][1]
    assert sample.items() >= {"id": "007", "weight": 0, "feature age": -1, "feature channel": "mail"}.items()
    assert "id: 007" in inspect_path(data.path)
    write_report(data, tmp_path / "report.html")
    assert all(x in (tmp_path / "report.html").read_text() for x in ("feature channel", "feature amount", "Weights"))
    assert verify_path(data.path).startswith("OK: 5 records")


def test_held_out_file_may_lack_id_and_weight_but_no_feature(build):
    held_out = {name: TABLE[name] for name in ("t", "y", "amount", "age", "source")}
    assert build(TABLE, **OPTIONS, test_text=held_out).get_split("test").missing_fields == ["id", "weight"]
    del held_out["amount"]
    with pytest.raises(Error, match="amount"):
        build(TABLE, **OPTIONS, test_text=held_out)


def test_duplicates_with_other_ids_and_weights_do_not_conflict(build):
    data = build(TABLE | {"t": ["x"] * 5, "y": ["p"] * 5}, **OPTIONS, dedupe=True)
    assert data.num_documents() == 1
    assert data.manifest.conflicting_duplicate_count == 0


def test_all_zero_weights_warn(build):
    with pytest.warns(tfpipe.DataWarning, match="Every weight of the split train is 0"):
        build(TABLE | {"w": [0] * 5}, **OPTIONS)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("w", "-0.5", "the weight -0.5 is negative"),
        ("w", "", "the weight is missing"),
        ("w", "inf", "the weight 'inf' is not finite"),
        ("amount", "12 EUR", "the number '12 EUR' is not a number .numeric_fields=\"amount\""),
        ("amount", "", "the number is missing .* append =0 to amount"),
        ("age", "1e40", "the number '1e40' is not finite as a float32"),
        ("key", "", "the id is missing"),
    ],
)
def test_invalid_cell_raises_with_row_or_is_skipped(build, tmp_path, column, value, message):
    cells = [str(cell or 0) for cell in TABLE[column]]
    path = write_table(tmp_path / "a.csv", TABLE | {column: [*cells[:3], value, cells[4]]})
    with pytest.raises(Error, match=f"a.csv, row 4: {message}"):
        build(path, **OPTIONS)
    assert build(path, **OPTIONS, on_invalid="skip").dropped_rows()["row"].to_pylist() == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"numeric_fields": x}, f"'{x}', the name of a built-in") for x in ("row", "label", "weight", "input_ids")),
        ({"categorical_fields": "source"}, "Rename it with categorical_fields='source as my_feature'"),
        ({"numeric_fields": "age=0", "categorical_fields": "age"}, "Two features are named 'age'"),
        ({"numeric_fields": "age=x"}, "must be a finite number"),
        ({"numeric_fields": "age=nan"}, "must be a finite number"),
        ({"categorical_fields": "age=0"}, "takes no fill value"),
        ({"numeric_fields": "age,,amount"}, "takes field names"),
        ({"numeric_fields": "km/h"}, "cannot contain a slash"),
        ({"numeric_fields": "amuont"}, "amount"),
    ],
)
def test_invalid_feature_option_raises(build, options, message):
    with pytest.raises(Error, match=message):
        build(TABLE, text_field="t", **options)
