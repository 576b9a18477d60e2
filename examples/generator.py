"""Generates sentences from keywords with the SC-LSTM of Wen et al. (2015).

tfpipe build --flagfile=configs/build_generator.flags --text=docs.txt --keywords=keywords.txt
python examples/generator.py --flagfile=configs/generator.flags --generate="actor attend premiere"

To continue on new texts, build them with --reuse and --extend_vocab, and name the earlier dataset and checkpoint in
--base_data_dir and --base_model_dir.
"""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import training
from absl import app, flags
from keras import ops

import tfpipe

UNITS = flags.DEFINE_integer("units", 256, "The size of the LSTM.")
GENERATE = flags.DEFINE_multi_string("generate", [], "Keywords to generate a sentence for; repeatable.")
BEAMS = flags.DEFINE_integer("beams", 5, "The width of the beam search. 0 samples instead.")
EVALUATED = flags.DEFINE_integer("evaluated", 200, "The number of held-out keyword sets to evaluate.")
BASE_DATA_DIR = flags.DEFINE_string("base_data_dir", None, "The dataset whose vocabularies --data_dir extends.")
BASE_MODEL_DIR = flags.DEFINE_string("base_model_dir", None, "The --model_dir of a run on it, to continue from.")
flags.register_multi_flags_validator(
    [BASE_DATA_DIR, BASE_MODEL_DIR], lambda values: all(values.values()) or not any(values.values()), "Pass both."
)
MAX_WORDS = 40


class SCLSTMCell(keras.layers.Layer):
    """An LSTM with a third state, the control vector: the keywords that have not been generated yet.

    It starts as the multi-hot keywords. At each step a reading gate shrinks it, and it feeds the cell state.
    """

    def __init__(self, units: int, keyword_count: int) -> None:
        super().__init__()
        self.state_size, self.output_size = [units, units, keyword_count], units
        self.gates = keras.layers.Dense(4 * units)
        self.reading_gate = keras.layers.Dense(
            keyword_count, "sigmoid", bias_initializer=keras.initializers.Constant(3)
        )
        self.control_projection = keras.layers.Dense(units, "tanh", False, keras.initializers.RandomNormal(stddev=0.1))

    def build(self, shape: tuple[int, ...]) -> None:
        for layer in (self.gates, self.reading_gate):
            layer.build((None, shape[-1] + self.output_size))
        self.control_projection.build((None, self.state_size[2]))

    def call(self, word: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        hidden, cell, control = states
        gate_input = ops.concatenate([word, hidden], axis=-1)
        input_gate, forget_gate, output_gate, candidate = ops.split(self.gates(gate_input), 4, axis=-1)
        control = self.reading_gate(gate_input) * control
        cell = (
            ops.sigmoid(forget_gate) * cell
            + ops.sigmoid(input_gate) * ops.tanh(candidate)
            + self.control_projection(control)
        )
        hidden = ops.sigmoid(output_gate) * ops.tanh(cell)
        return hidden, [hidden, cell, control]


class SentenceGenerator:
    def __init__(self, data: tfpipe.DataFolder, units: int) -> None:
        self.vocab, self.units = data.vocab, units
        self.embed, self.cell = data.embedding_layer(mask_zero=False), SCLSTMCell(units, len(data.keywords))
        self.to_logits = keras.layers.Dense(len(data.vocab))
        ids = keras.Input([None], dtype="int32", name="input_data")
        keywords = keras.Input([len(data.keywords)], name="key_words")
        zeros = ops.repeat(keywords[:, :1] * 0, units, axis=1)
        words = keras.layers.Dropout(0.2)(self.embed(ids))
        hidden = keras.layers.RNN(self.cell, return_sequences=True)(words, initial_state=[zeros, zeros, keywords])
        logits = self.to_logits(keras.layers.Dropout(0.4)(hidden))
        self.model = keras.Model({"input_data": ids, "key_words": keywords}, logits)

    @tf.function(reduce_retracing=True)
    def decode_step(self, ids: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        hidden, states = self.cell(self.embed(ids), states)
        return ops.log_softmax(self.to_logits(hidden)), states

    def generate(self, keywords: np.ndarray, beam_width: int) -> list[int]:
        """Returns the ids of a sentence for multi-hot `keywords`, by beam search or, at width 0, by sampling."""
        vocab = self.vocab
        forbidden_ids = [vocab.pad_id, vocab.start_id, vocab.unk_id]
        states = [np.zeros((1, self.units), np.float32)] * 2 + [keywords[None]]
        paths, scores, finished = np.array([[vocab.start_id]]), np.zeros(1), []
        while len(paths) and paths.shape[1] <= MAX_WORDS and len(finished) < max(beam_width, 1):
            log_probabilities, states = self.decode_step(paths[:, -1], states)
            totals = scores[:, None] + log_probabilities.numpy()
            totals[:, forbidden_ids] = -np.inf
            if beam_width:
                selected = np.argsort(-totals, axis=None)[:beam_width]
            else:
                selected = [training.sample_token(totals[0], 0.8, forbidden_ids)]
            parents, words = np.unravel_index(selected, totals.shape)
            paths, scores = np.column_stack([paths[parents], words]), totals[parents, words]
            is_finished = words == vocab.end_id
            finished += zip(scores[is_finished] / paths.shape[1], paths[is_finished].tolist(), strict=True)
            paths, scores = paths[~is_finished], scores[~is_finished]
            states = [state.numpy()[parents[~is_finished]] for state in states]
        return max(finished)[1] if finished else paths[0].tolist()


def load_base_weights(model: keras.Model, base_data: tfpipe.DataFolder) -> None:
    """Copies the weights in --base_model_dir into `model`. Those of new ids keep their initial values."""
    if not (paths := list(Path(BASE_MODEL_DIR.value).glob("step-*.weights.h5"))):
        raise app.UsageError(f"--base_model_dir={BASE_MODEL_DIR.value} has no checkpoint.")
    base_model = SentenceGenerator(base_data, UNITS.value).model
    base_model.load_weights(paths[0])
    weights = model.get_weights()
    for array, base_array in zip(weights, base_model.get_weights(), strict=True):
        array[tuple(map(slice, base_array.shape))] = base_array
    model.set_weights(weights)


def format_keyword_coverage(generator: SentenceGenerator, data: tfpipe.DataFolder, zeroed: bool) -> str:
    """Reports how many input keywords are a prefix of a generated word: "ride" matches "rides", but not "riding".

    If `zeroed` is True, the model receives an all-zero keyword vector, as a baseline.
    """
    keyword_sets: dict[bytes, np.ndarray] = {}
    for features, _, _ in tfpipe.input_fn(data, "validation", batch_size=256):
        keyword_sets |= {row.tobytes(): row for row in features["key_words"].numpy()}
    keyword_count = covered_count = 0
    for row in list(keyword_sets.values())[:: max(1, len(keyword_sets) // EVALUATED.value)][: EVALUATED.value]:
        words = data.decode(generator.generate(row * (not zeroed), BEAMS.value)).split()
        for keyword in data.keywords.decode(np.flatnonzero(row)):
            keyword_count += 1
            covered_count += any(word.startswith(keyword) for word in words)
    return f"{covered_count} of {keyword_count} ({covered_count / max(keyword_count, 1):.0%})"


def main(_: list[str]) -> None:
    data = training.seed_and_load_dataset()
    generator = SentenceGenerator(data, UNITS.value)
    model = training.compile_model(generator.model, tfpipe.metrics.Perplexity())
    validation = training.make_batches(data, "validation")
    datasets = [data, tfpipe.load(BASE_DATA_DIR.value)] if BASE_DATA_DIR.value else data
    train = training.make_batches(datasets, "train", bucket=True)  # With the old texts, so they are not forgotten.
    if BASE_DATA_DIR.value:
        load_base_weights(model, datasets[1])
        print(f"From the base checkpoint: held-out perplexity {training.evaluate_metric(model, validation):.2f}")
    training.fit_model(model, train, validation)

    perplexity = training.evaluate_metric(model, validation)
    coverage = format_keyword_coverage(generator, data, zeroed=False)
    print(f"With keywords: held-out perplexity {perplexity:.2f}, keywords covered {coverage}")

    without_keywords = validation.map(lambda x, y, mask: (x | {"key_words": 0 * x["key_words"]}, y, mask))
    perplexity = training.evaluate_metric(model, without_keywords)
    coverage = format_keyword_coverage(generator, data, zeroed=True)
    print(f"With keywords zeroed: held-out perplexity {perplexity:.2f}, keywords covered {coverage}")

    for keywords in GENERATE.value:
        print(f"{keywords}: {data.decode(generator.generate(data.encode_keywords(keywords), BEAMS.value))}")


if __name__ == "__main__":
    app.run(main)
