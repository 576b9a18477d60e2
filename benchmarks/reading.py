"""Benchmarks of one epoch from a new iterator, consumed inside a graph as Keras does."""

import numpy as np
import tensorflow as tf

import tfpipe
from benchmarks.harness import CORE_COUNT, Peer, compare_speed, measure_peak_megabytes, read_lines, record_row, session
from tfpipe.pipeline.sizes import Sizes

AUTOTUNE = tf.data.AUTOTUNE
FEATURE_SPEC = {"tokens": tf.io.RaggedFeature(tf.int64)}
START, END, SEQUENCE_LENGTH = 1, 2, 128


def make_epoch_runner(dataset):
    """Returns a function that reads all batches and returns the row count and the dataset."""

    @tf.function
    def count_rows():
        row_count = tf.constant(0, tf.int64)
        for batch in dataset:
            row_count += tf.cast(tf.shape(batch[1])[0], tf.int64)
        return row_count

    return lambda: (int(count_rows()), dataset)


def sum_targets(dataset):
    return int(dataset.reduce(np.int64(0), lambda total, batch: total + tf.reduce_sum(tf.cast(batch[1], tf.int64))))


def make_target_check(tolerance=0.0):
    """Returns a check that two datasets' sums of target ids agree within the relative `tolerance`."""
    return lambda ours, theirs: abs(sum_targets(ours[1]) / sum_targets(theirs[1]) - 1) <= tolerance


def get_shard_paths(data):
    return [f"{data.path}/{name}" for name in data.get_shard_names("train")]


def read_shuffled_records(paths):
    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    return files.interleave(
        tf.data.TFRecordDataset, len(paths), num_parallel_calls=AUTOTUNE, deterministic=False
    ).shuffle(10_000)


def parse_and_pad(records, sequence_length):
    tokens = tf.io.parse_example(records, FEATURE_SPEC)["tokens"]
    lengths = tf.cast(tokens.row_lengths(), tf.int32)[:, None]
    sequence_length = sequence_length or tf.reduce_max(lengths) + 1
    body, columns = (
        tf.cast(tokens, tf.int32).to_tensor(shape=tf.stack([tf.size(records), sequence_length])),
        tf.range(sequence_length),
    )
    inputs = tf.pad(body[:, :-1], [[0, 0], [1, 0]], constant_values=START)
    return {"input_data": inputs}, tf.where(columns == lengths, END, body), tf.cast(columns <= lengths, tf.float32)


def make_padded_baseline(paths, batch_size, sequence_length):
    return (
        read_shuffled_records(paths)
        .batch(batch_size)
        .map(lambda records: parse_and_pad(records, sequence_length), AUTOTUNE)
        .prefetch(AUTOTUNE)
    )


def make_bucketed_baseline(paths, batch_size):
    def parse_example(record):
        ids = tf.cast(tf.io.parse_single_example(record, FEATURE_SPEC)["tokens"], tf.int32)
        return {"input_data": tf.concat([[START], ids], 0)}, tf.concat([ids, [END]], 0), tf.ones([tf.size(ids) + 1])

    bounds = np.unique(np.geomspace(4, 4096, 32).astype(int)).tolist()
    documents = read_shuffled_records(paths).map(parse_example, AUTOTUNE)
    return documents.bucket_by_sequence_length(
        lambda x, y, mask: tf.size(y), bounds, [batch_size] * (len(bounds) + 1)
    ).prefetch(AUTOTUNE)


def parse_and_concatenate(records):
    tokens = tf.cast(tf.io.parse_example(records, FEATURE_SPEC)["tokens"], tf.int32)
    ones = tf.ones([tokens.nrows(), 1], tf.int32)
    return tf.concat([ones * START, tokens], 1).values, tf.concat([tokens, ones * END], 1).values


def make_packed_baseline(paths, batch_size):
    """Returns packed batches, without segment ids or positions."""
    tokens = read_shuffled_records(paths).batch(1024).map(parse_and_concatenate, AUTOTUNE)
    return tokens.rebatch(SEQUENCE_LENGTH, drop_remainder=True).batch(batch_size).prefetch(AUTOTUNE)


def make_stream_baseline(paths, batch_size):
    """Returns a function that loads the whole text into memory and reads one epoch of parallel streams."""

    def run_epoch():
        ids = tf.concat(
            [y for _, y in tf.data.TFRecordDataset(paths).batch(4096).map(parse_and_concatenate, AUTOTUNE)], 0
        )
        steps = (len(ids) - 1) // (batch_size * SEQUENCE_LENGTH)
        pair = (
            tf.reshape(ids[shift:][: steps * batch_size * SEQUENCE_LENGTH], [batch_size, steps, SEQUENCE_LENGTH])
            for shift in (0, 1)
        )
        dataset = tf.data.Dataset.from_tensor_slices(tuple(tf.transpose(part, [1, 0, 2]) for part in pair))
        return make_epoch_runner(dataset)()

    return run_epoch


def run(get_corpus, scratch_dir):
    for language, tokenizer in (("english", "whitespace"), ("cjk", "char")):
        data = tfpipe.build(text=get_corpus(language), tokenizer=tokenizer, output_dir=scratch_dir / language)
        paths = get_shard_paths(data)
        name = f"{language}, {data.num_documents() // 1000}k documents"

        def make_runner(**options):
            return make_epoch_runner(tfpipe.input_fn(data, **options))

        floors = (3, 2) if language == "english" else (2.5, 1.7)
        cases = [(32, SEQUENCE_LENGTH, floors[0]), (256, SEQUENCE_LENGTH, floors[1]), (32, None, 2)]
        for batch_size, sequence_length, floor in cases:
            peer = Peer(
                "interleave, shuffle, batch, parse",
                make_epoch_runner(make_padded_baseline(paths, batch_size, sequence_length)),
                floor,
                make_target_check(),
            )
            compare_speed(
                f"`input_fn`, batch {batch_size}, `num_steps={sequence_length}`, {name}",
                make_runner(batch_size=batch_size, num_steps=sequence_length, truncate=bool(sequence_length)),
                peer,
            )
        peer = Peer(
            "`bucket_by_sequence_length`",
            make_epoch_runner(make_bucketed_baseline(paths, 32)),
            2,
            make_target_check(),
            repeats=1,
        )
        compare_speed(f"`bucket=True`, batch 32, {name}", make_runner(batch_size=32, bucket=True), peer, repeats=3)
        peer = Peer(
            "parse, concat, rebatch", make_epoch_runner(make_packed_baseline(paths, 32)), 2, make_target_check(1e-3)
        )
        compare_speed(
            f"`pack=True`, 32 x 128, {name}",
            make_runner(batch_size=32, num_steps=SEQUENCE_LENGTH, pack=True),
            peer,
            repeats=3,
        )
        peer = Peer("parse all, slice in memory", make_stream_baseline(paths, 32), 1.5, make_target_check())
        for mode, sizes in (("in memory", Sizes()), ("from disk", Sizes(stream_held_ids=0))):
            compare_speed(
                f"`stream_fn`, {mode}, 32 x 128, {name}",
                lambda: make_epoch_runner(
                    tfpipe.stream_fn(data, batch_size=32, num_steps=SEQUENCE_LENGTH, sizes=sizes)
                )(),
                peer,
                repeats=3,
            )
        masks = [mask.numpy() for _, _, mask in tfpipe.input_fn(data, batch_size=32, bucket=True)]
        token_fraction = sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)
        record_row(
            f"Non-padding tokens with `bucket=True`, {language}",
            "",
            f"{token_fraction:.1%}, {len({mask.shape[1] for mask in masks})} lengths",
            "",
            "",
            "85%",
        )
    if not session.is_quick:
        measure_large_document_memory(get_corpus, scratch_dir)


def measure_large_document_memory(get_corpus, scratch_dir):
    text = " ".join(read_lines(get_corpus("english")))
    starts = np.random.default_rng(0).integers(0, max(1, len(text) - 10**6), 600)
    (scratch_dir / "huge.txt").write_text("".join(text[start : start + 10**6] + "\n" for start in starts), "utf-8")
    tfpipe.build(text=scratch_dir / "huge.txt", output_dir=scratch_dir / "huge", workers=CORE_COUNT)
    for options in ("", "num_steps=128, truncate=True", "bucket=True", "num_steps=1024, pack=True"):
        statement = f"for _ in tfpipe.input_fn({str(scratch_dir / 'huge')!r}, batch_size=32, {options}): pass"
        before, after = measure_peak_megabytes(
            "import tensorflow as tf, keras; list(tf.data.Dataset.range(1))", f"import tfpipe\n{statement}"
        )
        record_row(
            f"Memory above TensorFlow's, 600 documents of 1 MB, batch 32 {options and f'`{options}`'}",
            "",
            f"{after - before:.0f} MB",
            "",
            "",
            "under 1 GB",
        )
