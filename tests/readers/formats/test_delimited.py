import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.support import create_pipe, encode_csv, read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

NEWS = [["3", "Up, again", 'He said "so"\nand left'], ["1", "Down", "x"], ["2", "Level", "y"]]
NAMES = ("label", "title", "body")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("leading_rows", [[], [["Label", "Title", "BODY"]], [[]]])
def test_read_with_column_names(write_file, small_input_splits, separator, leading_rows):
    path = write_file("a.csv", encode_csv(leading_rows + NEWS, delimiter=separator))
    assert read_documents(path, "body", "label", column_names=NAMES) == [(body, label) for label, _, body in NEWS]


def test_read_separator_line_and_trailing_separators(write_file):
    path = write_file("a.csv", "sep=;\n" + encode_csv([[*row, ""] for row in NEWS], delimiter=";"))
    assert read_documents(path, "body", column_names=NAMES) == [body for *_, body in NEWS]


def test_read_narrower_header_overrides_column_names(write_file):
    path = write_file("test.tsv", "index\tbody\n0\ta, b\n")
    label = ColumnSpec("label_field", "label", optional=True)
    assert read_documents(path, "body", label, column_names=NAMES) == [("a, b", "")]


def test_read_header_with_column_names_raises(write_file):
    path = write_file("a.csv", encode_csv([["Class", "Title", "Description"], *NEWS]))
    with pytest.raises(Error, match="a.csv seems to have the header 'Class', 'Title', 'Description'.*--columns"):
        read_documents(path, "body", column_names=NAMES)
    path = write_file("a.csv", encode_csv([["-", "Title", "Description"], *NEWS]))
    assert len(read_documents(path, "body", column_names=NAMES)) == 4


@pytest.mark.parametrize(
    ("name", "content", "field", "message"),
    [
        ("a.csv", "1,a,b\n2,c\n", "body", "row 2: '2,c' has 2 cell.*--columns names 3"),
        ("a.csv", "1,a,b,c\n", "body", "row 1: .* has 4 cell.*--columns names 3"),
        ("a.csv", "1,a,b\n", "text", "no field 'text'.*'label', 'title', 'body'"),
        ("a.jsonl", '{"body": "a"}', "body", "--columns is for CSV, TSV and CoNLL"),
    ],
)
def test_read_mismatched_column_names_raises(write_file, name, content, field, message):
    with pytest.raises(Error, match=message):
        read_documents(write_file(name, content), field, column_names=NAMES)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
def test_read_header_with_line_break(write_file, name, separator, ending):
    rows = [["the\nid", "text", "your\nlabel"], ["1", "a", "x"]]
    path = write_file(name, encode_csv(rows, delimiter=separator, lineterminator=ending, quoting=1))
    assert read_documents(path, "text", "your label") == [("a", "x")]


def test_read_tsv_multiline_quoted_cell(write_file, tmp_path):
    content = 'id\ttext\n1\t"def f():\n\treturn 1"\n'
    assert read_documents(write_file("a.tsv", content), "text") == ["def f():\n\treturn 1"]
    assert read_documents(create_pipe(tmp_path / "pipe.tsv", content), "text") == ["def f():\n\treturn 1"]


def test_read_tsv_ambiguous_quotes_need_option(write_file):
    path = write_file("a.tsv", 'name\ttext\nx\t"one\ny\ttwo"\n')
    with pytest.raises(Error, match="a.tsv, line 2: this is ambiguous.*--quotes=csv.*--quotes=text"):
        read_documents(path, "text")
    assert read_documents(path, "text", quotes="csv") == ["one\ny\ttwo"]
    assert read_documents(path, "text", quotes="text") == ['"one', 'two"']


@given(st.lists(st.text('a"\t\n ', max_size=6), min_size=1, max_size=8))
def test_read_quoted_tsv_is_correct_or_ambiguous(write_file, cells):
    path = write_file("a.tsv", encode_csv([["n", "text"], *enumerate(cells)], delimiter="\t"))
    try:
        actual = read_documents(path, "text")
    except Error as error:
        actual = cells if "ambiguous" in str(error) else error
    assert actual == cells
