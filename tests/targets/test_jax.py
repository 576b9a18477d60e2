import json
import os

import pytest

from tests.support import run_python

SCRIPT = """
import json, sys, keras, tfpipe
assert keras.backend.backend() == "jax"
keras.utils.set_random_seed(0)
results = {}
for target, path in json.loads(sys.argv[1]).items():
    data = tfpipe.load(path)
    names = {"label": ["token_ids", "segment_ids"], "text": ["encoder_token_ids", "decoder_token_ids"]}
    inputs = {name: keras.Input([None], dtype="int32") for name in names.get(target, ["token_ids"])}
    first, *others = (keras.layers.Embedding(len(data.vocab), 8)(ids) for ids in reversed(inputs.values()))
    states = first + sum(keras.ops.mean(other, 1, keepdims=True) for other in others)
    scores = keras.layers.Dense(len(data.vocab))(keras.ops.mean(states, 1) if target == "label" else states)
    model = keras.Model(inputs, scores)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(0.05), loss)
    options = {"batch_size": 8, "num_steps": "longest", "features": model}
    dataset = tfpipe.input_fn(data, target=target, drop_remainder=True, **options)
    results[target] = model.fit(dataset, epochs=4, shuffle=False, verbose=0).history["loss"]
    if target == "label":
        results["predicted"] = len(model.predict(tfpipe.input_fn(data, target=None, **options), verbose=0))
        results["served"] = model(data.features(["w1"], pairs=["w2"], target="label", features=model)).shape[0]
print(json.dumps(results))
"""


@pytest.mark.beside
@pytest.mark.process
def test_jax_backend_trains_and_predicts(get_dataset):
    dataset_names = {"label": "pairs", "text": "targets", "masked": "single"}
    paths = json.dumps({target: get_dataset(dataset_name)[0].path for target, dataset_name in dataset_names.items()})
    results = json.loads(run_python("-c", SCRIPT, paths, env=os.environ | {"KERAS_BACKEND": "jax"}).stdout)
    assert results["predicted"] == 41
    assert results["served"] == 1
    assert all(results[target][-1] < results[target][0] - 0.3 for target in dataset_names)
