"""Finds named entities with a bidirectional GRU over subwords, and reports entity F1.

tfpipe build --flagfile=configs/build_tagger.flags --text=train.conll --validation_text=dev.conll
python examples/tagger.py --flagfile=configs/tagger.flags
"""

import keras
import training
from absl import app

import tfpipe


def make_model(data: tfpipe.DataFolder) -> keras.Model:
    inputs = {"input_data": keras.Input([None], dtype="int32"), "padding_mask": keras.Input([None], dtype="bool")}
    pieces = keras.layers.Dropout(0.3)(data.embedding_layer(dim=64, mask_zero=False)(inputs["input_data"]))
    states = keras.layers.Bidirectional(keras.layers.GRU(96, return_sequences=True))(
        pieces, mask=inputs["padding_mask"]
    )
    return keras.Model(inputs, keras.layers.Dense(len(data.tags))(keras.layers.Dropout(0.3)(states)))


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = training.compile_model(make_model(data), tfpipe.metrics.EntityF1(data.tags))
    train = training.make_batches(data, "train", target="tags", features=model)
    held_out = training.make_batches(data, "validation", target="tags", features=model)
    training.fit_model(model, train, held_out)
    scores = tfpipe.metrics.score_predictions(data.predict(model, split="validation", target="tags"))
    print(f"Entity F1 {scores['f1']:.3f}: precision {scores['precision']:.3f}, recall {scores['recall']:.3f}.")


if __name__ == "__main__":
    app.run(main)
