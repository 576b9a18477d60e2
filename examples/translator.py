"""Translates a source text into a target text, with a GRU encoder and a decoder that attends to it.

tfpipe build --flagfile=configs/build_translator.flags --text=source.txt --target=target.txt
python examples/translator.py --flagfile=configs/translator.flags --translate="barn cattle farm"
"""

import keras
import numpy as np
import training
from absl import app, flags

import tfpipe

UNITS = flags.DEFINE_integer("units", 128, "The size of the embedding and the GRUs.")
TRANSLATE = flags.DEFINE_multi_string("translate", [], "A source text; repeatable.")
MAX_TOKENS = 40


def make_model(data: tfpipe.DataFolder, units: int) -> keras.Model:
    inputs = {name: keras.Input([None], dtype="int32", name=name) for name in ("input_data", "decoder_input")}
    inputs["padding_mask"] = source_mask = keras.Input([None], dtype="bool", name="padding_mask")
    embed = data.embedding_layer(dim=units, mask_zero=False)
    source, target = embed(inputs["input_data"]), embed(inputs["decoder_input"])
    encoder_states, state = keras.layers.GRU(units, return_sequences=True, return_state=True)(source, mask=source_mask)
    states = keras.layers.GRU(units, return_sequences=True)(target, initial_state=state)
    attended = keras.layers.Attention()([states, source, encoder_states], mask=[None, source_mask])
    combined = keras.layers.Concatenate()([states, attended])
    hidden = keras.layers.LayerNormalization()(keras.layers.Dense(units)(combined))
    return keras.Model(inputs, keras.layers.Dense(len(data.vocab))(hidden))


def translate(model: keras.Model, data: tfpipe.DataFolder, text: str) -> str:
    """Translates `text` by greedy decoding."""
    features = data.features([text], target="text", features=model)  # The decoder input is only START.
    output_ids = np.array(features["decoder_input"])
    while output_ids.shape[1] <= MAX_TOKENS and output_ids[0, -1] != data.vocab.end_id:
        logits = model.predict_on_batch(features | {"decoder_input": output_ids})[0, -1]
        logits[data.vocab.unk_id] = -np.inf
        output_ids = np.append(output_ids, np.int32([[logits.argmax()]]), axis=1)
    return data.decode(output_ids[0])


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = make_model(data, UNITS.value)
    training.compile_model(model, tfpipe.metrics.Perplexity(), tfpipe.metrics.TokenAccuracy())
    options = {"target": "text", "features": model, "bucket": True}
    train = training.make_batches(data, "train", **options)
    training.fit_model(model, train, training.make_batches(data, "validation", **options))
    for text in TRANSLATE.value:
        print(f"{text}: {translate(model, data, text)}")


if __name__ == "__main__":
    app.run(main)
