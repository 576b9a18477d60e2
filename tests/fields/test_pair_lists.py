import csv
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support import read_examples_by_row, write_lines
from tfpipe import Error

FIELDS = {"text_field": "query", "pair_field": "pos", "negatives_field": "neg"}
RECORDS = [{"query": "q", "pos": ["a b", " ", "c"], "neg": ["d", "e f"]}, {"query": "r", "pos": ["a"], "neg": []}]


def read_lists(data, name):
    """Returns the texts of each record's list, in source order."""
    lists = []
    for _, example in sorted(read_examples_by_row(data).items()):
        ids = iter(example[f"{name}_tokens"])
        lists.append([data.decode([next(ids) for _ in range(length)]) for length in example[f"{name}_lengths"]])
    return lists


@pytest.mark.parametrize("format_name", ["jsonl", "csv", "parquet", "memory"])
def test_lists_are_read_from_each_format(build, tmp_path, format_name):
    source = tmp_path / f"table.{format_name}"
    if format_name == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(RECORDS), source)
    elif format_name == "csv":
        with source.open("w") as stream:
            csv.writer(stream).writerows([RECORDS[0], *(record.values() for record in RECORDS)])
    elif format_name == "jsonl":  # A text is a list of one, and an empty list may be omitted.
        write_lines(source, map(json.dumps, [RECORDS[0], {"query": "r", "pos": "a"}]))
    else:
        source = RECORDS
    data = build(source, **FIELDS)
    assert read_lists(data, "pair") == [["a b", "c"], ["a"]]
    assert read_lists(data, "negative") == [["d", "e f"], []]


def test_lists_of_one_positive_are_plain_pairs(build):
    data = build(RECORDS[1:], text_field="query", pair_field="pos")
    assert data.manifest.format_version == 2
    assert data.decode(read_examples_by_row(data)[0]["pair_tokens"]) == "a"


def test_query_without_positive_raises_or_is_skipped(build):
    records = [*RECORDS, {"query": "s", "pos": [" "], "neg": ["a"]}]
    with pytest.raises(Error, match=r"row 3: the field 'pos' \(pair_field=\) has no positive"):
        build(records, **FIELDS)
    assert build(records, on_invalid="skip", **FIELDS).dropped_rows()["row"].to_pylist() == [2]


def test_negatives_without_effect_raise(build):
    with pytest.raises(Error, match="negatives_field= needs pair_field"):
        build(RECORDS, text_field="query", negatives_field="neg")
    with pytest.raises(Error, match="empty in every row"):
        build(RECORDS[1:], **FIELDS)


def test_dedupe_compares_each_text_of_a_list(build):
    records = [{"query": "q", "pos": ["a"], "neg": neg} for neg in (["b c", "d"], ["b", "c d"], ["b  c", "d"])]
    assert build(records, dedupe=True, **FIELDS).dropped_rows()["row"].to_pylist() == [2]
