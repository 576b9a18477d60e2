"""Trains once without interruption, and once with a SIGKILL at several steps: killed_runs.py DATA_DIR OUTPUT_DIR.

Each run is a process forked after the imports, which would otherwise take most of the time.
"""

import multiprocessing
import os
import random
import signal
import sys
from pathlib import Path

import keras
import numpy as np

import tfpipe
from tfpipe import Resume, input_fn
from tfpipe.metrics import Perplexity


def kill_self(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def train(directory, kill_step=None, kill_during=None):
    """Trains with Resume, and saves the last perplexity and all variables to `directory` + ".npz".

    The process kills itself at `kill_step`, or while it writes the next "weights" or "state" if `kill_during` is set.
    """
    keras.utils.set_random_seed(0)
    data = tfpipe.load(sys.argv[1])
    vocab_size = len(data.vocab)
    layers = [keras.layers.Embedding(vocab_size, 4), keras.layers.Dropout(0.3), keras.layers.Dense(vocab_size)]
    model = keras.Sequential([keras.Input([None], dtype="int32"), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05), loss, weighted_metrics=[Perplexity()])
    dataset = input_fn(data, batch_size=4, num_steps=16, features=model, drop_remainder=True)

    def write_partial_weights(path):
        Path(path).write_bytes(b"\x89HDF")
        kill_self()

    def kill_at_step(batch, logs):
        if int(kill_callback.model.optimizer.iterations.numpy()) == kill_step:
            if kill_during == "weights":
                model.save_weights = write_partial_weights
            elif kill_during == "state":
                os.replace = kill_self
            else:
                kill_self()

    kill_callback = keras.callbacks.LambdaCallback(on_train_batch_end=kill_at_step)
    history = model.fit(dataset, epochs=4, callbacks=[kill_callback, Resume(dataset, directory, 3)], verbose=0)
    values = [variable.numpy() for variable in model.variables + model.optimizer.variables]
    np.savez(f"{directory}.npz", history.history["perplexity"][-1], *values)


def run_in_fork(*arguments):
    process = multiprocessing.get_context("fork").Process(target=train, args=arguments)
    process.start()
    process.join()
    return process.exitcode


if __name__ == "__main__":
    rng = random.Random(0)
    kills = [(rng.randint(5, 9), None), (12, "weights"), (21, "state"), (rng.randint(35, 39), None)]
    assert run_in_fork(f"{sys.argv[2]}/uninterrupted") == 0
    for kill in kills:
        assert run_in_fork(f"{sys.argv[2]}/killed", *kill) == -signal.SIGKILL
    assert run_in_fork(f"{sys.argv[2]}/killed") == 0
