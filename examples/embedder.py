"""Tunes all-MiniLM-L6-v2 for retrieval with in-batch negatives. It needs keras-hub.

tfpipe build --flagfile=configs/build_embedder.flags --text=pairs.jsonl --text_field=question --pair_field=context
python examples/embedder.py --flagfile=configs/embedder.flags
"""

from typing import Any

import keras
import keras_hub
import numpy as np
import training
from absl import app, flags
from keras import ops

import tfpipe

PRESET = flags.DEFINE_string("preset", "hf://sentence-transformers/all-MiniLM-L6-v2", "The model of --pretrained.")
QUERY_LENGTH = flags.DEFINE_integer("query_length", 24, "The sequence length of a query.")
PASSAGE_LENGTH = flags.DEFINE_integer("passage_length", 64, "The sequence length of a passage.")
SCALE = flags.DEFINE_float("scale", 20.0, "The factor from cosine similarities to logits.")


def make_model(embedder: keras.Model) -> keras.Model:
    """Returns a model that scores each query of a batch against each passage."""
    inputs, embeddings = {}, []
    for ids_name, mask_name in (("input_data", "padding_mask"), ("pair_input", "pair_padding_mask")):
        inputs |= {name: keras.Input([None], dtype="int32", name=name) for name in (ids_name, mask_name)}
        ids, mask = inputs[ids_name], inputs[mask_name]
        embeddings.append(embedder({"token_ids": ids, "padding_mask": mask, "segment_ids": ops.zeros_like(ids)}))
    return keras.Model(inputs, SCALE.value * ops.einsum("qd,pd->qp", *embeddings))


def compute_recall(model: keras.Model, batches: list[Any]) -> float:
    """Returns the fraction of the queries whose highest-scoring passage in their batch is one of their positives."""
    hits = [y.numpy()[np.arange(len(y)), model.predict_on_batch(x).argmax(1)] > 0 for x, y, _ in batches]
    return float(np.concatenate(hits).mean())


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = make_model(keras_hub.models.TextEmbedder.from_preset(PRESET.value, preprocessor=None))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(training.LEARNING_RATE.value), loss, jit_compile=False)
    options = {
        "target": tfpipe.targets.Contrastive(num_negatives=0),
        "features": model,
        "num_steps": (QUERY_LENGTH.value, PASSAGE_LENGTH.value),
        "truncate": True,
    }
    # Shuffled once, so that a file in the order of its passages still gives each query many candidates.
    held_out = list(tfpipe.input_fn(data, "validation", batch_size=512, shuffle=True, **options))
    before = compute_recall(model, held_out)
    training.fit_model(model, training.make_batches(data, "train", drop_remainder=True, **options))
    print(f"Recall@1: {before:.3f} before, {compute_recall(model, held_out):.3f} after.")


if __name__ == "__main__":
    app.run(main)
