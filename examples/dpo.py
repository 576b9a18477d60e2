"""Tunes distilgpt2 on preference pairs with DPO (Rafailov et al., 2023). It needs keras-hub.

tfpipe build --flagfile=configs/build_dpo.flags --text=pairs.json --messages_field=conversations
python examples/dpo.py --flagfile=configs/dpo.flags
"""

from typing import Any

import keras
import keras_hub
import numpy as np
import training
from absl import app, flags
from keras import ops

PRESET = flags.DEFINE_string("preset", "hf://distilbert/distilgpt2", "The model passed to --pretrained.")
LENGTH = flags.DEFINE_integer("length", 64, "The sequence length that each pair is truncated to.")
BETA = flags.DEFINE_float("beta", 0.1, "The scale of the rewards. Larger values keep the model near the reference.")


def compute_margins(labels: Any, log_ratios: Any, weights: Any) -> Any:
    """Returns each pair's reward for the chosen response, which is in an even row, minus that for the rejected."""
    token_rewards = ops.take_along_axis(log_ratios, ops.cast(labels, "int32")[..., None], -1)[..., 0]
    rewards = BETA.value * ops.sum(token_rewards * weights, 1)
    return rewards[::2] - rewards[1::2]


class DpoLoss(keras.Loss):
    def __call__(self, labels: Any, log_ratios: Any, sample_weight: Any = None) -> Any:
        # Overrides __call__, since Keras would otherwise apply the weights to the loss instead of to the tokens.
        return ops.mean(-ops.log_sigmoid(compute_margins(labels, log_ratios, sample_weight)))


def compute_accuracy(model: keras.Model, batches: Any) -> float:
    """Returns the fraction of the pairs whose chosen response has the higher reward. A tie counts as half."""
    margins = np.concatenate([compute_margins(y, model.predict_on_batch(x), weights) for x, y, weights in batches])
    return float(np.mean(np.sign(margins.round(4)) + 1) / 2)


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    backbones = (keras_hub.models.GPT2Backbone.from_preset(PRESET.value, dropout=0.0) for _ in range(2))
    policy, reference = map(keras_hub.models.GPT2CausalLM, backbones)
    reference.trainable = False
    inputs = {name: keras.Input([None], dtype="int32", name=name) for name in policy.input}
    model = keras.Model(inputs, ops.log_softmax(policy(inputs)) - ops.log_softmax(reference(inputs)))
    model.compile(keras.optimizers.Adam(training.LEARNING_RATE.value), DpoLoss(), jit_compile=False)
    options = {"target": "preference", "features": model, "num_steps": LENGTH.value, "truncate": True}
    held_out = training.make_batches(data, "validation", **options)
    before = compute_accuracy(model, held_out)
    training.fit_model(model, training.make_batches(data, "train", **options))
    print(f"Preference accuracy: {before:.3f} before, {compute_accuracy(model, held_out):.3f} after.")


if __name__ == "__main__":
    app.run(main)
