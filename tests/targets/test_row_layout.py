"""Targets with other row layouts than the built-in ones, which need no support in the pipeline."""

import subprocess
import sys
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.pipeline.support import input_fn, read_batches, to_python
from tests.support import END, PAD, START
from tfpipe.storage.schema import LABEL, PAIR, TARGET, TOKENS, VALUE, WORD_LENGTHS
from tfpipe.targets import TARGET_CLASSES, Target
from tfpipe.targets.base import DocumentChunk, make_encoder_sequence, make_prediction_group
from tfpipe.targets.rows import INPUT_GROUP, SequenceGroup, UnpaddedRows, make_ranges

BATCHING_OPTIONS = [{}, {"num_steps": 20}, {"bucket": True}, {"drop_remainder": True}]


def interleave_rows(first, second):
    row_count = first.nrows()
    indexes = tf.range(row_count)[:, None] + row_count * tf.range(2)
    return tf.gather(tf.concat([first, second], 0), tf.reshape(indexes, [-1]))


def strip_padding(rows):
    return [[token_id for token_id in row if token_id != PAD] for row in rows]


def read_steps(dataset, replica_count, **options):
    """Returns the batches of all replicas, from as many workers."""
    contexts = [tf.distribute.InputContext(replica_count, i, replica_count) for i in range(replica_count)]
    shards = [read_batches(input_fn(dataset, input_context=context, **options)) for context in contexts]
    return [batch for step in zip(*shards, strict=True) for batch in step]


@dataclass(frozen=True)
class TwoRows(Target):
    """Gives a document's text and its target text as two consecutive rows."""

    label_fields = (TARGET,)

    def get_rows_per_document(self, group):
        return 2

    def compute_lengths(self, text_lengths, layout):
        first, second = text_lengths[TOKENS.name], text_lengths[TARGET.name]
        return {INPUT_GROUP: (first + second + abs(first - second)) // 2 + 2}

    def make_rows(self, chunk, layout):
        sequence = make_encoder_sequence(interleave_rows(chunk[TOKENS], chunk[TARGET]), layout)
        row_chunk = DocumentChunk({}, tf.repeat(chunk.is_real, 2))
        return UnpaddedRows(
            {INPUT_GROUP: make_prediction_group(sequence, sequence.lengths, row_chunk, input_data=sequence)}
        )


@dataclass(frozen=True)
class Negatives(Target):
    """Gives a separate pair, `count` rows of a third group, and labels that depend on the whole batch."""

    count: int = 1

    name = "negatives"
    label_fields = (PAIR, TARGET)
    feature_options = ("count",)
    pair_modes = ("separate",)
    uses_epoch = True
    compares_rows = True

    def get_rows_per_document(self, group):
        return self.count if group == "negative" else 1

    def compute_lengths(self, text_lengths, layout):
        return super().compute_lengths(text_lengths, layout) | {"negative": text_lengths[TARGET.name] + 2}

    def make_rows(self, chunk, layout):
        texts = tf.gather(chunk[TARGET], tf.range(chunk[TARGET].nrows() * self.count) // self.count)
        sequence = make_encoder_sequence(texts, layout, "negative")
        group = SequenceGroup(sequence.lengths, {"negative_input": sequence})
        return UnpaddedRows(super().make_rows(chunk, layout).groups | {"negative": group})

    def make_labels(self, chunk, layout, dataset):
        return {"epoch": chunk.epoch, "weights": chunk.weights}

    def transform_batch(self, tensors, requested_features, dataset):
        epoch = tensors["epoch"]
        return {**tensors, "target": epoch[:, None] + tf.zeros_like(epoch)}


@pytest.mark.parametrize("replica_count", [1, 2])
@pytest.mark.parametrize("options", BATCHING_OPTIONS)
def test_rows_of_one_document_stay_together(get_dataset, options, replica_count):
    dataset, documents = get_dataset("targets")
    options = options | {"batch_size": 6, "target": TwoRows(), "features": ["input_data", "row"]}
    source_rows = []
    for features, labels, weights in read_steps(dataset, replica_count, **options):
        assert labels == features["input_data"]
        assert len(labels) <= 12 // replica_count
        assert features["row"][::2] == features["row"][1::2]
        assert np.all(np.any(weights, axis=1) == (np.array(features["row"]) >= 0))
        rows = [row for row in features["row"][::2] if row >= 0]
        expected = [[START, *documents[row][name], END] for row in rows for name in ("text", "response")]
        assert strip_padding(labels)[: len(expected)] == expected
        source_rows += rows
    assert len(set(source_rows)) == (36 if options.get("drop_remainder") else 41)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("options", BATCHING_OPTIONS)
def test_named_group_and_batch_labels(get_dataset, options, count):
    dataset, documents = get_dataset("pairs and targets")
    names = ["row", "input_data", "pair_input", "negative_input", "negative_padding_mask"]
    batches = read_steps(dataset, 2, batch_size=8, epochs=2, target=Negatives(count), features=names, **options)
    for i, (features, labels, _) in enumerate(batches):
        rows = [row for row in features["row"] if row >= 0]
        expected = [[START, *documents[row]["response"], END] for row in rows for _ in range(count)]
        assert len(features["negative_input"]) == 4 * count
        assert strip_padding(features["negative_input"])[: len(expected)] == expected
        assert np.array_equal(features["negative_padding_mask"], np.not_equal(features["negative_input"], PAD))
        assert np.shape(labels) == (4, 4)
        assert labels[: len(rows)] == [[2 * i // len(batches)] * 4] * len(rows)


def test_registered_target_keeps_feature_options_at_inference(get_dataset, monkeypatch, tmp_path):
    monkeypatch.setitem(TARGET_CLASSES, "negatives", Negatives)
    dataset, _ = get_dataset("pairs and targets")
    expected = to_python(dataset.features(["w1"], pairs=["a"], target=Negatives(2)))
    assert list(expected) == ["input_data", "pair_input", "negative_input"]
    assert expected["negative_input"] == [[START, END]] * 2

    texts, pairs = (keras.Input([], dtype="string") for _ in range(2))
    model = keras.Model([texts, pairs], dataset.encoder_layer(target=Negatives(2))(texts, pairs=pairs))
    model.save(path := tmp_path / "model.keras")
    assert to_python(keras.saving.load_model(path)([tf.constant(["w1"]), tf.constant(["a"])])) == expected


def test_several_outputs_give_dicts(get_dataset):
    class LabelAndValue(Target):
        label_fields = (LABEL, VALUE)

        def get_outputs(self):
            return {"label": "weights", "value": "weights"}

        def make_labels(self, chunk, layout, dataset):
            return {"label": chunk[LABEL], "value": chunk[VALUE], "weights": chunk.weights}

    dataset, documents = get_dataset("single")
    [(features, labels, weights)] = read_batches(
        input_fn(dataset, batch_size=41, target=LabelAndValue(), features=["row"])
    )
    assert labels == {name: [documents[row][name] for row in features["row"]] for name in ("label", "value")}
    assert weights == {"label": [1] * 41, "value": [1] * 41}


@pytest.mark.parametrize("options", [{"num_steps": "longest"}, {"bucket": True}])
def test_measure_texts_overrides_stored_lengths(get_dataset, options):
    class FirstWord(Target):
        extra_length_fields = (WORD_LENGTHS,)

        def measure_texts(self, fields, layout):
            return {TOKENS.name: tf.reduce_sum(fields[WORD_LENGTHS.name][:, :1], 1)}

        def make_rows(self, chunk, layout):
            indexes = make_ranges(chunk[TOKENS].row_starts(), self.measure_texts(chunk.fields, layout)[TOKENS.name])
            tokens = indexes.with_values(tf.gather(chunk[TOKENS].values, indexes.values))
            return super().make_rows(DocumentChunk({TOKENS.name: tokens}, chunk.is_real), layout)

    dataset, documents = get_dataset("tags")
    [features] = read_batches(input_fn(dataset, batch_size=41, target=FirstWord(), **options))
    assert sorted(features["input_data"]) == sorted([START, document["text"][0], END] for document in documents)


@pytest.mark.process
def test_compute_row_lengths_does_not_import_tensorflow(get_dataset):
    program = """
import sys, tfpipe
from tfpipe.targets.planning import compute_row_lengths
for target in ("text", "next"):
    print(compute_row_lengths(tfpipe.load(sys.argv[1]), target, {"tokens": 5, "target_tokens": 3}))
assert "tensorflow" not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", program, get_dataset("targets")[0].path], text=True)
    assert output.splitlines() == ["{'input_data': 7, 'decoder_input': 4}", "{'input_data': 9}"]
