import os
from collections import Counter

import numpy as np
import pytest

import tfpipe
from tests.pipeline.support import assert_workers_resume_identically, build_table, input_fn, read_batches, unbatch_rows
from tests.support import END, make_corpus
from tfpipe import Error

DOCUMENT_COUNTS = [40, 17, 3]
ROWS = [
    {"t": text, "y": i % 2, "a": answer}
    for i, (text, answer) in enumerate(zip(make_corpus(60), make_corpus(60, seed=3, max_words=4), strict=True))
]
ORIGIN_FEATURES = ["input_data", "source", "row"]


def build_three_datasets(directory, **fields):
    fields = {"text_field": "t"} | fields
    full_dataset = build_table(directory / "all", ROWS, mask_token="<mask>", **fields)
    parts = (ROWS[:40], ROWS[40:57], ROWS[57:])
    return [
        build_table(directory / str(i), part, reuse=full_dataset.path, splits="train=1", **fields)
        for i, part in enumerate(parts)
    ]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return build_three_datasets(tmp_path_factory.mktemp("mixture"), label_field="y")


def get_origins(rows):
    return [(row["source"], row["row"]) for row in rows]


def assert_fractions_match(sources, weights):
    """Asserts that every prefix of `sources` has each dataset in proportion to `weights`, up to rounding."""
    counts = np.cumsum(np.array(sources)[:, None] == np.arange(len(weights)), axis=0)
    expected_counts = np.arange(1, len(sources) + 1)[:, None] * np.array(weights) / sum(weights)
    assert np.abs(counts - expected_counts).max() <= len(weights) / 2


def test_list_mixture_yields_each_document_once_per_epoch(datasets):
    dataset = input_fn([data.path for data in datasets], batch_size=8, features=ORIGIN_FEATURES)
    first, second = (unbatch_rows(read_batches(dataset)) for _ in range(2))
    expected = [(source, row) for source, size in enumerate(DOCUMENT_COUNTS) for row in range(size)]
    assert len(dataset) == 8
    assert sorted(get_origins(first)) == expected
    assert sorted(get_origins(second)) == expected
    assert get_origins(first) != get_origins(second)
    assert_fractions_match([row["source"] for row in first], DOCUMENT_COUNTS)
    for row in first:
        text = ROWS[sum(DOCUMENT_COUNTS[: row["source"]]) + row["row"]]["t"]
        assert np.trim_zeros(row["target"]) == [*datasets[0].encode(text), END]


def test_list_mixture_unshuffled_concatenates_datasets(datasets):
    batches = read_batches(input_fn(datasets, batch_size=8, target=None, features=ORIGIN_FEATURES, start_step=2))
    expected = [(source, row) for source, data in enumerate(datasets) for row in data.column("row")]
    assert get_origins(unbatch_rows(batches)) == expected[16:]


@pytest.mark.parametrize(("weights", "drop_remainder"), [([3, 1, 2], False), ([0.01, np.pi, 1], True)])
def test_weighted_mixture_keeps_fractions_and_repeats_each_dataset(datasets, weights, drop_remainder):
    mixture = dict(zip(datasets, weights, strict=True))
    dataset = input_fn(mixture, batch_size=8, features=ORIGIN_FEATURES, epochs=5, drop_remainder=drop_remainder)
    rows = get_origins(unbatch_rows(read_batches(dataset)))
    assert len(dataset) == (35 if drop_remainder else 40)
    assert len(rows) == (280 if drop_remainder else 300)
    assert_fractions_match([source for source, _ in rows], weights)
    for source, size in enumerate(DOCUMENT_COUNTS):
        source_rows = [row for row_source, row in rows if row_source == source]
        epochs = [tuple(source_rows[start : start + size]) for start in range(0, len(source_rows), size)]
        assert all(len(set(epoch)) == len(epoch) for epoch in epochs)
        assert len(epochs) < 3 or len(set(epochs)) > 2


@pytest.mark.parametrize(
    ("is_weighted", "options"),
    [
        (False, {"target": "label", "bucket": True}),
        (False, {"pack": True, "num_steps": 7}),
        (True, {"target": "masked"}),
        (True, {"target": "masked", "pack": True, "num_steps": 9}),
        (True, {"bucket": True, "drop_remainder": True}),
    ],
)
def test_mixture_resumes_identically_with_several_workers(datasets, is_weighted, options):
    mixture = dict(zip(datasets, [1, 2, 1], strict=True)) if is_weighted else datasets
    options = options | {"batch_size": 12, "epochs": 2, "features": ["input_data", "source"]}
    dataset = input_fn(mixture, **options)
    batches = read_batches(dataset)
    assert len(dataset) == len(batches)
    assert_workers_resume_identically(mixture, batches, 2, len(batches) // 2 - 2, **options)
    if is_weighted and "pack" in options:
        assert_fractions_match([row["source"] for row in unbatch_rows(batches)], [1, 2, 1])


@pytest.mark.parametrize("target", ["next", "completion"])
def test_list_mixture_packed_preserves_tokens(datasets, tmp_path, target):
    datasets = datasets if target == "next" else build_three_datasets(tmp_path, target_field="a")
    rows = unbatch_rows(read_batches(input_fn(datasets, batch_size=4, target=target, pack=True, num_steps=20)))
    token_counts = Counter(y for row in rows for y, weight in zip(row["target"], row["weights"], strict=True) if weight)
    assert token_counts == Counter(
        y for row in ROWS for y in [*datasets[0].encode(row["t" if target == "next" else "a"]), END]
    )


def test_weighted_mixture_resumes_at_large_step(datasets):
    def read_from_step(step):
        mixture = dict(zip(datasets, [0.3, 0.3, 0.1], strict=True))
        dataset = input_fn(mixture, batch_size=8, features=ORIGIN_FEATURES, epochs=None, start_step=step)
        return read_batches(dataset.take(20))

    assert read_from_step(10**9)[11:] == read_from_step(10**9 + 11)[:9]


def test_mixture_incompatible_datasets_raise(datasets, build):
    first, texts = datasets[0], [row["t"] for row in ROWS]
    unlabelled = build(texts, reuse=first.path, splits="train=1")
    for mixture, options, message in [
        ([], {}, "data_dir is empty"),
        ({}, {}, "data_dir is empty"),
        ({first: 1, datasets[1]: 0}, {}, "finite number above 0; got 0"),
        ({first: float("nan")}, {}, "finite number above 0"),
        ({first: "3"}, {}, "finite number above 0"),
        ([first, 3], {}, "Expected the path"),
        ([first, build(["other words"])], {}, "differ in their vocabulary, .* --reuse="),
        ([first, build(texts, tokenizer="char")], {}, "differ in their tokenizer"),
        ([first, build(texts, reuse=first.path)], {}, "no split 'train'"),
        ([first, unlabelled], {"target": "label"}, f"--label_field, and {unlabelled.name} was not"),
    ]:
        with pytest.raises(Error, match=message):
            tfpipe.input_fn(mixture, batch_size=4, **options)


def test_mixture_error_suggests_reusing_dataset_with_more_classes(tmp_path):
    fields = {"text_field": "t", "label_field": "l"}
    old = build_table(tmp_path / "old", [{"t": "a", "l": "x"}], **fields)
    reuse_options = {"reuse": old.path, "classes": ["x", "y"], "splits": "train=1"}
    new = build_table(tmp_path / "new", [{"t": "a", "l": "y"}], **fields, **reuse_options)
    with pytest.raises(Error, match=f"Build {old.name} with --reuse={new.name}"):
        input_fn([old, new], batch_size=1)


@pytest.mark.parametrize("weighted", [False, True])
def test_mixture_in_groups_keeps_order(datasets, monkeypatch, weighted):
    copies = [tfpipe.load(data.path) for data in datasets * 3][:7]

    def read_origins():
        mixture = dict(zip(copies, [5, 1, 0.01, 2, 9, 1, 3], strict=True)) if weighted else copies
        return get_origins(unbatch_rows(read_batches(input_fn(mixture, batch_size=8, features=ORIGIN_FEATURES))))

    grouped = read_origins()
    monkeypatch.setattr("tfpipe.pipeline.mixture._MAX_PARALLEL_INPUTS", 7)
    assert len(grouped) == 160
    assert grouped == read_origins()


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="Counts threads in /proc")
def test_mixture_thread_count_is_bounded(datasets):
    batches = input_fn([datasets[0]] * 100, batch_size=8, features=ORIGIN_FEATURES)
    next(iter(input_fn(datasets, batch_size=8)))  # Starts TensorFlow's own thread pools.
    thread_count = len(os.listdir("/proc/self/task"))
    iterator = iter(batches)
    next(iterator)
    assert len(os.listdir("/proc/self/task")) < thread_count + 50
