"""fastText, CoNLL and CoNLL-U."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.readers.support import read_documents
from tfpipe import Error
from tfpipe.readers.documents import ColumnSpec

WORDS = st.sampled_from(["__label__a", "__label__é_1", "x__label__a", "__label", "_", "word", "猫"])
CONLLU = (
    "# sent_id = 1\n# text = Don't go\n"
    "1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tDo\tdo\tAUX\tVB\t_\t3\taux\t_\t_\n"
    "2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_\n"
    "2.1\tyou\t_\tPRON\t_\t_\t_\t_\t_\t_\n"
    "3\tgo on\tgo\tVERB\tVB\t_\t0\troot\t_\t_\n"
    "\n# a comment alone\n\n"
    "1\t#\t#\tSYM\tNN\t_\t0\troot\t_\t_"
)


@given(st.lists(st.lists(WORDS, max_size=5), min_size=1, max_size=9), st.sampled_from([" ", "\t", "  "]))
def test_read_fasttext_matches_reference(write_file, small_input_splits, lines, separator):
    path = write_file("a.txt", "".join(separator.join(words) + "\n" for words in lines))
    assert read_documents(path, None, "labels", format="fasttext") == [
        (
            separator.join(word for word in words if not word.startswith("__label__")),
            [word.removeprefix("__label__") for word in words if word.startswith("__label__")],
        )
        for words in lines
    ]


def test_read_fasttext_multiple_labels_as_one_raises(write_file, small_input_splits):
    path = write_file("a.txt", "__label__a x\n" * 99 + "__label__a __label__b x\n")
    with pytest.raises(Error, match="a.txt, line 100: there are several labels, but --label_field takes one"):
        read_documents(path, None, ColumnSpec("label_field", "labels"))


@pytest.mark.parametrize("separator", [" ", "\t", "   "])
def test_read_conll(write_file, separator):
    content = "-DOCSTART- -X- O\n\nEU NNP B-ORG\n# SYM O\n\xa0 SP O \n\t\n\n\nNo RB O".replace(" ", separator)
    path = write_file("a.txt", content)
    assert read_documents(path, None, "text", "tags") == [
        ("EU # \xa0", ["EU", "#", "\xa0"], ["B-ORG", "O", "O"]),
        ("No", ["No"], ["O"]),
    ]


def test_read_conll_without_tags(write_file):
    path = write_file("a.conll", "a\nb\n\nc\n")
    tags = ColumnSpec("tags_field", "tags", allows_lists=True, optional=True)
    assert read_documents(path, None, tags) == [("a b", ""), ("c", "")]


def test_read_conllu(write_file):
    path = write_file("a.txt", CONLLU)
    assert read_documents(path, None, "form", "upos", "xpos") == [
        ("Do n't go on", ["Do", "n't", "go on"], ["AUX", "PART", "VERB"], ["VB", "RB", "VB"]),
        ("#", ["#"], ["SYM"], ["NN"]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "field", "message"),
    [
        ("a.conll", "a O\nb\n", "tags", "line 2: 'b' has 1 column"),
        ("a.conllu", CONLLU.replace("\tRB", ""), "upos", "line 5: .*nine more tab-separated columns"),
        ("a.conllu", "a O\n", "upos", "line 1: .*--format"),
    ],
)
def test_read_malformed_line_raises(write_file, name, content, field, message):
    with pytest.raises(Error, match=f"{name}, {message}"):
        read_documents(write_file(name, content), None, field)


def test_read_wnut(real_data):
    path = real_data / "wnut17/train.conll"
    lines = [line.split("\t") for line in path.read_text("utf-8").split("\n") if line.strip()]
    sentences = read_documents(path, None, "text", "tags")
    assert [list(pair) for _, *columns in sentences for pair in zip(*columns, strict=True)] == lines
