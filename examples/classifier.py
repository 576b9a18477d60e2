"""Classifies the rows of a table by their text and other columns, and writes the predictions to a CSV file.

tfpipe build --flagfile=configs/build_classifier.flags --text=examples/data/tickets.csv
python examples/classifier.py --flagfile=configs/classifier.flags
"""

import keras
import pyarrow.csv
import training
from absl import app, flags

import tfpipe

OUTPUT_FILE = flags.DEFINE_string("output_file", "predictions.csv", "Where to write the test split's predictions.")


def make_model(data: tfpipe.DataFolder) -> keras.Model:
    inputs = {"input_data": keras.Input([None], dtype="int32", name="input_data")}
    words = keras.layers.Dense(64, "relu")(data.embedding_layer(dim=64)(inputs["input_data"]))
    parts = [keras.layers.GlobalAveragePooling1D()(words)]  # The embedding's mask excludes padding.
    for name, stats in data.feature_stats.items():
        inputs[name] = keras.Input([1], name=name)
        parts.append(keras.layers.Normalization(**stats)(inputs[name]))
    for name, categories in data.categories.items():
        inputs[name] = keras.Input([], dtype="int32", name=name)
        parts.append(keras.layers.Embedding(len(categories), 8)(inputs[name]))
    hidden = keras.layers.Dropout(0.2)(keras.layers.Concatenate()(parts))
    return keras.Model(inputs, keras.layers.Dense(len(data.labels))(hidden))


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    model = training.compile_model(make_model(data), tfpipe.metrics.TokenAccuracy("accuracy"))
    training.fit_model(model, training.make_batches(data, "train", target="label", features=model))
    predictions = data.predict(model, split="test", target="label")
    pyarrow.csv.write_csv(predictions, OUTPUT_FILE.value)
    scores = tfpipe.metrics.score_predictions(predictions)
    print(f"Wrote {OUTPUT_FILE.value}. Accuracy {scores['accuracy']:.3f}, macro F1 {scores['macro_f1']:.3f}.")


if __name__ == "__main__":
    app.run(main)
