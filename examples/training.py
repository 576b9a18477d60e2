"""The flags and training helpers that the examples share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from absl import flags, logging

import tfpipe

logging.set_verbosity(logging.WARNING)

DATA_DIR = flags.DEFINE_string("data_dir", None, "The dataset directory from `tfpipe build`.", required=True)
MODEL_DIR = flags.DEFINE_string("model_dir", None, "The checkpoint directory, also used to resume.", required=True)
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "The number of rows in a batch.")
EPOCHS = flags.DEFINE_integer("epochs", 5, "The number of passes over the train split.")
STEPS_PER_EPOCH = flags.DEFINE_integer("steps_per_epoch", None, "Limits the number of steps in an epoch.")
LEARNING_RATE = flags.DEFINE_float("learning_rate", 0.003, "The learning rate of Adam.")
CHECKPOINT_STEPS = flags.DEFINE_integer("checkpoint_steps", 200, "The number of steps between checkpoints.")
SEED = flags.DEFINE_integer("seed", 0, "The random seed for the weights and the batch order.")


def seed_and_load_dataset() -> tfpipe.DataFolder:
    keras.utils.set_random_seed(SEED.value)
    return tfpipe.load(DATA_DIR.value)


def make_batches(data: tfpipe.DataFolder, split: str, **options: Any) -> tf.data.Dataset:
    return tfpipe.input_fn(data, split, batch_size=BATCH_SIZE.value, seed=SEED.value, **options)


def compile_model(model: keras.Model, *metrics: keras.Metric) -> keras.Model:
    # Averages over non-padding tokens. Keras's default would count padding too.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="mean_with_sample_weight")
    optimizer = keras.optimizers.Adam(LEARNING_RATE.value, global_clipnorm=5.0)
    model.compile(optimizer=optimizer, loss=loss, metrics=None, weighted_metrics=list(metrics), jit_compile=False)
    return model


def fit_model(
    model: keras.Model, train: tf.data.Dataset, held_out: Any = None, callbacks: Sequence[keras.callbacks.Callback] = ()
) -> None:
    """Trains `model`, resuming from the last checkpoint in --model_dir if there is one."""
    resume = tfpipe.Resume(train, MODEL_DIR.value, save_freq=CHECKPOINT_STEPS.value)
    limits = {"epochs": EPOCHS.value, "steps_per_epoch": STEPS_PER_EPOCH.value}
    model.fit(train, validation_data=held_out, callbacks=[*callbacks, resume], shuffle=False, verbose=2, **limits)


def evaluate_metric(model: keras.Model, dataset: tf.data.Dataset, metric: str = "perplexity") -> float:
    return model.evaluate(dataset, verbose=0, return_dict=True)[metric]


def sample_token(logits: Any, temperature: float, forbidden_ids: list[int]) -> int:
    """Samples an id from one row of logits, excluding `forbidden_ids`."""
    scores = np.array(logits, np.float64) / temperature
    scores[forbidden_ids] = -np.inf
    return int((scores + np.random.gumbel(size=len(scores))).argmax())
