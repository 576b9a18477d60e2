"""Class names from a ClassLabel and from a model's id2label. The sample data is model-written."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support import read_examples_by_row, write_lines
from tfpipe import Error

LABELED = {"text_field": "t", "label_field": "y"}
TAG_NAMES = ["O", "B-PER", "I-PER", "B-LOC"]


def create_table(values, feature):
    """Returns a table with the schema metadata that the datasets library writes for `feature`."""
    table = pa.table({"t": [f"text {i}" for i in range(len(values))], "y": values})
    return table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": {"y": feature}}})})


def create_class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def get_ids(data, split="train", field="label"):
    return [example[field] for _, example in sorted(read_examples_by_row(data, split).items())]


@pytest.fixture
def write_parquet(tmp_path):
    def write(name, values, feature):
        pyarrow.parquet.write_table(create_table(values, feature), tmp_path / f"{name}.parquet")
        return tmp_path / f"{name}.parquet"

    return write


@pytest.fixture
def write_model(tmp_path):
    def write(id2label):
        directory = tmp_path / "model"
        directory.mkdir(exist_ok=True)
        write_lines(directory / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "text", *"0123"])
        write_lines(directory / "tokenizer_config.json", [json.dumps({"tokenizer_class": "BertTokenizer"})])
        id2label = dict(enumerate(id2label)) if isinstance(id2label, list) else id2label
        write_lines(directory / "config.json", [json.dumps({"model_type": "bert", "id2label": id2label})])
        return directory

    return write


@pytest.mark.parametrize("names", [("pos", "unused", "neg"), ("1", "2", "3")])
def test_class_label_keeps_names_and_ids(build, write_parquet, names):
    data = build(write_parquet("a", [2, 0], create_class_label(*names)), **LABELED)
    assert tuple(data.labels) == names
    assert get_ids(data) == [[2], [0]]


def test_class_label_each_input_has_own_ids(build, write_parquet, tmp_path):
    paths = [
        write_parquet("a", [0], create_class_label("pos", "neg")),
        write_parquet("b", [0], create_class_label("neg", "pos")),
    ]
    held_out = {
        "validation_text": create_table([1], create_class_label("neg", "pos")),
        "test_text": write_lines(tmp_path / "c.csv", ["t,y", "a,1", "b,pos"]),
    }
    data = build(paths, **held_out, **LABELED)
    assert get_ids(data) == [[0], [1]]
    assert get_ids(data, "validation") == [[0]]
    assert get_ids(data, "test") == [[1], [0]]


def test_class_label_minus_one_is_no_label(build, write_parquet):
    feature = create_class_label("pos", "neg")
    train, test = write_parquet("a", [0, -1, 1], feature), write_parquet("b", [-1, -1], feature)
    with pytest.raises(Error, match='row 2: the label is missing or -1.*on_invalid="skip"'):
        build(train, **LABELED)
    data = build(train, test_text=test, **LABELED, skip_labels="-1")
    assert get_ids(data) == [[0], [1]]
    assert data.get_split("test").missing_fields == ["label"]


def test_class_label_id_out_of_range_is_invalid(build, write_parquet):
    with pytest.raises(Error, match="row 2: the label '2' is none of the ClassLabel names: 'pos', 'neg'"):
        build(write_parquet("a", [0, 2], create_class_label("pos", "neg")), **LABELED)


@pytest.mark.parametrize(
    ("options", "names", "ids"),
    [
        ({"classes": "neg,pos"}, ["neg", "pos"], [[1], [0]]),
        ({"classes": "1,0"}, ["1", "0"], [[1], [0]]),
        ({"skip_labels": "pos"}, ["pos", "neg"], [[1]]),
        ({"skip_labels": "0"}, ["pos", "neg"], [[1]]),
    ],
)
def test_class_label_options_take_names_or_ids(build, write_parquet, options, names, ids):
    data = build(write_parquet("a", [0, 1], create_class_label("pos", "neg")), **LABELED, **options)
    assert list(data.labels) == names
    assert get_ids(data) == ids


def test_class_label_reuse(build, write_parquet):
    named = build(write_parquet("a", [0], create_class_label("pos", "neg")), **LABELED)
    numbered = build({"t": ["a", "b"], "y": [0, 1]}, **LABELED)
    for reused in (named, numbered):
        data = build(write_parquet("b", [1], create_class_label("pos", "neg")), **LABELED, reuse=reused.path)
        assert get_ids(data, "test") == [[1]]


@pytest.mark.parametrize("type_name", ["List", "Sequence"])
def test_class_label_tags_and_keywords(build, write_parquet, type_name):
    path = write_parquet("a", [[1, 0], [0, 1]], {"feature": create_class_label(*TAG_NAMES), "_type": type_name})
    for field in ("tags", "keywords"):
        data = build(path, text_field="t", **{f"{field}_field": "y"})
        assert list(data.get_vocabulary(field)) == TAG_NAMES
        assert get_ids(data, field=field) == [[1, 0], [0, 1]]


def test_class_label_ignored_for_replaced_column(build):
    assert list(build(create_table(["b", "a"], create_class_label("pos", "neg")), **LABELED).labels) == ["a", "b"]


def test_class_label_renamed_in_table_is_not_up_to_date(build, tmp_path):
    build(create_table([0], create_class_label("pos", "neg")), **LABELED, output_dir=tmp_path / "out")
    with pytest.raises(Error, match="holds another build"):
        build(create_table([0], create_class_label("neg", "pos")), **LABELED, output_dir=tmp_path / "out")


@pytest.mark.beside
def test_class_label_from_datasets(build, tmp_path):
    datasets = pytest.importorskip("datasets")
    label, tag = datasets.ClassLabel(names=["very good", "bad"]), datasets.ClassLabel(names=TAG_NAMES)
    features = {"w": datasets.List(datasets.Value("string")), "t": datasets.List(tag), "meta": {"y": label}}
    columns = {"w": [["a", "b"]], "t": [[1, 2]], "meta": [{"y": 1}]}
    dataset = datasets.Dataset.from_dict(columns, features=datasets.Features(features))
    dataset.to_parquet(tmp_path / "a.parquet")
    for source in (dataset, tmp_path / "a.parquet"):
        data = build(source, text_field="w", tags_field="t", label_field="meta.y", keywords_field="meta.y")
        assert list(data.tags) == tag.names
        assert list(data.labels) == label.names
        assert list(data.keywords) == label.names
        assert get_ids(data, field="tags") == [[1, 2]]
        assert get_ids(data) == [[1]]


@pytest.mark.parametrize(
    ("id2label", "labels", "expected"),
    [
        (["pos", "neutral", "neg"], ["neg", "pos"], ["pos", "neutral", "neg"]),
        (["POS", "NEG"], ["neg", "pos"], ["pos", "neg"]),
        (["pos", "neg"], ["neg", "other"], ["neg", "other"]),
        (["pos", "neg"], ["1", "0"], ["0", "1"]),
        (["LABEL_0", "LABEL_1", "LABEL_2"], ["LABEL_1", "LABEL_0"], ["LABEL_0", "LABEL_1"]),
        (["pos", "pos", "neg"], ["neg", "pos"], ["neg", "pos"]),
        ({"1": "pos", "2": "neg"}, ["neg", "pos"], ["neg", "pos"]),
    ],
)
def test_id2label_labels(build, write_model, id2label, labels, expected):
    data = build({"t": ["text 0", "text 1"], "y": labels}, **LABELED, pretrained=write_model(id2label))
    assert list(data.labels) == expected
    assert get_ids(data) == [[expected.index(label)] for label in labels]


def test_id2label_precedence(build, write_model):
    table, model = create_table([0, 1], create_class_label("a", "b")), write_model(["c", "b", "a"])
    assert get_ids(build(table, **LABELED, pretrained=model)) == [[2], [1]]
    assert get_ids(build(table, **LABELED, pretrained=model, classes="b,a")) == [[1], [0]]


def test_id2label_keywords(build, write_model):
    table = {"t": ["text"], "y": [["a", "b"]]}
    data = build(table, text_field="t", keywords_field="y", pretrained=write_model(["c", "b", "a"]))
    assert get_ids(data, field="keywords") == [[2, 1]]


def test_id2label_published_tagger(build, hub):
    with open(hub("dslim/bert-base-NER", "config.json")) as file:
        id2label = json.load(file)["id2label"]
    data = build(["Anna B-PER", "visits O", "Oslo B-LOC"], format="conll", pretrained="dslim/bert-base-NER")
    assert [id2label[str(tag)] for tag in read_examples_by_row(data)[0]["tags"]] == ["B-PER", "O", "B-LOC"]
    assert len(data.tags) == len(id2label)
