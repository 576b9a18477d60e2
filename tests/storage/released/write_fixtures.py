"""Writes the fixtures of the tfpipe release that Python imports: write_fixtures.py OUTPUT_DIRECTORY.

The inputs are the model-written files of examples/data. A dataset that OUTPUT_DIRECTORY already has is kept.
The tests share `describe_batches` and `train_model`, so that they repeat exactly what the release ran.
"""

import annotationlib
import contextlib
import dataclasses
import hashlib
import importlib
import inspect
import json
import re
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tfpipe
import tfpipe.metrics
import tfpipe.targets
from tfpipe.cli.commands import COMMANDS

EXAMPLES = Path(__file__).parents[3] / "examples/data"
TEXTS = ["the baker washes a blue kettle .", "The soup tasted great. " * 4]
KEYWORDS = ["baker wash", ""]
PAIRS = ["A dog is running", "the soup"]

PADDED = {"shuffle": False}
SHUFFLED = {"seed": 3, "epochs": 2, "start_step": 1}
BUCKETED = {"bucket": True}
PACKED = {"pack": True, "num_steps": 64}
TRUNCATED = {"num_steps": 7, "truncate": True, "padding_mask": True}
UNPACKED = [PADDED, SHUFFLED, BUCKETED]
# A target is a name, or the name of a class in tfpipe.targets with its arguments.
BATCH_CASES = [
    ("words", "next", [*UNPACKED, TRUNCATED, {"split": "validation", "keyword_format": "ragged"}]),
    ("words", "next", [PACKED | {"keyword_format": None}]),
    ("words", "keywords", UNPACKED),
    ("words", None, [PADDED, BUCKETED | {"features": ["input_data", "row"]}]),
    ("labels", "label", [*UNPACKED, TRUNCATED]),
    ("labels", ["Label", {"one_hot": True, "class_weight": "balanced"}], [PADDED]),
    ("pairs", "value", [*UNPACKED, TRUNCATED, {"features": ["input_data", "pair_input", "pair_padding_mask"]}]),
    ("pairs", "masked", [SHUFFLED]),
    ("tags", "tags", [PADDED]),
    ("entities", "tags", [*UNPACKED, TRUNCATED]),
    ("entities", ["Tags", {"pieces": "all"}], [PADDED]),
    ("targets", "text", [*UNPACKED, {"num_steps": [8, 5], "truncate": True}]),
    ("targets", "completion", [*UNPACKED, PACKED]),
    ("targets", "next", [PADDED]),
    ("targets", "masked", [*UNPACKED, PACKED]),
    ("chats", "completion", [*UNPACKED, PACKED]),
    ("chats", ["Completion", {"learn_prompt": True}], [PADDED]),
    ("pretrained", "label", [{"features": ["token_ids", "segment_ids", "padding_mask"]}]),
    ("pretrained", ["Masked", {"whole_words": True}], [{"features": ["token_ids", "mask_positions"]}]),
]
FEATURE_CASES = [
    ("words", {"keywords": KEYWORDS, "target": "next"}),
    ("words", {"target": "keywords"}),
    ("labels", {"target": "label", **TRUNCATED}),
    ("pairs", {"pairs": PAIRS, "target": "value"}),
    ("entities", {"target": "tags"}),
    ("targets", {"target": "text"}),
    ("targets", {"target": "completion"}),
    ("pretrained", {"pairs": PAIRS, "target": "label"}),
]


def read_example(name, line_count):
    return (EXAMPLES / name).read_text().splitlines()[:line_count]


def write_datasets(directory, input_directory):
    def write_input(name, lines):
        path = input_directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    documents = write_input("docs.txt", read_example("docs.txt", 40))
    reviews = read_example("reviews.csv", 25)
    words = sorted(set(re.findall(r"\w+", " ".join(reviews).lower())) - {"tasted"})
    write_input("bert/vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "tast", "##ed", *words])
    write_input("bert/config.json", [json.dumps({"model_type": "bert"})])
    datasets = {
        "words": {
            "text": documents,
            "keywords": write_input("keywords.txt", read_example("keywords.txt", 40)),
            "vectors": EXAMPLES / "vectors.txt",
            "prune_vectors": True,
            "splits": "train=0.8,validation=0.2",
            "num_shards": 2,
        },
        "trained_vectors": {"text": documents, "train_vectors": "word2vec", "dim": 4},
        "labels": {"text": write_input("reviews.csv", reviews), "text_field": "text", "label_field": "label"},
        "entities": {"text": write_input("names.conll", read_example("names.conll", 120)), "tokenizer": "char"},
        "targets": {
            "text": write_input("sums.jsonl", read_example("sums.jsonl", 20)),
            "text_field": "question",
            "target_field": "answer",
            "mask_token": "[MASK]",
        },
        "pretrained": {
            "text": input_directory / "reviews.csv",
            "text_field": "text",
            "pair_field": "label",
            "label_field": "label",
            "pretrained": "bert",
        },
        "pairs": {
            "text": EXAMPLES / "tasks/pairs.csv",
            "text_field": "first",
            "pair_field": "second",
            "value_field": "score",
            "target_field": "score",
            "mask_token": "[MASK]",
        },
        "tags": {"text": EXAMPLES / "people.conll", "tokenizer": "char"},
        "chats": {
            "text": EXAMPLES / "tasks/chats.jsonl",
            "messages_field": "messages",
            "tokenizer": "wordpiece",
            "vocab_file": write_input(
                "vocab.txt",
                re.findall(
                    r"\S+", "[PAD] [CLS] [SEP] [UNK] system user assistant : be brief . hi ! hello thanks any time"
                ),
            ),
            "chat_template": input_directory / "chat.jinja",
        },
    }
    (input_directory / "chat.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}[SEP]{% endfor %}")
    with contextlib.chdir(input_directory):  # So that the manifest names the pretrained model by a relative path.
        for name, options in datasets.items():
            if not (directory / name).exists():
                tfpipe.build(output_dir=directory / name, **options)


def describe_tensors(structure):
    def describe(tensor):
        values = tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()
        return f"{tensor.dtype.name} {json.dumps(values, separators=(',', ':'))}"

    return json.loads(json.dumps(tf.nest.map_structure(describe, structure)))


def describe_batches(dataset_directory, target, options):
    """The first batch in full, so that a failure shows what changed, and a digest of all batches."""
    if isinstance(target, list):
        target = getattr(tfpipe.targets, target[0])(**target[1])
    if isinstance(options.get("num_steps"), list):
        options = options | {"num_steps": tuple(options["num_steps"])}
    batches = list(map(describe_tensors, tfpipe.input_fn(dataset_directory, batch_size=2, target=target, **options)))
    digest = hashlib.sha256(json.dumps(batches, sort_keys=True).encode()).hexdigest()[:16]
    return {"first_batch": batches[0], "batch_count": len(batches), "digest": digest}


def write_encoder_model(directory):
    """A classifier of text pairs that takes strings, and was compiled with tfpipe's metrics."""
    keras.utils.set_random_seed(0)
    data = tfpipe.load(directory / "pretrained")
    texts, pairs = (keras.Input([], dtype="string", name=name) for name in ("texts", "pairs"))
    features = data.encoder_layer(target="label", num_steps=12, truncate=True)(texts, pairs=pairs)
    pooled = keras.layers.GlobalAveragePooling1D()(data.embedding_layer(dim=2)(features["input_data"]))
    model = keras.Model([texts, pairs], keras.layers.Dense(len(data.labels), "softmax")(pooled))
    metrics = [tfpipe.metrics.Perplexity(), tfpipe.metrics.TokenAccuracy()]
    model.compile("sgd", "sparse_categorical_crossentropy", weighted_metrics=metrics)
    results = evaluate_encoder_model(model)
    model.save(directory / "encoder.keras")
    return results


def evaluate_encoder_model(model):
    inputs = (tf.constant(TEXTS), tf.constant(PAIRS))
    dataset = tf.data.Dataset.from_tensors((inputs, [0, 1], [1.0, 2.0]))
    metrics = model.evaluate(dataset, return_dict=True, verbose=0)
    return {"scores": model(list(inputs)).numpy().tolist(), "metrics": metrics}


def train_model(dataset_directory, checkpoint_directory, *callbacks):
    """Trains for 3 epochs of 6 steps, and returns the weights and the History."""
    keras.utils.set_random_seed(0)
    data = tfpipe.load(dataset_directory)
    layers = [data.embedding_layer(dim=2), keras.layers.Dropout(0.3), keras.layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input([None], dtype="int32"), *layers, keras.layers.Dense(len(data.labels))])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05), loss, weighted_metrics=[tfpipe.metrics.Perplexity()])
    dataset = tfpipe.input_fn(data, batch_size=4, target="label", features=model)
    resume = tfpipe.Resume(dataset, checkpoint_directory, save_freq=2)
    history = model.fit(dataset, epochs=3, callbacks=[*callbacks, resume], shuffle=False, verbose=0)
    return np.concatenate([weights.ravel() for weights in model.get_weights()]).tolist(), history


def write_checkpoints(directory, temporary_directory):
    def interrupt(batch, logs):
        if interrupter.model.optimizer.iterations.numpy() == 9:
            raise KeyboardInterrupt

    interrupter = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)
    with contextlib.suppress(KeyboardInterrupt):
        train_model(directory / "labels", directory / "resume_interrupted", interrupter)
    final_weights, history = train_model(directory / "labels", temporary_directory / "uninterrupted")
    stopping = keras.callbacks.EarlyStopping("loss", min_delta=99, patience=1, restore_best_weights=True)
    best_weights, _ = train_model(directory / "labels", directory / "resume_stopped_early", stopping)
    return {"final_weights": final_weights, "perplexity": history.history["perplexity"], "best_weights": best_weights}


def describe_parameters(function):
    """Returns the name, the kind and the default's repr for each named parameter. A class gives its constructor's."""
    is_foreign = inspect.isclass(function) and issubclass(function, Exception)
    if is_foreign or not callable(function):
        return []
    parameters = inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters.values()
    return [
        [parameter.name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def describe_interface():
    """Returns each exported name, each member that the release's manual shows in code, and each command's flags."""
    root = Path(tfpipe.__file__).parents[1]
    manual = "\n".join(path.read_text() for path in (root / "README.md", *root.glob("docs/*.md")))
    documented = set(re.findall(r"[.`]([a-z]\w*)[(`]", manual)) - {"read", "split"}  # Other uses of the words.
    names = {}
    for module_name in ("tfpipe", "tfpipe.text", "tfpipe.targets", "tfpipe.metrics", "tfpipe.graph"):
        module = importlib.import_module(module_name)
        for name in module.__all__:
            names[f"{module_name}:{name}"] = value = getattr(module, name)
            if inspect.isclass(value) and module_name != "tfpipe.targets":  # Only their constructors are documented.
                members = {x for base in value.__mro__ if base.__module__.startswith("tfpipe") for x in vars(base)}
                names |= {f"{module_name}:{name}.{x}": getattr(value, x) for x in sorted(members & documented)}
    records = [{"name": name, "parameters": describe_parameters(value)} for name, value in names.items()]
    return records + [
        {"command": name, "flags": [f.name for f in dataclasses.fields(x.options)]} for name, x in COMMANDS.items()
    ]


def write_records(path, records):
    path.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")


def write_fixtures(directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_datasets(directory, Path(temporary_directory))
        training = write_checkpoints(directory, Path(temporary_directory))
    (directory / "models.json").write_text(json.dumps(training | write_encoder_model(directory)) + "\n")
    batches = [
        {"dataset": name, "target": target, "options": options, **describe_batches(directory / name, target, options)}
        for name, target, layouts in BATCH_CASES
        for options in layouts
    ]
    write_records(directory / "batches.json", batches)
    features = [
        {
            "dataset": name,
            "options": options,
            "features": describe_tensors(tfpipe.load(directory / name).features(TEXTS, **options)),
        }
        for name, options in FEATURE_CASES
    ]
    write_records(directory / "features.json", features)
    write_records(directory / "interface.json", describe_interface())


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]).absolute())
