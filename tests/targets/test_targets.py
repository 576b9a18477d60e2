import random
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.pipeline.support import (
    assert_workers_resume_identically,
    build_table,
    input_fn,
    read_batches,
    to_python,
    unbatch_rows,
)
from tests.support import END, PAD, START, write_lines
from tests.targets.reference import make_expected_row, pad_like
from tfpipe import Error
from tfpipe.targets import Label, Tags

CASES = [
    ("single", "next"),
    ("single", "value"),
    ("single", None),
    ("pairs", "label"),
    ("targets", "next"),
    ("targets", "completion"),
    ("targets", "text"),
    ("pairs and targets", "text"),
    ("tags", "tags"),
]
MASKS = {"input_data": "padding_mask", "decoder_input": "decoder_padding_mask"}


def get_features(row):
    return {name: values for name, values in row.items() if name not in ("target", "weights")}


def add_masks(row):
    return row | {mask: [True] * len(row[ids]) for ids, mask in MASKS.items() if ids in row}


@pytest.mark.parametrize("padding_mode", ["truncation", "each batch", "other"])
@pytest.mark.parametrize(("dataset_name", "target"), CASES)
def test_input_fn_equals_reference_with_random_options(get_dataset, dataset_name, target, padding_mode):
    (data, documents), rng = get_dataset(dataset_name), random.Random(f"{dataset_name} {target} {padding_mode}")
    truncation = {"num_steps": rng.randint(3, 11), "truncate": True}
    other_options = [{"num_steps": "longest"}, {"num_steps": 300}, {"bucket": True}, truncation | {"bucket": True}]
    options = {"truncation": truncation, "each batch": {}, "other": rng.choice(other_options)}[padding_mode]
    expected = [
        add_masks(make_expected_row(document, target, options.get("truncate") and truncation["num_steps"]))
        for document in documents
    ]
    options |= {"target": target, "batch_size": rng.choice([4, 6, 10]), "epochs": 2, "shuffle": rng.random() < 0.7}
    options["features"] = [*get_features(expected[0]), "row", "source"]
    dataset = input_fn(data, **options)
    batches = read_batches(dataset)
    rows = unbatch_rows(batches)
    assert len(dataset) == len(batches)
    assert Counter(row["row"] for row in rows) == dict.fromkeys(range(len(documents)), 2)
    for row in rows:
        assert row == pad_like(expected[row["row"]], row) | {"row": row["row"], "source": 0}
    if options.get("num_steps") == "longest":
        assert {len(row["input_data"]) for row in rows} == {max(len(row["input_data"]) for row in expected)}
    if rng.random() < 0.4:
        assert_workers_resume_identically(data, batches, 2, rng.randrange(len(batches)), **options)


@pytest.mark.parametrize("options", [{}, {"num_steps": 6, "truncate": True}])
@pytest.mark.parametrize(("dataset_name", "target"), CASES[3:])
def test_features_equal_reference_with_empty_target_text(get_dataset, dataset_name, target, options):
    data, documents = get_dataset(dataset_name)
    texts, pairs = [document["source"]["text"] for document in documents], None
    if "pair" in documents[0]:
        pairs = [document["source"]["other" if dataset_name == "pairs" else "label"] for document in documents]
    options = options | {"target": target, "padding_mask": True}
    actual = to_python(data.features(texts, pairs=pairs, **options))
    for row, document in zip(unbatch_rows([actual]), documents, strict=True):
        prompt = document | {"response": []} if "response" in document else document
        assert row == pad_like(
            get_features(add_masks(make_expected_row(prompt, target, options.get("num_steps")))), row
        )
    assert to_python(data.encoder_layer(**options)(tf.constant(texts), pairs=pairs and tf.constant(pairs))) == actual


def test_text_has_separate_source_and_target_lengths(get_dataset):
    data, documents = get_dataset("targets")
    features, target, _ = input_fn(data, batch_size=4, target="text", num_steps=(9, 4), truncate=True).element_spec
    assert [spec.shape[1] for spec in (features["input_data"], features["decoder_input"], target)] == [9, 4, 4]
    source_length, response_length = (
        max(len(document[name]) for document in documents) for name in ("text", "response")
    )
    too_long = sum(len(document["text"]) > 7 or len(document["response"]) > 3 for document in documents)
    hint = rf"num_steps=\({source_length + 2}, {response_length + 1}\) to fit all"
    with pytest.raises(Error, match=rf"^{too_long} of the 41 .* {hint}"):
        input_fn(data, batch_size=4, target="text", num_steps=(9, 4))


def test_length_check_of_pairs_is_exact(get_dataset):
    data, documents = get_dataset("pairs")
    longest = max(len(document["text"]) + len(document["pair"]) + 3 for document in documents)
    assert longest < sum(max(len(document[name]) for document in documents) for name in ("text", "pair")) + 3
    input_fn(data, batch_size=4, target="label", num_steps=longest)
    with pytest.raises(Error, match=f"num_steps={longest} to fit all"):
        input_fn(data, batch_size=4, target="label", num_steps=longest - 1)


@pytest.mark.parametrize(("target", "truncation"), [("completion", {}), ("next", {"num_steps": 9, "truncate": True})])
def test_pack_keeps_prompt_with_response(get_dataset, target, truncation):
    data, documents = get_dataset("targets")
    features = ["input_data", "segment_ids", "position_ids", "source"]
    options = {"target": target, "batch_size": 4, "num_steps": 32, "pack": True, "features": features} | truncation
    dataset = input_fn(data, epochs=2, **options)
    batches, actual = read_batches(dataset), []
    for row in unbatch_rows(batches):
        for segment in range(1, max(row["segment_ids"]) + 1):
            positions = [i for i, segment_id in enumerate(row["segment_ids"]) if segment_id == segment]
            assert [row["position_ids"][i] for i in positions] == list(range(len(positions)))
            actual.append([[row[name][i] for i in positions] for name in ("input_data", "target", "weights")])
        assert not any(weight for weight, number in zip(row["weights"], row["segment_ids"], strict=True) if not number)
    expected = [
        list(make_expected_row(document, target, truncation.get("num_steps")).values()) for document in documents
    ]
    assert len(dataset) == len(batches)
    assert sorted(actual) == sorted(2 * expected)
    assert actual[:41] != actual[41:]
    assert_workers_resume_identically(data, batches, 2, 3, epochs=2, **options)


def test_label_class_weight_and_one_hot(get_dataset):
    data, _ = get_dataset("single")
    for class_weight, expected in (("balanced", [41 / 28, 41 / 54]), ({"b": 3}, [1, 3]), ({0: 0.5}, [0.5, 1])):
        _, labels, weights = next(iter(input_fn(data, batch_size=41, target=Label(True, class_weight))))
        assert labels.numpy().sum(axis=0).tolist() == [14, 27]
        assert weights.numpy() == pytest.approx(labels.numpy() @ expected)
    with pytest.raises(Error, match="'c', which is not a class"):
        input_fn(data, batch_size=4, target=Label(class_weight={"c": 2}))


def test_tags_of_subword_pieces(tmp_path):
    vocab = write_lines(tmp_path / "vocab.txt", ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "a", "##b"])
    rows = [{"words": ["abb", "a", "ab", "ab"], "tags": ["B-X", "I-X", "O", "B-Y"]}]
    data = build_table(tmp_path, rows, text_field="words", tags_field="tags", tokenizer="wordpiece", vocab_file=vocab)
    for pieces, tags, weights in (
        ("first", "O B-X O O I-X O O B-Y O O", [0, 1, 0, 0, 1, 1, 0, 1, 0, 0]),
        ("all", "O B-X I-X I-X I-X O O B-Y B-Y O", [0, 1, 1, 1, 1, 1, 1, 1, 1, 0]),
    ):
        [row] = unbatch_rows(read_batches(input_fn(data, batch_size=1, target=Tags(pieces))))
        assert data.tags.decode(row["target"]) == tags.split()
        assert row["weights"] == weights


def test_pair_input_separates_texts(get_dataset):
    data, documents = get_dataset("pairs")
    features = {"left": "input_data", "right": "pair_input", "mask": "pair_padding_mask", "row": "row"}
    for row in unbatch_rows(read_batches(input_fn(data, batch_size=8, target=None, features=features))):
        left, right = ([START, *documents[row["row"]][name], END] for name in ("text", "pair"))
        assert row == pad_like({"left": left, "right": right, "mask": [True] * len(right), "row": row["row"]}, row)


def test_no_target_keeps_column_order(get_dataset):
    data, _ = get_dataset("single")
    rows = np.concatenate([batch["row"] for batch in input_fn(data, batch_size=8, target=None, features=["row"])])
    assert rows.tolist() == data.column("row", "train").tolist() != list(range(41))


def test_unlabeled_split_allows_only_prediction(tmp_path):
    held_out = write_lines(tmp_path / "test.jsonl", ['{"t": "a"}'])
    data = build_table(tmp_path, [{"t": "a b", "y": 1}], test_text=held_out, text_field="t", label_field="y")
    assert read_batches(tfpipe.input_fn(data, "test", batch_size=2, num_steps=4, target=None)) == [
        {"input_data": [[START, 4, END, PAD]]}
    ]
    with pytest.raises(Error, match="needs label, which test .* lacks. To predict, pass target=None"):
        input_fn(data, "test", batch_size=2, target="label")


@pytest.mark.parametrize(
    ("dataset_name", "options", "message"),
    [
        ("pairs", {}, "takes one input text"),
        ("single", {"target": "text"}, "built with --target_field"),
        ("single", {"target": "tags"}, "built with --tags_field"),
        ("targets", {"target": "value"}, "built with --value_field"),
        ("targets", {"target": "text", "pack": True, "num_steps": 30}, "no single target"),
        ("targets", {"target": "completion", "pack": True, "num_steps": 5}, "do not fit"),
        ("single", {"num_steps": (20, 20)}, "has 2 lengths"),
        ("single", {"num_steps": "widest"}, '"longest"'),
        ("pairs", {"target": "label", "num_steps": 2, "truncate": True}, "at least 3"),
    ],
)
def test_input_fn_unsupported_options_raise(get_dataset, dataset_name, options, message):
    with pytest.raises(Error, match=message):
        input_fn(get_dataset(dataset_name)[0], batch_size=4, **options)
