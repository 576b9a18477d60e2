"""Benchmarks of a table with an id, a weight and two extra features: its build, its reader and `predict`."""

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

import tfpipe
from benchmarks.build import OutputDirectories
from benchmarks.harness import Peer, compare_speed, read_lines
from benchmarks.reading import make_epoch_runner, make_target_check
from benchmarks.targets import INPUT_OPTIONS, SCALAR_FEATURE, add_special_tokens, make_baseline_runner

LABELED = {"text_field": "text", "label_field": "team"}
COLUMNS = {
    "id_field": "ticket",
    "weight_field": "priority",
    "numeric_fields": "amount",
    "categorical_fields": "channel",
}
SPLITS = {"splits": "train=0.9,test=0.1"}
FLOAT_FEATURE = tf.io.FixedLenFeature([], tf.float32)
MAX_ROWS, PREDICTED_ROWS = 100_000, 10_000


def make_table(lines):
    rng, count = np.random.default_rng(0), len(lines)
    return pa.table(
        {
            "ticket": [f"T-{i:08}" for i in range(count)],
            "user": rng.integers(count // 5, size=count),
            "text": lines,
            "channel": rng.choice(["email", "chat", "phone", "web"], count),
            "amount": rng.lognormal(3, 1, count).round(2),
            "priority": rng.integers(1, 4, count),
            "team": rng.choice([f"team {i}" for i in range(20)], count),
        }
    )


def make_table_batch(parsed):
    features = {"amount": parsed["amount"], "channel": tf.cast(parsed["channel"], tf.int32)}
    return {"input_data": add_special_tokens(parsed["tokens"])} | features, parsed["label"], parsed["weight"]


def benchmark_builds(language, table, scratch_dir, directories):
    pyarrow.csv.write_csv(table, scratch_dir / "table.csv")
    pyarrow.parquet.write_table(table, scratch_dir / "table.parquet", row_group_size=20_000)

    def build(name, options):
        return tfpipe.build(text=scratch_dir / name, output_dir=directories.make_path(), **LABELED, **SPLITS, **options)

    for work, name, options, floor in (
        ("an id, a weight and two features, CSV", "table.csv", COLUMNS, 0.7),
        ("an id, a weight and two features, Parquet", "table.parquet", COLUMNS, 0.7),
        ("`--stratify --group_field`, CSV", "table.csv", {"stratify": True, "group_field": "user"}, None),
    ):
        peer = Peer("only its text and label", lambda: build(name, {}), floor)
        compare_speed(
            f"Build with {work}, {language}",
            lambda: build(name, options),
            peer,
            repeats=3,
            reset=directories.delete_old,
        )


def benchmark_reading(table, scratch_dir):
    data = tfpipe.build(text=table, output_dir=scratch_dir / "table", **LABELED, **COLUMNS)
    spec = {"label": SCALAR_FEATURE, "channel": SCALAR_FEATURE, "amount": FLOAT_FEATURE, "weight": FLOAT_FEATURE}
    baseline = make_baseline_runner(data, make_table_batch, **spec)
    compare_speed(
        '`target="label"` with a weight and two features, 32 x 128',
        make_epoch_runner(tfpipe.input_fn(data, target="label", **INPUT_OPTIONS)),
        Peer("interleave, shuffle, batch, parse", baseline, 2, make_target_check()),
    )


def benchmark_prediction(table, scratch_dir):
    """The model is tiny, so this times the work around it."""
    data = tfpipe.build(text=table[:PREDICTED_ROWS], output_dir=scratch_dir / "predicted", **LABELED)
    ids = keras.Input([None], dtype="int32")
    model = keras.Model(
        ids, keras.layers.Dense(20)(keras.layers.GlobalAveragePooling1D()(data.embedding_layer(dim=16)(ids)))
    )
    batches = tfpipe.input_fn(data, batch_size=32, target=None, features=model)
    compare_speed(
        f"`data.predict` on {data.num_documents():,} rows, batch 32",
        lambda: data.predict(model, split="train", target="label"),
        Peer("`model.predict` on `input_fn`, not decoded", lambda: model.predict(batches, verbose=0)),
    )


def run(get_corpus, scratch_dir):
    tables = {language: make_table(read_lines(get_corpus(language))[:MAX_ROWS]) for language in ("english", "cjk")}
    directories = OutputDirectories(scratch_dir)
    for language, table in tables.items():
        benchmark_builds(language, table, scratch_dir, directories)
    benchmark_reading(tables["english"], scratch_dir)
    benchmark_prediction(tables["english"], scratch_dir)
