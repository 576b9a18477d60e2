import json
import os
import shutil
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from examples.demo import make_model, make_per_token_loss
from tests.pipeline.support import input_fn, read_batches, stream_fn
from tests.support import END, PAD, START, make_corpus, make_keyword_lines, read_examples, run_python, write_lines
from tfpipe import Error
from tfpipe.pipeline.dataset_spec import get_dataset_spec
from tfpipe.storage.shards import coarsen_index
from tfpipe.targets import Label

PACK_OPTIONS = {"pack": True, "num_steps": 7, "keyword_format": None}
MODES = {
    "plain": {},
    "fixed": {"num_steps": 16},
    "bucket": {"bucket": True},
    "pack": PACK_OPTIONS,
    "drop": {"drop_remainder": True},
}


def get_unpadded_targets(batches):
    """Returns the targets of each row without padding, omitting rows that are only padding."""
    rows = (zip(y, mask, strict=True) for _, y, mask in batches)
    return [tuple(y[: int(sum(mask))]) for batch in rows for y, mask in batch if any(mask)]


def read_expected_targets(data):
    return [(*example["tokens"], END) for example in read_examples(data)]


def pad_or_truncate(values, sequence_length, padding=PAD):
    return [*values, *[padding] * sequence_length][:sequence_length]


def assert_matches_reference(data, batches, batch_size, num_steps=None, target="next", keyword_format="multi_hot", **_):
    examples = read_examples(data)
    assert len(batches) == -(-len(examples) // batch_size)
    for step, (features, targets, mask) in enumerate(batches):
        batch_examples = examples[step * batch_size :][:batch_size]
        ids, multi_hot = [e["tokens"] for e in batch_examples], np.zeros((len(batch_examples), len(data.keywords)))
        for i, example in enumerate(batch_examples):
            multi_hot[i, example["keywords"]] = 1
        sequence_length = num_steps or max(map(len, ids)) + (1 if target == "next" else 2)
        rows = [[START, *row] if target == "next" else [START, *row[: sequence_length - 2], END] for row in ids]
        expected = {
            "input_data": [pad_or_truncate(row, sequence_length) for row in rows],
            "padding_mask": [pad_or_truncate([True] * len(row), sequence_length) for row in rows],
        }
        if keyword_format and target != "keywords":
            expected["key_words"] = (
                multi_hot.tolist() if keyword_format == "multi_hot" else [e["keywords"] for e in batch_examples]
            )
        assert features == expected
        if target == "next":
            assert targets == [pad_or_truncate([*row, END], sequence_length) for row in ids]
            assert mask == expected["padding_mask"]
        else:
            assert targets == (multi_hot.tolist() if target == "keywords" else [e["label"][0] for e in batch_examples])
            assert mask == [1] * len(batch_examples)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_steps": 13},
        {"num_steps": 5, "truncate": True},
        {"num_steps": 1, "truncate": True, "keyword_format": None},
        {"keyword_format": "ragged"},
        {"keyword_format": "ragged", "num_steps": 20},
        {"target": "label"},
        {"target": "label", "num_steps": 4, "truncate": True},
        {"target": "keywords", "num_steps": 14},
    ],
)
def test_input_fn_matches_reference_batches(data, options):
    dataset = input_fn(data.path, batch_size=8, shuffle=False, padding_mask=True, **options)
    assert len(dataset) == data.steps_per_epoch("train", batch_size=8)
    assert dataset.element_spec[0]["input_data"].dtype == tf.int32
    assert dataset.element_spec[2].dtype == tf.float32
    assert_matches_reference(data, read_batches(dataset), 8, **options)


@pytest.fixture(scope="module")
def commongen(real_data, tmp_path_factory):
    directory, text = tmp_path_factory.mktemp("commongen"), real_data / "commongen/text.txt"
    words = Counter(text.read_text().split()).most_common(500)
    rows = np.random.default_rng(0).normal(0, 0.3, (500, 8))
    vectors = write_lines(
        directory / "v", [f"{w} {' '.join(map(str, row))}" for (w, _), row in zip(words, rows, strict=True)]
    )
    return tfpipe.build(
        text=text,
        keywords=text.with_name("keywords.txt"),
        keyword_min_count=200,
        vectors=vectors,
        output_dir=directory / "out",
    )


def test_input_fn_commongen_matches_reference_and_trains(commongen):
    batches = read_batches(tfpipe.input_fn(commongen, batch_size=500, shuffle=False, padding_mask=True))
    assert_matches_reference(commongen, batches, 500)
    keras.utils.set_random_seed(0)
    model = make_model(commongen.embedding_layer(mask_zero=False), len(commongen.keywords))
    model.compile(keras.optimizers.Adam(0.01), make_per_token_loss())
    dataset = tfpipe.input_fn(commongen, batch_size=64).take(40)
    losses = model.fit(dataset, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[2] < losses[1] < losses[0] - 0.5


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize("mask_zero", [True, False])
def test_per_token_loss_is_independent_of_num_steps(data, mask_zero):
    model = make_model(data.embedding_layer(dim=4, mask_zero=mask_zero), len(data.keywords))
    model.compile("adam", make_per_token_loss())
    features, targets, mask = next(iter(input_fn(data, batch_size=53)))
    expected = np.average(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, model(features)), weights=mask)
    for num_steps in (None, 20, 200):
        loss = model.evaluate(input_fn(data, batch_size=53, num_steps=num_steps), verbose=0)
        assert loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mode", ["plain", "fixed", "bucket"])
def test_shuffle_yields_each_document_once_per_epoch(data, mode):
    dataset = input_fn(data, batch_size=8, **MODES[mode])
    passes = [get_unpadded_targets(read_batches(dataset)) for _ in range(3)]
    assert all(sorted(rows) == sorted(read_expected_targets(data)) for rows in passes)
    assert len(set(map(tuple, passes))) == 3
    tf.random.set_seed(123)
    three_epochs = read_batches(input_fn(data, batch_size=8, epochs=3, **MODES[mode]))
    assert get_unpadded_targets(three_epochs) == [row for rows in passes for row in rows]
    assert get_unpadded_targets(read_batches(input_fn(data, batch_size=8, seed=1, **MODES[mode]))) != passes[0]


def test_shuffle_order_is_stable_for_seed(data):
    features = next(iter(tfpipe.input_fn(data, batch_size=6, seed=7)))[0]
    assert data.vocab.decode(features["input_data"][:, 1]) == ["d20", "d41", "d1", "d50", "d16", "d34"]


def test_shuffle_mixes_sorted_corpus(build):
    data = build(["a"] * 100_000 + ["b"] * 100_000, shuffle=False)
    fractions = [
        np.mean(features["input_data"][:, 1] == 4) for features, _, _ in tfpipe.input_fn(data, batch_size=1000)
    ]
    assert 0.43 < min(fractions) <= max(fractions) < 0.57


@pytest.mark.parametrize("mode", MODES)
def test_resume_from_every_step(data, mode):
    options = {"batch_size": 24 if mode == "pack" else 12, "epochs": 2, **MODES[mode]}
    all_batches = read_batches(input_fn(data, **options))
    for step in range(len(all_batches) + 1):
        resumed = input_fn(data, start_step=step, **options)
        assert len(resumed) == len(all_batches) - step
        assert read_batches(resumed) == all_batches[step:]


def test_resume_at_large_step_without_epoch_limit(data):
    def read_from_step(step):
        return read_batches(input_fn(data, batch_size=8, epochs=None, start_step=step).take(9))

    assert read_from_step(10**9)[4:] == read_from_step(10**9 + 4)[:5]
    assert input_fn(data, batch_size=8, epochs=None).cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize(("workers", "replicas", "batch_size"), [(2, 2, 50), (3, 6, 12), (2, 1, 120)])
@pytest.mark.parametrize("mode", ["plain", "bucket", "pack"])
def test_worker_batches_concatenate_to_global_batch(data, mode, workers, replicas, batch_size):
    options = {"batch_size": batch_size, "epochs": 2, **MODES[mode]}
    contexts = [tf.distribute.InputContext(workers, worker, replicas) for worker in range(workers)]
    worker_batches = [read_batches(input_fn(data, input_context=context, **options)) for context in contexts]
    global_batches = read_batches(input_fn(data, **options))
    replicas_per_worker = max(1, replicas // workers)
    assert {len(batches) for batches in worker_batches} == {len(global_batches) * replicas_per_worker}
    replica_batch_size = batch_size // workers // replicas_per_worker
    assert {len(mask) for batches in worker_batches for _, _, mask in batches} == {replica_batch_size}
    for step, (features, targets, _) in enumerate(global_batches):
        parts = [
            part for batches in worker_batches for part in batches[step * replicas_per_worker :][:replicas_per_worker]
        ]
        rows = [row for part in parts for row in zip(part[0]["input_data"], part[1], part[2], strict=True)]
        assert rows[: len(targets)] == list(zip(features["input_data"], *global_batches[step][1:], strict=True))
        assert not any(any(weights) for *_, weights in rows[len(targets) :])


def test_padding_rows_have_zero_label_weight(data):
    contexts = [tf.distribute.InputContext(2, worker, 2) for worker in range(2)]
    datasets = [input_fn(data, batch_size=20, target="label", input_context=context) for context in contexts]
    batches = [batch for dataset in datasets for batch in read_batches(dataset)]
    assert Counter(weight for _, _, weights in batches for weight in weights) == {1: 53, 0: 7}


def test_pack_preserves_tokens_and_document_boundaries(data):
    dataset = input_fn(data, batch_size=4, shuffle=False, **PACK_OPTIONS)
    tokens = [
        (x, y, i == 0)
        for ids in read_expected_targets(data)
        for i, (x, y) in enumerate(zip([START, *ids], ids, strict=False))
    ]
    rows = [
        row
        for features, y, mask in read_batches(dataset)
        for row in zip(features["input_data"], y, mask, features["segment_ids"], features["positions"], strict=True)
    ]
    assert len(rows) == -(-len(tokens) // 7)
    assert len(dataset) == -(-len(tokens) // 28)
    for row_index, row in enumerate(rows):
        x, y, starts_document = zip(*tokens[7 * row_index :][:7], strict=True)
        segments = np.cumsum([True, *starts_document[1:]]).tolist()
        positions = [i - segments.index(segment) for i, segment in enumerate(segments)]
        assert list(row) == [pad_or_truncate(values, 7) for values in (x, y, [1] * len(x), segments, positions)]


@pytest.mark.parametrize("name", ["commongen/text.txt", "wikitext-2/valid.txt"])
def test_bucket_and_pack_limit_padding_on_real_text(build, real_data, name):
    data = build(real_data / name)
    for options, min_utilization, max_length_count in (
        ({"bucket": True}, 0.85, 24),
        (PACK_OPTIONS | {"num_steps": 128}, 0.97, 1),
    ):
        masks = [mask.numpy() for _, _, mask in tfpipe.input_fn(data, batch_size=32, **options)]
        assert sum(mask.sum() for mask in masks) > min_utilization * sum(mask.size for mask in masks)
        assert len({mask.shape[1] for mask in masks}) <= max_length_count


@pytest.mark.parametrize("options", [{}, {"target": "label"}, {"target": "keywords"}, PACK_OPTIONS])
def test_drop_remainder_gives_static_shapes(data, options):
    dataset = input_fn(data, batch_size=8, drop_remainder=True, **{"num_steps": 16} | options)
    assert all(spec.shape.is_fully_defined() and spec.shape[0] == 8 for spec in tf.nest.flatten(dataset.element_spec))
    sum_weights = tf.function(lambda batch: tf.reduce_sum(batch[2]), jit_compile=True)
    assert len([sum_weights(batch) for batch in dataset]) == len(dataset)


def test_keywords_are_stored_sparsely(build):
    data = build(make_corpus(1000), keywords=[" ".join(f"k{100 * i + j}" for j in range(100)) for i in range(1000)])
    assert data.get_split("train").byte_count < 500_000
    assert next(iter(input_fn(data, batch_size=4)))[0]["key_words"].numpy().sum(axis=1).tolist() == [100] * 4


def test_dataset_graph_has_no_python_ops(data):
    datasets = [
        *(input_fn(data, batch_size=4, epochs=2, **mode) for mode in MODES.values()),
        stream_fn(data, batch_size=2, num_steps=3),
    ]
    for dataset in datasets:
        graph = dataset._as_serialized_graph().numpy()
        assert b"TFRecordDatasetV2" in graph
        assert b"PyFunc" not in graph
        assert b"Generator" not in graph


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_steps": 5}, r"\d+ of the 53 documents of train do not fit.*num_steps=13.*truncate=True"),
        ({"split": "test"}, "no split 'test'"),
        ({"truncate": True}, "needs num_steps"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 99, "drop_remainder": True}, "no batch"),
        ({"target": "labels"}, "one of next, label"),
        ({"pack": True, "num_steps": 9}, "keyword_format=None"),
        (PACK_OPTIONS | {"target": "label"}, "no single target"),
        (PACK_OPTIONS | {"bucket": True}, "bucket"),
        ({"input_context": tf.distribute.InputContext(3, 0, 3)}, "3 replicas"),
    ],
)
def test_input_fn_invalid_options_raise(data, options, message):
    with pytest.raises(Error, match=message):
        input_fn(data, **{"batch_size": 8} | options)


def test_input_fn_invalid_shard_raises_before_first_batch(build):
    data, other = (build(make_corpus(50), keywords=make_keyword_lines(50), seed=seed) for seed in range(2))
    [shard] = Path(data.path).glob("*.tfrecord")
    corruptions = {
        "checksum": lambda: shutil.copy(Path(other.path, shard.name), shard),
        "truncated": lambda: shard.write_bytes(b"x"),
        "missing": shard.unlink,
    }
    for message, corrupt in corruptions.items():
        corrupt()
        with pytest.raises(Error, match=f"{shard.name}.*{message}"):
            input_fn(data.path, batch_size=2)


@pytest.mark.parametrize("corrupt", [lambda old: old[:-9] + b"?" + old[-8:], lambda old: old[: 16 + old[0]]])
def test_shard_corrupted_after_open_raises(build, corrupt):
    data = build(make_corpus(50))
    dataset, [shard] = input_fn(data, batch_size=2), Path(data.path).glob("*.tfrecord")
    shard.write_bytes(corrupt(shard.read_bytes()))
    with pytest.raises(tf.errors.OpError, match=r"corrupted|was truncated"):
        next(iter(dataset))


def test_coarsened_index_reads_same_documents(data, monkeypatch):
    coarse = coarsen_index(data.read_index("train"), 32 << 20)
    monkeypatch.setattr(type(data), "read_index", lambda *_: coarse)
    assert len(coarse) == 2
    batches = read_batches(input_fn(data, batch_size=8, shuffle=False))
    assert get_unpadded_targets(batches) == read_expected_targets(data)


@pytest.mark.parametrize(
    ("from_dataset", "stream_fn"), [(True, stream_fn), (True, tfpipe.stream_fn), (False, stream_fn)]
)
def test_stream_fn_matches_reference_batches(data, from_dataset, stream_fn):
    ids = [i for row in read_expected_targets(data) for i in row]
    source, steps = data.path if from_dataset else np.array(ids), (len(ids) - 1) // 15
    dataset = stream_fn(source, batch_size=3, num_steps=5, epochs=2)
    expected = [
        tuple([ids[(row * steps + k) * 5 + shift :][:5] for row in range(3)] for shift in (0, 1)) for k in range(steps)
    ]
    assert len(dataset) == 2 * steps
    assert read_batches(dataset) == 2 * expected
    assert dataset.element_spec[0] == tf.TensorSpec([3, 5], tf.int32)
    assert read_batches(stream_fn(source, batch_size=3, num_steps=5, epochs=2, start_step=7)) == (2 * expected)[7:]
    with pytest.raises(Error, match="Lower batch_size"):
        stream_fn(source, batch_size=1, num_steps=len(ids))


def test_stream_fn_single_row(build):
    data = build(["a a b", "a"], shuffle=False)
    assert [y.numpy().tolist() for _, y in stream_fn(data, batch_size=1, num_steps=2)] == [[[4, 5]], [[2, 4]]]


def test_stream_fn_two_text_fields_raises(build):
    with pytest.raises(Error, match="one text field"):
        stream_fn(build(["a b"], target=["c"]), batch_size=1, num_steps=1)


@pytest.mark.parametrize("lengths", [[900], [3, 700, 0, 5, 400, 2]])
def test_stream_fn_document_longer_than_row(build, lengths):
    data = build([" ".join(f"w{i % 97}" for i in range(n)) for n in lengths], shuffle=False, keep_empty=True)
    ids = np.array([i for row in read_expected_targets(data) for i in row])
    for start_step in (0, 11):
        options = {"batch_size": 4, "num_steps": 5, "start_step": start_step}
        assert read_batches(stream_fn(data, **options)) == read_batches(stream_fn(ids, **options))


@pytest.mark.parametrize("make_dataset", [input_fn, stream_fn])
def test_dataset_rebuilt_while_reading_raises(build, make_dataset):
    data = build(["a a b"] * 600)
    dataset = make_dataset(data, batch_size=2, num_steps=4)
    assert read_batches(dataset)
    build(["x x y"] * 600, output_dir=data.path, overwrite=True)  # The new shards are byte-identical.
    with pytest.raises(tf.errors.InvalidArgumentError, match="was rebuilt"):
        read_batches(dataset)


def test_data_service_reshuffles_each_pass(data):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
    served = input_fn(data, batch_size=8).apply(service.distribute("parallel_epochs", dispatcher.target))
    first, second = (get_unpadded_targets(read_batches(served)) for _ in range(2))
    assert first != second
    assert sorted(first) == sorted(second) == sorted(read_expected_targets(data))
    worker.stop()
    dispatcher.stop()


@pytest.mark.process
def test_pipeline_logs_no_tensorflow_warnings(build):
    data = build(make_corpus(3000), tokenizer="unigram", max_vocab_size=60, mask_token="<mask>")
    script = f"""
import tfpipe
from tfpipe.pipeline.sizes import Sizes
path, sizes = {data.path!r}, Sizes(window_blocks=3, chunk_slots=4096, round_bytes=1 << 15, stream_held_ids=0)
for data_dir, options in [
    (path, dict(start_step=1, num_steps=64, truncate=True, features=["input_data", "source"])),
    (path, dict(pack=True, num_steps=32, start_step=1)),
    ([path, path], dict(bucket=True, target=tfpipe.targets.Masked(whole_words=True))),
]:
    list(tfpipe.input_fn(data_dir, batch_size=40, sizes=sizes, **options))
list(tfpipe.stream_fn(path, batch_size=2, num_steps=64, sizes=sizes))"""
    stderr = run_python("-c", script, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}).stderr
    assert "Type inference" not in stderr
    assert "SubBuffer" not in stderr


def test_dataset_spec_identifies_and_resumes_run(data):
    def get_config_json(**options):
        return json.dumps(get_dataset_spec(input_fn(data, **{"batch_size": 8} | options)).config)

    changes = [
        {},
        {"batch_size": 9},
        {"seed": 1},
        {"target": "label"},
        {"target": Label(one_hot=True)},
        {"bucket": True},
    ]
    assert len({get_config_json(**options) for options in changes}) == len(changes)
    assert get_config_json(epochs=3, start_step=4) == get_config_json()
    dataset = input_fn(data, batch_size=8)
    spec, passes = get_dataset_spec(dataset), read_batches(dataset) + read_batches(dataset)
    assert read_batches(spec.make_dataset(start_step=3, epochs=2)) == passes[3:]
    with pytest.raises(Error, match="exactly as tfpipe.input_fn returned"):
        get_dataset_spec(dataset.take(1))
