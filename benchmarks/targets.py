"""Benchmarks of each target, masking and mixtures against tuned tf.data pipelines on the same shards."""

import json

import numpy as np
import tensorflow as tf
import tensorflow_text

import tfpipe
from benchmarks.harness import Peer, compare_speed, measure_peak_megabytes, read_lines, record_row, session
from benchmarks.reading import (
    AUTOTUNE,
    END,
    SEQUENCE_LENGTH,
    START,
    get_shard_paths,
    make_epoch_runner,
    make_padded_baseline,
    make_target_check,
    read_shuffled_records,
)

BATCH_SIZE = 32
IDS_FEATURE, SCALAR_FEATURE = tf.io.RaggedFeature(tf.int64), tf.io.FixedLenFeature([], tf.int64)
POSITIONS = np.arange(SEQUENCE_LENGTH, dtype=np.int32)
INPUT_OPTIONS = {"batch_size": BATCH_SIZE, "num_steps": SEQUENCE_LENGTH, "truncate": True}


def to_dense(ids, sequence_length=SEQUENCE_LENGTH):
    """Returns `ids` padded or truncated to `sequence_length`, and the original lengths as a column."""
    return tf.cast(ids, tf.int32).to_tensor(shape=[None, sequence_length]), tf.cast(ids.row_lengths(), tf.int32)[
        :, None
    ]


def prepend_start(body):
    return tf.pad(body, [[0, 0], [1, 0]], constant_values=START)


def add_special_tokens(ids):
    body, lengths = to_dense(ids, SEQUENCE_LENGTH - 1)
    return tf.where(tf.minimum(lengths + 1, SEQUENCE_LENGTH - 1) == POSITIONS, END, prepend_start(body))


def make_shifted_pair(ids):
    """Returns the inputs, targets and weights for next-token prediction."""
    body, lengths = to_dense(ids)
    lengths = tf.minimum(lengths, SEQUENCE_LENGTH - 1)
    return (
        prepend_start(body[:, :-1]),
        tf.where(lengths == POSITIONS, END, body),
        tf.cast(lengths >= POSITIONS, tf.float32),
    )


def make_label_batch(parsed):
    return (
        {"input_data": add_special_tokens(parsed["tokens"])},
        parsed["label"],
        tf.ones_like(parsed["label"], tf.float32),
    )


def make_pair_value_batch(parsed):
    first, second = parsed["tokens"], parsed["pair_tokens"]
    ids = add_special_tokens(tf.concat([first, tf.fill([first.nrows(), 1], np.int64(END)), second], 1))
    types = tf.cast((tf.cast(first.row_lengths(), tf.int32)[:, None] + 2 <= POSITIONS) & (ids != 0), tf.int32)
    return {"input_data": ids, "type_ids": types}, parsed["value"], tf.ones_like(parsed["value"])


def make_text_batch(parsed):
    inputs, targets, weights = make_shifted_pair(parsed["target_tokens"])
    return {"input_data": add_special_tokens(parsed["tokens"]), "decoder_input": inputs}, targets, weights


def make_completion_batch(parsed):
    inputs, targets, weights = make_shifted_pair(tf.concat([parsed["tokens"], parsed["target_tokens"]], 1))
    prompts = tf.cast(parsed["tokens"].row_lengths(), tf.int32)[:, None]
    return {"input_data": inputs}, targets, weights * tf.cast(prompts <= POSITIONS, tf.float32)


def make_tags_batch(parsed):
    """Returns a tagging batch. Tokens are whole words, so there is no subword alignment."""
    body, lengths = to_dense(parsed["tags"], SEQUENCE_LENGTH - 2)
    weights = tf.cast((POSITIONS > 0) & (tf.minimum(lengths, SEQUENCE_LENGTH - 2) >= POSITIONS), tf.float32)
    return {"input_data": add_special_tokens(parsed["tokens"])}, tf.pad(body, [[0, 0], [1, 1]]), weights


def make_baseline_runner(data, make_batch, **spec):
    batches = read_shuffled_records(get_shard_paths(data)).batch(BATCH_SIZE)
    return make_epoch_runner(
        batches.map(
            lambda records: make_batch(tf.io.parse_example(records, {"tokens": IDS_FEATURE} | spec)), AUTOTUNE
        ).prefetch(AUTOTUNE)
    )


def benchmark_targets(lines, scratch_dir):
    """Times `input_fn` for each target.

    The two texts are the halves of a line that fits the sequence length, so the peers need no longest-first truncation.
    """
    with (scratch_dir / "rows.jsonl").open("w") as stream:
        for index, line in enumerate(lines):
            words = line.split()[: SEQUENCE_LENGTH - 3]
            half = len(words) // 2
            if half:
                texts = {"line": " ".join(words), "a": " ".join(words[:half]), "b": " ".join(words[half:])}
                print(
                    json.dumps(texts | {"y": index % 7, "words": words, "tags": [f"T{len(w) % 5}" for w in words]}),
                    file=stream,
                )
    value = tf.io.FixedLenFeature([], tf.float32)
    cases = [
        ("label", {"text_field": "line", "label_field": "y"}, make_label_batch, {"label": SCALAR_FEATURE}),
        (
            "value",
            {"text_field": "a", "pair_field": "b", "value_field": "y"},
            make_pair_value_batch,
            {"pair_tokens": IDS_FEATURE, "value": value},
        ),
        ("text", {"text_field": "a", "target_field": "b"}, make_text_batch, {"target_tokens": IDS_FEATURE}),
        ("completion", {"text_field": "a", "target_field": "b"}, make_completion_batch, {"target_tokens": IDS_FEATURE}),
        ("tags", {"text_field": "words", "tags_field": "tags"}, make_tags_batch, {"tags": IDS_FEATURE}),
    ]
    for target, fields, make_batch, spec in cases:
        data = tfpipe.build(text=scratch_dir / "rows.jsonl", output_dir=scratch_dir / target, **fields)
        compare_speed(
            f'`target="{target}"`{" on pairs" if "pair_field" in fields else ""}, 32 x 128',
            make_epoch_runner(tfpipe.input_fn(data, target=target, **INPUT_OPTIONS)),
            Peer(
                "interleave, shuffle, batch, parse",
                make_baseline_runner(data, make_batch, **spec),
                2,
                make_target_check(),
            ),
        )


def benchmark_masking(path, scratch_dir):
    data = tfpipe.build(text=path, output_dir=scratch_dir / "masked", mask_token="[MASK]")
    vocab_size, mask_id, special_token_ids = len(data.vocab), data.vocab.mask_id, [0, 1, 2, 3]
    selector = tensorflow_text.RandomItemSelector(19, 0.15, special_token_ids)
    chooser = tensorflow_text.MaskValuesChooser(vocab_size, mask_id, 0.8, 0.1)

    def mask_with_tf_text(parsed):
        ones = tf.ones([parsed["tokens"].nrows(), 1], tf.int64)
        ids = tf.concat([ones * START, parsed["tokens"][:, : SEQUENCE_LENGTH - 2], ones * END], 1)
        ids, positions, masked_ids = tensorflow_text.mask_language_model(ids, selector, chooser)
        masked_ids, weights = tensorflow_text.pad_model_inputs(masked_ids, 19)
        return (
            {"ids": ids.to_tensor(shape=[None, SEQUENCE_LENGTH]), "positions": positions.to_tensor(shape=[None, 19])},
            masked_ids,
            weights,
        )

    def sum_weights(result):
        return float(result[1].reduce(0.0, lambda total, batch: total + tf.reduce_sum(tf.cast(batch[2], tf.float32))))

    def have_similar_mask_count(ours, theirs):
        """Allows more masks in the peer, which rounds the count up where tfpipe rounds to nearest."""
        return ours[0] == theirs[0] and 1 <= sum_weights(theirs) / sum_weights(ours) < 1.3

    peers = [
        Peer(
            "TF Text's `mask_language_model`",
            make_baseline_runner(data, mask_with_tf_text),
            3,
            have_similar_mask_count,
            1,
        )
    ]
    try:  # It needs the environment of the tests marked `beside`.
        from keras_hub.layers import MaskedLMMaskGenerator
    except ImportError:
        record_row("Masking", "keras-hub is not installed here")
    else:
        generator = MaskedLMMaskGenerator(vocab_size, 0.15, mask_id, 19, special_token_ids)

        def mask_with_keras_hub(parsed):
            masked = generator(add_special_tokens(parsed["tokens"]))
            return (
                {"ids": masked["token_ids"], "positions": masked["mask_positions"]},
                masked["mask_ids"],
                masked["mask_weights"],
            )

        peers.append(
            Peer(
                "keras-hub's `MaskedLMMaskGenerator`",
                make_baseline_runner(data, mask_with_keras_hub),
                3,
                have_similar_mask_count,
                1,
            )
        )
    ours = make_epoch_runner(
        tfpipe.input_fn(data, target="masked", features=["input_data", "mask_positions"], **INPUT_OPTIONS)
    )
    compare_speed('`target="masked"`, 32 x 128', ours, *peers, repeats=3)
    return data


def benchmark_mixtures(full_dataset, lines, scratch_dir):
    for count in (2,) if session.is_quick else (2, 50):
        datasets = []
        for index in range(count):
            path = scratch_dir / f"{count}-{index}.txt"
            path.write_text("".join(f"{line}\n" for line in lines[index::count]), "utf-8")
            datasets.append(
                tfpipe.build(text=path, reuse=full_dataset.path, splits="train=1", output_dir=path.with_suffix(""))
            )
        theirs = tf.data.Dataset.sample_from_datasets(
            [make_padded_baseline(get_shard_paths(data), BATCH_SIZE, SEQUENCE_LENGTH) for data in datasets]
        )
        compare_speed(
            f"A mixture of {count} datasets by weight, 32 x 128",
            make_epoch_runner(tfpipe.input_fn(dict.fromkeys(datasets, 1), **INPUT_OPTIONS)),
            Peer("`sample_from_datasets`", make_epoch_runner(theirs.prefetch(AUTOTUNE)), 2, make_target_check(1e-3)),
            repeats=3,
        )
    if session.is_quick:
        return
    statement = f"for _ in tfpipe.input_fn({[data.path for data in datasets]}, batch_size=32): pass"
    before, after = measure_peak_megabytes(
        "import tensorflow as tf; list(tf.data.Dataset.range(1))", f"import tfpipe\n{statement}"
    )
    record_row("Memory above TensorFlow's, 50 datasets", "", f"{after - before:.0f} MB", "", "", "under 1 GB")


def benchmark_single_worker(data):
    options = INPUT_OPTIONS | {"batch_size": 8 * BATCH_SIZE}
    worker = tfpipe.input_fn(data, input_context=tf.distribute.InputContext(8, 3, 8), **options)
    peer = Peer(
        "One worker, whole batches",
        make_epoch_runner(tfpipe.input_fn(data, **options)),
        1,
        lambda a, b: len(a[1]) == len(b[1]),
    )
    compare_speed("One worker of eight, global batch 256", make_epoch_runner(worker), peer)


def run(get_corpus, scratch_dir):
    lines = read_lines(get_corpus("english"))
    benchmark_targets(lines, scratch_dir)
    # The masking peers are slow, so that benchmark uses a third of the corpus.
    (scratch_dir / "third.txt").write_text("".join(f"{line}\n" for line in lines[::3]), "utf-8")
    data = benchmark_masking(scratch_dir / "third.txt", scratch_dir)
    benchmark_mixtures(data, lines, scratch_dir)
    benchmark_single_worker(data)
