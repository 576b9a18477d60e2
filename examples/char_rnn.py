"""A stateful character model that continues a prompt.

tfpipe build --flagfile=configs/build_char_rnn.flags --text=novel.txt
python examples/char_rnn.py --flagfile=configs/char_rnn.flags --prompt="It was"
"""

import keras
import tensorflow as tf
import training
from absl import app, flags

import tfpipe

UNITS = flags.DEFINE_integer("units", 256, "The size of the GRU.")
NUM_STEPS = flags.DEFINE_integer("num_steps", 64, "The sequence length, in characters.")
PROMPT = flags.DEFINE_string("prompt", "", "The text to continue.")
LENGTH = flags.DEFINE_integer("length", 300, "The number of characters to sample.")
TEMPERATURE = flags.DEFINE_float("temperature", 0.7, "The sampling temperature. Lower is less random.")


def make_model(data: tfpipe.DataFolder, batch_size: int) -> keras.Model:
    """Returns a stateful GRU model. Each row's state carries over to the next batch, so `batch_size` is fixed."""
    return keras.Sequential([
        keras.Input([None], batch_size, "int32"),
        data.embedding_layer(dim=64, mask_zero=False),
        keras.layers.GRU(UNITS.value, return_sequences=True, stateful=True, name="gru"),
        keras.layers.Dense(len(data.vocab)),
    ])  # fmt: skip


def copy_for_inference(model: keras.Model, data: tfpipe.DataFolder) -> keras.Model:
    """Returns a copy of `model` with a batch size of 1."""
    inference_model = make_model(data, batch_size=1)
    inference_model.set_weights(model.get_weights())
    return inference_model


def sample_text(model: keras.Model, data: tfpipe.DataFolder, prompt: str) -> str:
    vocab = data.vocab
    input_ids, generated_ids = [vocab.end_id, *data.encode(prompt, end="\n")], []
    for _ in range(LENGTH.value):
        logits = model.predict_on_batch(tf.constant([input_ids]))[0, -1]
        input_ids = [training.sample_token(logits, TEMPERATURE.value, [vocab.pad_id, vocab.start_id, vocab.unk_id])]
        generated_ids += input_ids
    return prompt + data.decode(generated_ids, end="\n")


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = training.compile_model(make_model(data, training.BATCH_SIZE.value))
    held_out = tfpipe.stream_fn(data, "validation", batch_size=1, num_steps=NUM_STEPS.value)

    def reset_and_evaluate(*_: object) -> None:
        model.get_layer("gru").reset_state()  # Every stream restarts in the next epoch.
        inference_model = training.compile_model(
            copy_for_inference(model, data), tfpipe.metrics.Perplexity(padded=False)
        )
        print(f"held-out perplexity per character {training.evaluate_metric(inference_model, held_out):.2f}")

    train = tfpipe.stream_fn(data, batch_size=training.BATCH_SIZE.value, num_steps=NUM_STEPS.value)
    training.fit_model(model, train, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=reset_and_evaluate)])
    print(sample_text(copy_for_inference(model, data), data, PROMPT.value))


if __name__ == "__main__":
    app.run(main)
