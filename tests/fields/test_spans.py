import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.pretrained.support import make_byte_level_config, write_model
from tests.support import read_examples_by_row
from tfpipe import Error

TEXT = "Ann Lee met 😀 Bob in New York"
SPANS = [(0, 7, "PER"), (14, 17, "PER"), (21, 29, "LOC")]
TAGS = ["B-PER", "I-PER", "O", "O", "B-PER", "O", "B-LOC", "I-LOC"]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


@pytest.fixture
def build_spans(build, tmp_path):
    def build_dataset(records, **options):
        options = {"text_field": "text", "spans_field": "spans"} | options
        return build(write_records(tmp_path / "spans.jsonl", records), **options)

    return build_dataset


def read_tags(data):
    return {row: data.tags.decode(example["tags"]) for row, example in read_examples_by_row(data).items()}


@pytest.mark.parametrize(
    "spans",
    [
        [list(span) for span in SPANS],
        [{"start": start, "end": end, "label": label} for start, end, label in SPANS[::-1]],
        [{"start_offset": start, "end_offset": end, "label": label} for start, end, label in SPANS],
        {"entities": [list(span) for span in SPANS]},
        dict(zip(("start", "end", "label"), map(list, zip(*SPANS, strict=True)), strict=True)),
        [
            {"from_name": "label", "value": {"start": start, "end": end, "text": TEXT[start:end], "labels": [label]}}
            for start, end, label in SPANS
        ],
    ],
    ids=["doccano", "prodigy", "doccano_relations", "spacy", "columns", "label_studio"],
)
def test_each_layout_gives_bio_tags(build_spans, spans):
    data = build_spans([{"text": TEXT, "spans": spans}, {"text": "no entities"}])
    assert read_tags(data) == {0: TAGS, 1: ["O", "O"]}
    assert list(data.tags) == ["O", "B-LOC", "B-PER", "I-LOC", "I-PER"]


@pytest.mark.parametrize("serialize", [json.dumps, str])
def test_csv_offsets_count_crlf_inside_cell(build, tmp_path, serialize):
    with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([["text", "spans"], ["a\r\nb\r\nBob c", serialize([[6, 9, "PER"]])]])
    data = build(str(tmp_path / "a.csv"), text_field="text", spans_field="spans")
    assert read_tags(data) == {0: ["O", "O", "B-PER", "O"]}


def test_utf16_offsets_are_suggested_and_converted(build_spans):
    records = [{"text": TEXT, "spans": [{"start": 15, "end": 18, "label": "PER", "text": "Bob"}]}]
    with pytest.raises(Error, match=r"row 1.*'Bob' is not at offset 15.*offset_unit=.utf16"):
        build_spans(records)
    assert read_tags(build_spans(records, offset_unit="utf16"))[0][4] == "B-PER"


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[25, 30, "A"]], "from 25 to 30 is outside its text of 29"),
        ([[-1, 3, "A"]], "outside its text"),
        ([[7, 3, "A"]], "from 7 to 3 is reversed"),
        ([[3, 3, "A"]], "is empty"),
        ([[3, 4, "A"]], "only whitespace"),
        ([[0, 7, "A"], [4, 11, "B"]], r"'Ann Lee' \(A, at 0\) and 'Lee met' \(B, at 4\) overlap"),
        ([[0, 3]], "a span must be"),
        ([[0, 2.5, "A"]], "an offset must be an integer"),
        ([{"start": 0, "end": 3}], "has no 'label'"),
    ],
)
def test_invalid_span_names_row_or_is_skipped(build_spans, spans, message):
    records = [*[{"text": TEXT, "spans": SPANS}] * 2, {"text": TEXT, "spans": spans}]
    with pytest.raises(Error, match=f"spans.jsonl, row 3: .*{message}"):
        build_spans(records)
    assert build_spans(records, on_invalid="skip").dropped_rows()["row"].to_pylist() == [2]


def test_span_inside_token_is_widened_and_counted(build_spans):
    data = build_spans([{"text": "to Paris, now", "spans": [[3, 8, "LOC"]]}])
    assert read_tags(data) == {0: ["O", "B-LOC", "O"]}
    assert "1, of which 1 widened" in data.summary()


def test_misspelled_field_is_error(build_spans):
    with pytest.raises(Error, match="No row of .*has the field"):
        build_spans([{"text": TEXT, "spans": SPANS}], spans_field="span")


def test_classes_may_list_span_labels(build_spans):
    data = build_spans([{"text": TEXT, "spans": SPANS}], classes=["PER", "LOC", "ORG"])
    assert list(data.tags) == ["O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-ORG", "I-ORG"]


WORDS = ["café", "cafe\u0301", "İstanbul", "STRASSE", "ß", "😀", "北京", "ｆｕｌｌ", "ﬁn", "a1b22", "x"]
TOKENIZER_OPTIONS = {
    "whitespace": {},
    "nfkc_casefold": {"normalize": "casefold"},
    "char": {"tokenizer": "char", "normalize": "nfd"},
    "replace": {"replace": [r"\d+", "(a)(0)"], "replace_with": ["000", r"\1-\2"], "tokenizer": "script"},
    "byte_level": {"pretrained": make_byte_level_config()},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TOKENIZER_OPTIONS)
@settings(max_examples=5)
@given(
    items=st.lists(
        st.tuples(st.sampled_from(WORDS), st.sampled_from([" ", "\r\n", "  "]), st.sampled_from([None, "A", "B"])),
        min_size=1,
        max_size=12,
    ),
    window=st.sampled_from([None, 5, 9]),
    overlap=st.integers(0, 2),
)
def test_predict_returns_every_span_from_stored_targets(build_spans, tmp_path, name, items, window, overlap):
    text, spans = "", []
    for word, separator, label in [("z", " ", "A"), *items]:
        spans += [(len(text), len(text) + len(word), label)] if label else []
        text += word + separator
    options = TOKENIZER_OPTIONS[name]
    if "pretrained" in options:
        options = {"pretrained": write_model(tmp_path / "model", options["pretrained"])}
    data = build_spans([{"text": text, "spans": spans}], window=window, overlap=overlap if window else 0, **options)
    stored = list(
        tfpipe.input_fn(data, batch_size=1, target="tags", shuffle=False, features=["window"] if window else None)
    )
    targets = iter(labels[0] for _, labels, _ in sorted(stored, key=lambda batch: int(batch[0].get("window", [0])[0])))

    def model(features):
        return np.eye(len(data.tags))[np.resize(next(targets), features["input_data"].shape)]

    table = data.predict(model, [text], target="tags", batch_size=1)
    assert table["prediction"].to_pylist() == [
        [{"start": start, "end": end, "label": label, "text": text[start:end]} for start, end, label in spans]
    ]


@pytest.mark.slow
def test_reuse_keeps_windows_and_offsets_without_annotations(build_spans, build):
    data = build_spans([{"text": TEXT, "spans": SPANS}], window=6, overlap=1)
    reused = build([TEXT], reuse=data.path)
    assert reused.num_documents("test") == data.num_documents() == 3
    is_name = np.isin(np.arange(len(data.vocab)), data.encode("Bob"))

    def model(features):
        return np.eye(len(data.tags))[is_name[features["input_data"]] * list(data.tags).index("B-PER")]

    expected = [[{"start": 14, "end": 17, "label": "PER", "text": "Bob"}]]
    assert reused.predict(model, split="test", target="tags")["prediction"].to_pylist() == expected
    table = data.predict(model, split="train", target="tags")
    assert tfpipe.metrics.score_predictions(table) == {"precision": 1, "recall": 1 / 3, "f1": 0.5}
