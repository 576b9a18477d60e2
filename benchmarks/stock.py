"""Baseline builds from off-the-shelf libraries: Polars or tokie, protobuf, and one process per core."""

import multiprocessing
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from benchmarks.harness import CORE_COUNT


@cache
def _get_process_pool():
    return multiprocessing.get_context("spawn").Pool(CORE_COUNT)


def _write_shard(path: str, rows: np.ndarray, ids: np.ndarray, lengths: np.ndarray) -> None:
    import tensorflow as tf

    # Reusing one message is several times faster than creating one per document.
    example = tf.train.Example()
    tokens, row = (example.features.feature[name].int64_list.value for name in ("tokens", "row"))
    row.append(0)
    values, start = ids.tolist(), 0
    with tf.io.TFRecordWriter(path) as writer:
        for row[0], end in zip(rows.tolist(), np.cumsum(lengths).tolist(), strict=True):
            tokens[:], start = values[start:end], end
            writer.write(example.SerializeToString())


def _write_shard_with_new_examples(path: str, rows: np.ndarray, ids: np.ndarray, lengths: np.ndarray) -> None:
    """Writes a shard with a new Example per document, as in TensorFlow's guide."""
    import tensorflow as tf

    def make_feature(values):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    values, start = ids.tolist(), 0
    with tf.io.TFRecordWriter(path) as writer:
        for row, end in zip(rows.tolist(), np.cumsum(lengths).tolist(), strict=True):
            features, start = {"tokens": make_feature(values[start:end]), "row": make_feature([row])}, end
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())


def _shuffle_and_write(documents: pl.DataFrame, output_directory: Path, reuse_example: bool) -> Path:
    output_directory.mkdir(parents=True, exist_ok=True)
    shuffled = documents.with_row_index("row").sample(fraction=1, shuffle=True, seed=0)
    shards = [
        (
            str(output_directory / f"train-{i}.tfrecord"),
            part["row"].to_numpy(),
            part["ids"].explode().drop_nulls().to_numpy(),
            part["ids"].list.len().to_numpy(),
        )
        for i, part in enumerate(shuffled.iter_slices(min(len(shuffled) // CORE_COUNT + 1, 500_000)))
    ]
    _get_process_pool().starmap(_write_shard if reuse_example else _write_shard_with_new_examples, shards)
    return output_directory


def _make_document_frame(ids: np.ndarray, lengths: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({"ids": pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths, dtype=np.int64)), ids)})


def build_words(
    corpus_path: Path, output_directory: Path, max_vocab_size: int | None = None, reuse_example: bool = True
) -> Path:
    """Builds word-level shards with Polars. Splitting only at spaces is faster and suffices for these corpora."""
    text = pl.read_csv(corpus_path, has_header=False, separator="\0", quote_char=None, infer_schema=False)
    words = text.select(word=pl.first().str.normalize("NFC").str.split(" "))
    flat = words.lazy().explode("word")
    counts = flat.group_by("word").len().sort(["len", "word"], descending=[True, False]).collect(engine="streaming")
    vocab = counts.head(max_vocab_size - 4 if max_vocab_size else len(counts)).select("word").with_row_index("id", 4)
    ids = flat.join(vocab.lazy(), on="word", how="left", maintain_order="left").select(pl.col("id").fill_null(3))
    _shuffle_and_write(
        _make_document_frame(ids.collect(engine="streaming")["id"].to_numpy(), words["word"].list.len().to_numpy()),
        output_directory,
        reuse_example,
    )
    vocab.write_csv(output_directory / "vocab.csv")
    return output_directory


def open_tokie(tokenizer_json: str):
    import tokie  # The environment that has transformers does not have it.

    tokenizer = tokie.Tokenizer.open(tokenizer_json)
    tokenizer.threads(CORE_COUNT)
    return tokenizer


def build_pieces(corpus_path: Path, output_directory: Path, tokenizer_json: str, reuse_example: bool = True) -> Path:
    """Builds subword shards with tokie."""
    lines = corpus_path.read_text("utf-8").rstrip("\n").split("\n")
    ids, ends = open_tokie(tokenizer_json).batch(lines)
    return _shuffle_and_write(
        _make_document_frame(ids, np.diff(ends.astype(np.int64), prepend=0)), output_directory, reuse_example
    )


def compute_agreement(first: str | Path, second: str | Path) -> float:
    """Returns the fraction of documents with identical tokens in two shard directories, using TensorFlow's reader."""
    import tensorflow as tf

    def compute_checksums(directory):
        spec = {
            "row": tf.io.FixedLenFeature([], tf.int64),
            "tokens": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
        }
        rows, sums = [], []
        for batch in tf.data.TFRecordDataset(list(map(str, Path(directory).glob("*.tfrecord")))).batch(8192):
            parsed = tf.io.parse_example(batch, spec)
            rows.append(parsed["row"].numpy())
            ids, splits = parsed["tokens"].values.numpy(), parsed["tokens"].row_splits.numpy()
            positions = np.arange(len(ids)) - np.repeat(splits[:-1], np.diff(splits))
            sums.append(np.diff(np.append(0, np.cumsum((ids + 1) * (positions * 7919 + 1)))[splits]))
        return np.concatenate(sums)[np.argsort(np.concatenate(rows))]

    return float(np.mean(compute_checksums(first) == compute_checksums(second)))
