"""Benchmarks of preference and contrastive batches against tuned tf.data pipelines on the same shards."""

import json

import tensorflow as tf

import tfpipe
from benchmarks.harness import Peer, compare_speed, read_lines
from benchmarks.reading import make_epoch_runner, make_target_check
from benchmarks.targets import (
    IDS_FEATURE,
    INPUT_OPTIONS,
    add_special_tokens,
    make_baseline_runner,
    make_completion_batch,
)

MAX_ROWS = 100_000
PEER_NAME = "interleave, shuffle, batch, parse"


def run(get_corpus, scratch_dir):
    # At most 40 words, so that no prompt is truncated, which the peer does not implement.
    texts = list(
        dict.fromkeys(" ".join(line.split()[:40]) for line in read_lines(get_corpus("english")) if line.strip())
    )[:MAX_ROWS]
    path = scratch_dir / "triples.jsonl"
    with path.open("w", encoding="utf-8") as stream:
        for triple in zip(texts, texts[1:], texts[2:], strict=False):
            print(json.dumps(dict(zip(("first", "second", "third"), triple, strict=True))), file=stream)

    options = {"text": path, "text_field": "first", "on_invalid": "skip"}
    data = tfpipe.build(**options, chosen_field="second", rejected_field="third", output_dir=scratch_dir / "preference")
    baseline = make_baseline_runner(data, make_preference_batch, target_tokens=IDS_FEATURE, rejected_tokens=IDS_FEATURE)
    compare_speed(
        '`target="preference"`, 32 pairs x 128',
        make_epoch_runner(tfpipe.input_fn(data, target="preference", **INPUT_OPTIONS)),
        Peer(PEER_NAME, baseline, 2, make_target_check()),
    )

    data = tfpipe.build(**options, pair_field="second", negatives_field="third", output_dir=scratch_dir / "contrastive")
    baseline = make_baseline_runner(data, make_contrastive_batch, pair_tokens=IDS_FEATURE, negative_tokens=IDS_FEATURE)
    compare_speed(
        '`target="contrastive"` with one negative, 32 x 128',
        make_epoch_runner(tfpipe.input_fn(data, target="contrastive", **INPUT_OPTIONS)),
        Peer(PEER_NAME, baseline, 2, lambda ours, theirs: sum_input_ids(ours[1]) == sum_input_ids(theirs[1])),
    )


def make_preference_batch(parsed):
    chosen, rejected = (
        make_completion_batch({"tokens": parsed["tokens"], "target_tokens": parsed[name]})
        for name in ("target_tokens", "rejected_tokens")
    )
    return tf.nest.map_structure(lambda a, b: tf.reshape(tf.stack([a, b], 1), [-1, a.shape[1]]), chosen, rejected)


def make_contrastive_batch(parsed):
    """Returns a batch whose target also counts duplicates as positives."""
    names = {"input_data": "tokens", "pair_input": "pair_tokens", "negative_input": "negative_tokens"}
    features = {feature: add_special_tokens(parsed[name]) for feature, name in names.items()}
    queries, positives, negatives = (tf.bitcast(tf.fingerprint(ids), tf.int64) for ids in features.values())
    matches = tf.cast(positives[:, None] == tf.concat([positives, negatives], 0), tf.float32)
    is_positive = tf.sign(tf.cast(queries[:, None] == queries, tf.float32) @ matches)
    return features, is_positive / tf.reduce_sum(is_positive, 1, keepdims=True), tf.ones_like(queries, tf.float32)


def sum_input_ids(dataset):
    """Returns the sum of each feature over an epoch."""
    zeros = dict.fromkeys(dataset.element_spec[0], tf.constant(0, tf.int64))
    totals = dataset.reduce(
        zeros,
        lambda sums, batch: {name: sums[name] + tf.reduce_sum(tf.cast(batch[0][name], tf.int64)) for name in sums},
    )
    return {name: int(total) for name, total in totals.items()}
