"""Lists that are written as text, and multi-hot lists. The sample data is model-written."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tests.support import read_examples_by_row, read_files, texts, write_lines
from tfpipe import Error
from tfpipe.fields.list_cells import parse_list

WRITERS = {
    "python": repr,
    "json": json.dumps,
    "numpy": lambda items: str(np.array(items, object)),
    "numpy_scalars": lambda items: repr(list(np.array(items))),
}
KEYWORD_OPTIONS = {"text_field": "t", "keywords_field": "k"}


def write_csv(path, columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def create_table(lists):
    return {"t": [f"text {i}" for i in range(len(lists))], "k": lists}


def get_keywords(data):
    return [data.keywords.decode(example["keywords"]) for _, example in sorted(read_examples_by_row(data).items())]


@given(st.lists(texts | st.text("'\"\\, []a"), max_size=6), st.sampled_from(["python", "json", "numpy"]))
def test_parse_list_round_trip(items, writer):
    assert parse_list(WRITERS[writer](items)) == items


@pytest.mark.parametrize(
    "text", ["[deleted]", "[a] [b]", "['a'", "[['a']]", "['a''b']", "[1-2]", r'["\ud83d"]', r"['\x']"]
)
def test_parse_list_rejects_other_text(text):
    assert parse_list(text) is None


@pytest.mark.parametrize("writer", WRITERS)
def test_keywords_list_cells(build, tmp_path, writer):
    lists = [["food", "good"], [], ["it's", "New York", "a,b"], ["food", "good"]]
    cells = [*map(WRITERS[writer], lists), "[deleted] plain"]
    data = build(write_csv(tmp_path / "t.csv", create_table(cells)), **KEYWORD_OPTIONS)
    assert get_keywords(data) == [*lists, ["[deleted]", "plain"]]


@pytest.mark.parametrize("writer", ["python", "json", "numpy"])
def test_words_and_tags_list_cells(build, tmp_path, writer):
    columns = {"w": [["New York", ",", "]"], [], ["'s"]], "t": [[1, 0, 0], [], [2]]}
    path = write_csv(tmp_path / "t.csv", {name: list(map(WRITERS[writer], lists)) for name, lists in columns.items()})
    options = {"text_field": "w", "tags_field": "t"}
    assert read_files(build(path, **options)) == read_files(build(columns, **options))


def test_words_in_brackets_are_not_a_list(build):
    data = build({"w": ["[ 1 ]"], "t": ["O O O"]}, text_field="w", tags_field="t")
    assert data.vocab.decode(read_examples_by_row(data)[0]["tokens"]) == ["[", "1", "]"]


def test_keywords_truncated_list_is_invalid(build):
    with pytest.raises(Error, match='row 2: the list that starts with .* is truncated.*on_invalid="skip"'):
        build(create_table(["['a']", "['a', 'b"]), **KEYWORD_OPTIONS)


@pytest.mark.parametrize("dtype", [int, float, bool])
@pytest.mark.parametrize("writer", [np.ndarray.tolist, str, lambda row: repr(list(row)), lambda row: str(row.tolist())])
def test_multi_hot_keywords(build, dtype, writer):
    vectors = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 1]], dtype)
    data = build(create_table(list(map(writer, vectors))), **KEYWORD_OPTIONS)
    assert list(data.keywords) == ["0", "1", "2", "3"]
    assert get_keywords(data) == [["0", "3"], [], ["1", "3"]]


def test_multi_hot_targets_equal_input(build, tiny_tasks):
    vectors = np.random.default_rng(0).integers(0, 2, (200, 12)).tolist()
    data = build(create_table(vectors), **KEYWORD_OPTIONS, shuffle=False)
    [(_, targets, _)] = tfpipe.input_fn(data, batch_size=200, target="keywords", shuffle=False)
    assert targets.numpy().tolist() == vectors


def test_multi_hot_one_hot_pairs(build):
    assert get_keywords(build(create_table([[1, 0], [0, 1]]), **KEYWORD_OPTIONS)) == [["0"], ["1"]]


@pytest.mark.parametrize("lists", [[[0], [1]], [[0, 1], [1]], [[0, 1], [0, 1], [0, 2]]])
def test_multi_hot_ignores_lists_of_ids(build, lists):
    assert get_keywords(build(create_table(lists), **KEYWORD_OPTIONS)) == [list(map(str, ids)) for ids in lists]


@pytest.mark.parametrize("invalid", [[1, 0], [1, 2, 0], [1, None, 0], []])
def test_multi_hot_invalid_row(build, invalid):
    table = create_table([[1, 0, 1], invalid, [0, 1, 0]])
    with pytest.raises(Error, match='row 2: the list .* is not 3 values of 0 or 1.*on_invalid="skip"'):
        build(table, **KEYWORD_OPTIONS)
    assert get_keywords(build(table, **KEYWORD_OPTIONS, on_invalid="skip")) == [["0", "2"], ["1"]]


def test_multi_hot_keywords_file(build, tmp_path):
    data = build(["a", "b"], keywords=write_lines(tmp_path / "k.txt", ["0 0 1", "1 1 0"]))
    assert get_keywords(data) == [["2"], ["0", "1"]]


def test_multi_hot_held_out_files(build):
    held_out = {"validation_text": create_table([[0, 1, 0], [], [1, 1, 1]]), "test_text": create_table([[], []])}
    data = build(create_table([[1, 0, 0]]), **held_out, **KEYWORD_OPTIONS, on_invalid="skip")
    assert sorted(read_examples_by_row(data, "validation")) == [0, 2]
    assert data.get_split("test").missing_fields == ["keywords"]


def test_multi_hot_reuse(build):
    first = build(create_table([[1, 0, 0]]), **KEYWORD_OPTIONS)
    data = build(create_table([[0, 0, 1]]), **KEYWORD_OPTIONS, reuse=first.path)
    assert read_examples_by_row(data, "test")[0]["keywords"] == [2]
    with pytest.raises(Error, match="multi-hot lists of length 4"):
        build(create_table([[0, 0, 1, 0]]), **KEYWORD_OPTIONS, reuse=first.path)
