"""Labels and keyword columns. The sample data is model-written."""

import pytest

import tfpipe
from tests.support import read_examples_by_row, write_lines
from tfpipe import Error
from tfpipe.summary.text import format_summary


def create_table(labels):
    return {"text": [f"document {i}" for i in range(len(labels))], "label": list(labels)}


@pytest.fixture
def build_labeled(build):
    def run_build(labels, test=None, **options):
        held_out = {} if test is None else {"test_text": test if isinstance(test, dict) else create_table(test)}
        return build(create_table(labels), text_field="text", label_field="label", **held_out, **options)

    return run_build


def get_label_ids(data, split="train"):
    return [example["label"][0] for _, example in sorted(read_examples_by_row(data, split).items())]


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["pos", " neg ", "pos"], ["neg", "pos"], [1, 0, 1]),
        (["e\u0301", "é"], ["é"], [0, 0]),
        (["1", "1.0", "+1", "3", "0"], ["0", "1", "2", "3"], [1, 1, 1, 3, 0]),
        (["10", "9", "-1"], ["-1", "9", "10"], [2, 1, 0]),
        (["-1", "0", "1"], ["-1", "0", "1"], [0, 1, 2]),
        (["10.5", "2.50", "2.5", "3"], ["2.5", "3", "10.5"], [2, 0, 0, 1]),
        (["010", "002", "2"], ["2", "010"], [1, 0, 0]),
        (["1", "1.0", "x"], ["1", "1.0", "x"], [0, 1, 2]),
        ([1.0, 0.0], ["0", "1"], [1, 0]),
    ],
)
def test_label_spellings_map_to_classes(build_labeled, labels, classes, expected):
    data = build_labeled(labels)
    assert list(data.labels) == classes
    assert get_label_ids(data) == expected
    assert data.counts("labels").tolist() == [expected.count(i) for i in range(len(classes))]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["Pos", "neg", "pos"], {}, r"'Pos' \(.*row 1\) and 'pos' \(.*row 3\).*classes=.*skip_labels="),
        (["ａ", "a"], {}, "case or width"),
        (["1", "2", "３"], {}, "row 3: the label '３' is a number in other digits"),
        (["pos"], {"test": ["POS"]}, "case or width"),
        ([0, 1, -1, 2], {}, "row 3: the label -1.*skip_labels=.-1.*classes="),
        (["a", "b"], {"test": ["a", "c", "d"]}, "row 2: train never has the label 'c', only 'a', 'b'"),
        ([0, 2], {"test": [1]}, "row 1: train never has the label '1'"),
        ([0, 1], {"test": [1, -1]}, "row 2: train never has the label '-1'.*skip_labels="),
        ([0.5, 1.5], {"test": [2.5]}, "value_field="),
        (["a", "b", "c"], {"classes": "a,b"}, "row 3: the label 'c' is none of classes="),
        (["Ab"], {"classes": "ab,AB"}, "none of classes="),
        (["a", None], {}, "row 2: the label is missing"),
        ([1.0, float("nan")], {}, "row 2: the label is missing"),
        (["a", "b"], {"test": ["a", ""]}, "row 2: the label is missing"),
    ],
)
def test_ambiguous_or_invalid_label_raises_with_row(build_labeled, labels, options, message):
    with pytest.raises(Error, match=message):
        build_labeled(labels, **options)


def test_classes_option_fixes_ids(build_labeled):
    data = build_labeled(["POS", "neg", "ｐｏｓ"], test=["mixed"], classes=["pos", "neg", "mixed"])
    assert list(data.labels) == ["pos", "neg", "mixed"]
    assert get_label_ids(data) == [0, 1, 0]
    assert get_label_ids(data, "test") == [2]
    assert get_label_ids(build_labeled(["a", "A"], classes="a,A")) == [0, 1]
    assert get_label_ids(build_labeled([2, -1, 0.0, 1], classes="0,1,2,-1")) == [2, 3, 0, 1]


def test_skip_labels_drops_and_counts_rows(build_labeled):
    data = build_labeled(["0", "-1", "-", "1", "2", "-1.0"], test=["-", "1"], skip_labels="-1,-")
    assert sorted(read_examples_by_row(data)) == [0, 3, 4]
    assert get_label_ids(data) == [0, 1, 2]
    assert list(read_examples_by_row(data, "test")) == [1]
    assert "--skip_labels" in format_summary(data)
    assert data.manifest.drop_counts == {"skip_labels": 4}
    assert sorted(read_examples_by_row(build_labeled(["a", None, "b"], skip_labels=""))) == [0, 2]


@pytest.mark.parametrize("test", [{"text": ["a", "b"]}, ["", None], [-1, -1]])
@pytest.mark.parametrize("options", [{}, {"skip_labels": "-1"}])
def test_unlabeled_held_out_split_is_stored_without_labels(build_labeled, test, options):
    data = build_labeled([0, 1], test=test, **options)
    assert [sorted(example) for example in read_examples_by_row(data, "test").values()] == [["row", "tokens"]] * 2
    assert data.manifest.format_version == 2
    assert "stored without" in format_summary(data)
    with pytest.raises(Error, match="label"):
        tfpipe.input_fn(data, "test", batch_size=2, target="label")


def test_minus_one_is_kept_if_class_in_train(build_labeled):
    assert get_label_ids(build_labeled([-1, 1], test=[-1, -1]), "test") == [0, 0]


def test_reuse_can_add_classes(build_labeled):
    first = build_labeled(["neg", "pos", "pos"])
    assert get_label_ids(build_labeled(["pos"], reuse=first.path), "test") == [1]
    with pytest.raises(Error, match="train never has the label 'meh'"):
        build_labeled(["meh"], reuse=first.path)
    extended = build_labeled(["meh", "pos"], reuse=first.path, classes="neg,pos,meh")
    assert list(extended.labels) == ["neg", "pos", "meh"]
    assert get_label_ids(extended, "test") == [2, 1]
    assert extended.counts("labels").tolist() == [1, 2, 1]
    assert get_label_ids(build_labeled(["MEH"], reuse=extended.path), "test") == [2]
    with pytest.raises(Error, match="must start with.*'neg', 'pos'"):
        build_labeled(["pos"], reuse=first.path, classes="pos,neg")


def test_fractional_labels_suggest_value_field(build_labeled):
    assert "--value_field" in format_summary(build_labeled([0.5, 4.0]))
    assert "--value_field" not in format_summary(build_labeled([1.0, 4.0]))


def test_fasttext_labels_become_label_or_keywords(build):
    single_label = build(["__label__b good film", "__label__a bad"], test_text=["no label"], shuffle=False)
    assert list(single_label.labels) == ["a", "b"]
    assert get_label_ids(single_label) == [1, 0]
    assert single_label.get_split("test").missing_fields == ["label"]
    assert not any("__label__" in word for word in single_label.vocab)
    multi_label = build(["__label__b good film", "__label__a __label__b bad"])
    assert multi_label.labels is None
    assert list(multi_label.keywords) == ["b", "a"]
    assert read_examples_by_row(multi_label)[1]["keywords"] == [1, 0]
    assert read_examples_by_row(build(["__label__a film"], reuse=multi_label.path), "test")[0]["keywords"] == [1]
    assert "__label__a" in build(["__label__a bad"], format="lines").vocab


def test_keyword_columns_parse_indicators(build, tmp_path):
    path = write_lines(tmp_path / "t.csv", ["text,toxic,insult,rare", "a,0,1,0", "b,TRUE,1.00,0", "c,false,0E0,0"])
    options = {"text_field": "text", "keyword_columns": "toxic,insult,rare"}
    data = build(path, test_text={"text": ["d"]}, **options)
    assert list(data.keywords) == ["toxic", "insult", "rare"]
    assert data.get_split("test").missing_fields == ["keywords"]
    keyword_ids = {row: example["keywords"] for row, example in read_examples_by_row(data).items()}
    assert keyword_ids == {0: [1], 1: [0, 1], 2: []}
    with pytest.raises(Error, match="t.csv, row 2: the column 'insult' holds '0.5'"):
        build(write_lines(path, ["text,toxic,insult,rare", "a,0,1,0", "b,0,0.5,0"]), **options)


def test_sample_keeps_class_ids(build_labeled):
    labels = ["-", "a", *["b", "c"] * 20]
    data = build_labeled(labels, test=["a"] * 40, sample=0.1, skip_labels="-")
    assert list(data.labels) == ["a", "b", "c"]
    assert data.counts("labels")[0] == 0
    assert set(get_label_ids(data, "test")) == {0}
    with pytest.raises(Error, match="train never has the label '-1'"):
        build_labeled([0, 1] * 20, test=[0, 1, -1] * 10, sample=0.9)


def test_skip_labels_wrong_case_raises(build_labeled):
    with pytest.raises(Error, match="skip_labels='Neutral' matches no label"):
        build_labeled(["pos", "neutral"], skip_labels="Neutral")
    assert list(build_labeled(["a", "A"], skip_labels="A").labels) == ["a"]


def test_reuse_determines_whether_minus_one_is_class(build_labeled):
    first = build_labeled([-1, 1], classes="-1,1")
    assert get_label_ids(build_labeled([1], validation_text=create_table([-1]), reuse=first.path), "validation") == [0]
    assert get_label_ids(build_labeled([1, -1], reuse=first.path, skip_labels="-1"), "test") == [1]


SINGLE_LABEL_LINES = ["__label__a one", "__label__c two"]
MULTI_LABEL_LINES = ["__label__a __label__b one", "__label__c two"]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (MULTI_LABEL_LINES, {"keywords": ["x", "y"]}, "cannot both give the keywords"),
        (SINGLE_LABEL_LINES, {"label_field": "@file"}, "cannot both give the label"),
        (MULTI_LABEL_LINES, {"skip_labels": "c"}, "skip_labels= is for one label"),
        (MULTI_LABEL_LINES, {"classes": "c,b,a"}, "classes= is for one label"),
        (SINGLE_LABEL_LINES, {"keyword_min_count": 2}, "keyword_min_count= needs keywords"),
    ],
)
def test_fasttext_conflicting_options_raise(build, lines, options, message):
    with pytest.raises(Error, match=message):
        build(lines, **options)


def test_fasttext_compatible_options(build, tmp_path):
    data = build(MULTI_LABEL_LINES, label_field="@file")
    assert list(data.labels) == ["text0"]
    assert list(data.keywords) == ["a", "b", "c"]
    first = build([*MULTI_LABEL_LINES, "__label__a three"], keyword_min_count=2)
    assert list(first.keywords) == ["a"]
    reusing = build(SINGLE_LABEL_LINES, validation_text=["none"], reuse=first.path)
    assert reusing.get_split("validation").missing_fields == ["keywords"]
    text, vectors = write_lines(tmp_path / "t", ["__label__a x", "__label__A x"]), write_lines(tmp_path / "v", ["x 1"])
    assert tfpipe.build_embeddings(text=text, vectors=vectors, output_dir=tmp_path / "e").counts()[4] == 2


def test_keyword_columns_unlabeled_rows_and_name_collision(build):
    columns = {"t": ["x", "y"], "A": [1, -1], "a": [0, -1]}
    assert list(read_examples_by_row(build(columns, text_field="t", keyword_columns="A,a", skip_labels="-1"))) == [0]
    with pytest.raises(Error, match="the same keyword"):
        build(columns, text_field="t", keyword_columns="A,a", normalize="casefold")
