import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfpipe
from tests.support import make_corpus, read_examples_by_row
from tfpipe import Error
from tfpipe.commands.batch_view import format_batch

CONTEXT = "The  café opened in May 1999 ."
FIELDS = {"text_field": "question", "pair_field": "context", "answer_field": "answers"}


def make_squad(paragraphs):
    return {"version": "v2.0", "data": [{"title": "T", "paragraphs": paragraphs}]}


def make_question(key, text, context=CONTEXT):
    answers = [{"text": text, "answer_start": context.index(text)}] if text else []
    return {"id": key, "question": f"what {key} ?", "answers": answers, "is_impossible": not text}


def make_table(questions, contexts, answers):
    lists = [{"text": [text] * bool(text), "answer_start": [start] * bool(text)} for text, start in answers]
    return {"question": questions, "context": contexts, "answers": lists}


@pytest.fixture
def squad(build, tmp_path):
    questions = [make_question("q0", "May 1999"), make_question("q1", ""), make_question("q2", "café")]
    (tmp_path / "squad.json").write_text(json.dumps(make_squad([{"context": CONTEXT, "qas": questions}])))
    return build(str(tmp_path / "squad.json"))


@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-8-sig"), (1, "utf-16")])
def test_squad_is_detected_by_content(build, tmp_path, indent, encoding):
    contents = json.dumps(make_squad([{"context": CONTEXT, "qas": [make_question("q0", "May 1999")]}]), indent=indent)
    (tmp_path / "a.json").write_text(contents, encoding, newline="\r\n")
    data = build(str(tmp_path / "a.json"), **{"encoding": encoding} if encoding == "utf-16" else {})
    assert read_examples_by_row(data)[0]["answer_span"] == [4, 5]
    assert data.column("id").tolist() == ["q0"]


@pytest.mark.slow
def test_target_holds_positions_in_row(squad):
    features = ["input_data", "row"]
    [(inputs, labels, weights)] = tfpipe.input_fn(squad, batch_size=3, target="span", features=features)
    assert dict(zip(inputs["row"].numpy(), labels.numpy().tolist(), strict=True)) == {0: [9, 10], 1: [0, 0], 2: [6, 6]}
    assert (labels.dtype.name, weights.numpy().tolist()) == ("int32", [[1, 1]] * 3)
    [(_, labels, _)] = tfpipe.input_fn(squad, batch_size=3, target="span", num_steps=11, truncate=True)
    assert sorted(labels.numpy().tolist()) == [[0, 0], [0, 0], [6, 6]]
    assert "[May 1999](answer)" in "\n".join(format_batch(squad, "train", 3, "span"))


@pytest.mark.slow
def test_answer_is_best_span_within_context_and_length_limit(squad):
    def model(features):
        scores = np.zeros((*features["input_data"].shape[:1], 2, features["input_data"].shape[1]))
        scores[:, :, 1] = 9  # In the question.
        scores[:, 0, 6], scores[:, 1, 5], scores[:, 1, 7], scores[:, 1, 10] = 5, 4, 2, 3
        scores[:, :, 0] = null_logit
        return scores

    def predict_answer(**options):
        table = squad.predict(model, ["what q0 ?"], pairs=[CONTEXT], target="span", **options)
        return table.select(["prediction", "start", "end"]).to_pylist()

    null_logit = 3
    assert predict_answer() == [{"prediction": "café opened in May 1999", "start": 5, "end": 28}]
    assert predict_answer(max_answer_tokens=2)[0]["prediction"] == "café opened"
    null_logit = 4.5
    assert predict_answer()[0]["prediction"] == ""


@pytest.mark.slow
@settings(max_examples=8)
@given(start=st.integers(0, 27), length=st.integers(1, 3), window=st.integers(9, 20), overlap=st.integers(2, 4))
def test_predict_returns_answer_from_stored_targets(build, start, length, window, overlap):
    words = [f"é{i}" for i in range(30)]
    context, answer = "\r\n".join(words), "\r\n".join(words[start : start + length])
    table = make_table(["a", "b"], [context] * 2, [(answer, context.index(words[start])), ("", 0)])
    data = build(table, **FIELDS, window=window, overlap=overlap)
    batches = tfpipe.input_fn(data, batch_size=1, target="span", num_steps=window).as_numpy_iterator()
    targets = {features["input_data"].tobytes(): labels[0] for features, labels, _ in batches}

    def model(features):
        return np.eye(window)[[targets[row.tobytes()] for row in features["input_data"]]]

    result = data.predict(model, split="train", target="span", num_steps=window)
    assert result["prediction"].to_pylist() == [answer, ""]
    assert result["expected"].to_pylist() == [[answer], []]
    new = data.predict(model, ["a", "b"], pairs=[context] * 2, target="span", num_steps=window, batch_size=3)
    assert new == result.drop_columns("expected")


def test_answer_at_wrong_offset_names_row(build):
    table = make_table(["a", "b"], [CONTEXT] * 2, [("café", 5), ("café", 4)])
    with pytest.raises(Error, match=r"row [12].*the answer 'café' is not at offset 4, which has ' caf'"):
        build(table, **FIELDS)


def test_answer_in_no_window_is_counted(build):
    table = make_table(["a"], [CONTEXT], [("café opened in May", 5)])
    assert build(table, **FIELDS, window=7, overlap=1).get_split("train").counters["answers_in_no_window"] == 1


def test_long_question_names_row(build):
    table = make_table(["a", "a b c d"], [CONTEXT] * 2, [("café", 5)] * 2)
    with pytest.raises(Error, match=r"row [12].*leave 1 of .*window=8"):
        build(table, **FIELDS, window=8, overlap=1)


def test_questions_about_one_context_share_split(build):
    contexts = [f"x {text} {i}" for i, text in enumerate(make_corpus(30))] * 3
    table = make_table([f"q{i}" for i in range(90)], contexts, [("x", 0)] * 90)
    data = build(table, **FIELDS, splits="train=0.5,test=0.5")
    assert {row % 30 for row in data.column("row", "train")}.isdisjoint(data.column("row", "test") % 30)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('{"data": [{"paragraphs": [{"context": "a", "qas": [', "not valid JSON"),
        ('{"data": [{"paragraphs": [{"qas": []}]}]}', "the key 'context' is missing"),
    ],
)
def test_malformed_squad_names_cause(build, tmp_path, contents, message):
    (tmp_path / "a.json").write_text(contents)
    with pytest.raises(Error, match=message):
        build(str(tmp_path / "a.json"))


def test_scores_follow_squad_definition():
    table = pa.table(
        {
            "prediction": ["The Cat.", "black cat sat", "", "dog"],
            "expected": [["dog", "a cat"], ["cat", "black cat"], [], []],
        }
    )
    assert tfpipe.metrics.score_predictions(table) == {"exact_match": 0.5, "f1": pytest.approx(2.8 / 4)}
