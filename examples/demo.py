"""A minimal example: trains a small keyword-conditioned language model on a built dataset."""

import keras
from absl import app, flags

import tfpipe

DATA_DIR = flags.DEFINE_string("data_dir", "out/demo", "A dataset with keywords, vectors and a validation split.")


def make_model(embedding: keras.layers.Embedding, keyword_count: int) -> keras.Model:
    ids = keras.Input([None], dtype="int32", name="input_data")
    keywords = keras.Input([keyword_count], name="key_words")
    states = keras.layers.GRU(48, return_sequences=True)(embedding(ids), initial_state=keras.layers.Dense(48)(keywords))
    return keras.Model({"input_data": ids, "key_words": keywords}, keras.layers.Dense(embedding.input_dim)(states))


def make_per_token_loss() -> keras.losses.Loss:
    # Keras's default reduction divides by padding too, so its loss would change with the sequence length.
    return keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="mean_with_sample_weight")


def main(_: list[str]) -> None:
    keras.utils.set_random_seed(0)
    data = tfpipe.load(DATA_DIR.value)
    # Padding comes last and the loss has its own mask, so the layers need no mask.
    model = make_model(data.embedding_layer(mask_zero=False), len(data.keywords))
    model.compile(keras.optimizers.Adam(0.01), make_per_token_loss(), weighted_metrics=[tfpipe.metrics.Perplexity()])
    validation = tfpipe.input_fn(data, "validation", batch_size=64)
    before = model.evaluate(validation, verbose=0, return_dict=True)["perplexity"]
    model.fit(tfpipe.input_fn(data, batch_size=16), epochs=15, shuffle=False, verbose=0)
    after = model.evaluate(validation, verbose=0, return_dict=True)["perplexity"]
    print(f"Validation perplexity: {before:.2f} before training, {after:.2f} after.")


if __name__ == "__main__":
    app.run(main)
