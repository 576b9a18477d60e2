import json
import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.pipeline.support import build_table, input_fn, read_batches, to_python
from tests.pretrained.support import make_byte_level_config, write_model
from tests.support import END, PAD, START
from tfpipe import Error
from tfpipe.targets import Contrastive

FIELDS = {"text_field": "query", "pair_field": "pos", "negatives_field": "neg"}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """Returns a dataset with lists of positives and one without, each with its records. Their texts often repeat."""
    rng = random.Random(0)

    def make_texts(count):
        return [" ".join(rng.choices("ab", k=rng.randint(1, 5))) for _ in range(count)]

    results, options = [], {}
    for max_positives in (3, 1):
        records = [
            {
                "query": make_texts(1)[0],
                "pos": make_texts(rng.randint(1, max_positives)),
                "neg": make_texts(rng.randint(0, 4)),
            }
            for _ in range(23)
        ]
        results.append((build_table(tmp_path_factory.mktemp("retrieval"), records, **FIELDS, **options), records))
        options = {"reuse": results[0][0].path, "splits": "train=1"}
    return results


def strip_padding(rows):
    return [[token_id for token_id in row if token_id != PAD] for row in rows]


def make_expected_batch(data, records, epoch, count, num_steps):
    """Returns the rows of the queries, the positives and the negatives, and the target."""

    def encode(text):
        return [START, *data.encode(text)[: num_steps and num_steps - 2], END]

    queries = [encode(x["query"]) for x in records]
    positives = [encode(x["pos"][epoch % len(x["pos"])]) for x in records]
    negatives = [
        encode(x["neg"][(epoch * count + k) % len(x["neg"])]) if x["neg"] else positive
        for x, positive in zip(records, positives, strict=True)
        for k in range(count)
    ]
    matches = []
    for query in queries:
        known = [encode(text) for x in records if encode(x["query"]) == query for text in x["pos"]]
        matches.append([candidate in known for candidate in positives + negatives])
    return queries, positives, negatives, np.array(matches) / np.sum(matches, 1, keepdims=True)


@settings(max_examples=3)
@given(
    st.sampled_from([[0], [1], [0, 1]]),
    st.integers(0, 3),
    st.sampled_from([None, 5]),
    st.booleans(),
    st.sampled_from([1, 2]),
    st.integers(0, 3),
)
@example([0, 1], 2, None, True, 2, 1)
@example([0], 1, 5, False, 1, 0)
def test_batches_match_reference(datasets, indexes, count, num_steps, bucket, worker_count, start_step):
    sources = [datasets[index] for index in indexes]
    names = ["input_data", "pair_input", *["negative_input"] * bool(count)]
    options = {"num_steps": num_steps, "truncate": bool(num_steps), "bucket": bucket, "batch_size": 6, "epochs": 3}
    options |= {"target": Contrastive(count), "features": [*names, "row", "source"], "drop_remainder": True}
    paths = [data for data, _ in sources]
    global_batches, size = read_batches(input_fn(paths, **options)), 6 // worker_count
    assert len(global_batches) == 3 * (23 * len(sources) // 6)
    worker = worker_count - 1
    context = tf.distribute.InputContext(worker_count, worker, worker_count)
    batches = read_batches(input_fn(paths, input_context=context, start_step=start_step, **options))
    assert len(batches) == len(global_batches) - start_step
    for step, (features, target, weights) in enumerate(batches, start_step):
        assert features["pair_input"] == global_batches[step][0]["pair_input"][worker * size :]
        records = [sources[source][1][row] for source, row in zip(features["source"], features["row"], strict=True)]
        *rows, expected = make_expected_batch(paths[0], records, 3 * step // len(global_batches), count, num_steps)
        assert [strip_padding(features[name]) for name in names] == rows[: len(names)]
        np.testing.assert_allclose(target, expected, rtol=1e-6)
        assert weights == [1] * size


def test_padding_rows_have_no_weight_and_are_no_positives(datasets):
    context = tf.distribute.InputContext(2, 1, 2)
    *_, (_, target, weights) = read_batches(
        input_fn(datasets[0][0], batch_size=6, target="contrastive", input_context=context)
    )
    assert weights == [1, 1, 0]
    np.testing.assert_allclose(np.sum(target, 1), 1, rtol=1e-6)
    assert not np.array(target)[:2, [2, 5]].any()


def test_allowed_special_token_is_not_repeated_in_lists(tmp_path):
    processor = {"type": "BertProcessing", "cls": ["<bos>", 263], "sep": ["<eos>", 264]}
    model = write_model(
        tmp_path / "model",
        make_byte_level_config() | {"post_processor": processor},
        eos_token="<eos>",
        bos_token="<bos>",
    )
    batches = []
    for name, end in (("plain", ""), ("special", "<eos>")):
        records = [{"query": "q", "pos": [f"a{end}", "b"], "neg": [f"c{end}", f"dd{end}"]}]
        data = build_table(tmp_path / name, records, pretrained=model, allow_special="all", **FIELDS)
        batches += read_batches(input_fn(data, batch_size=1, target=Contrastive(2)))
    assert batches[0] == batches[1]


def test_features_for_queries_pairs_and_models(datasets):
    data = datasets[0][0]
    first, second = ([[START, *data.encode(text), END]] for text in ("a b", "b"))
    assert to_python(data.features(["a b"], target="contrastive")) == {"input_data": first}
    assert to_python(data.encoder_layer(target="contrastive")(tf.constant(["a b"]))) == {"input_data": first}
    assert to_python(data.features(["a b"], target="contrastive", features=["token_ids"])) == {"token_ids": first}
    inputs = {name: keras.Input([None], dtype="int32") for name in ("input_data", "pair_input")}
    model = keras.Model(inputs, list(inputs.values()))
    features = data.features(["a b"], pairs=["b"], target="contrastive", features=model)
    assert to_python(features) == {"input_data": first, "pair_input": second}
    with pytest.raises(Error, match="Pass the second ones as pairs="):
        data.features(["a"], target="contrastive", features=model)
    with pytest.raises(Error, match="pairs= has no effect"):
        data.features(["a"], pairs=["b"], target="contrastive", features=["token_ids"])
    with pytest.raises(Error, match=r"no input negative_input.*num_negatives=0"):
        input_fn(data, batch_size=2, target="contrastive", features=model)
    assert set(input_fn(data, batch_size=2, target=Contrastive(0), features=model).element_spec[0]) == set(inputs)


def test_unsupported_options_raise(datasets, get_dataset):
    with pytest.raises(Error, match="num_negatives"):
        Contrastive(-1)
    with pytest.raises(Error, match="built with --pair_field"):
        input_fn(get_dataset("single")[0], batch_size=2, target="contrastive")
    with pytest.raises(Error, match="--negatives_field"):
        input_fn(get_dataset("pairs")[0], batch_size=2, target=Contrastive(1))
    with pytest.raises(Error, match="has lists of them"):
        input_fn(datasets[0][0], batch_size=2, target=None)
    with pytest.raises(Error, match=r"num_steps=\(7, 7, 7\) to fit all"):  # The longest text, not the longest list.
        input_fn(datasets[0][0], batch_size=2, target="contrastive", num_steps=6)


def test_real_repeated_contexts_share_the_target(build, real_data):
    articles = json.loads((real_data / "xquad/en.json").read_text())["data"]
    records = [
        {"query": qa["question"], "pos": x["context"]}
        for article in articles
        for x in article["paragraphs"]
        for qa in x["qas"]
    ]
    data = build(records, text_field="query", pair_field="pos")
    repeat_count = 0
    for features, target, _ in read_batches(input_fn(data, batch_size=32, target="contrastive", features=["row"])):
        batch = [{"query": records[row]["query"], "pos": [records[row]["pos"]], "neg": []} for row in features["row"]]
        np.testing.assert_allclose(target, make_expected_batch(data, batch, 0, 0, None)[-1], rtol=1e-6)
        repeat_count += np.count_nonzero(target) > len(target)
    assert repeat_count > 10
