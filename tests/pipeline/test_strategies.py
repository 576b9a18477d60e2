import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import tfpipe
from tests.pipeline.support import read_batches
from tests.support import make_corpus, run_python

pytestmark = pytest.mark.process

# Counts, in a distributed variable, how often any replica reads each document.
COUNT_DOCUMENTS_SCRIPT = """
import json, sys, tensorflow as tf, tfpipe
if sys.argv[2] == "mirrored":
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
else:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
data = tfpipe.load(sys.argv[1])

def count_documents(dataset):
    with strategy.scope():
        counts = tf.Variable(tf.zeros(len(data.vocab)), aggregation=tf.VariableAggregation.SUM)
    def count_batch(features, targets, mask):
        counts.assign_add(tf.math.unsorted_segment_sum(mask[:, 0], targets[:, 0], len(data.vocab)))
    run_step = tf.function(lambda batch: strategy.run(count_batch, batch))
    steps = len([run_step(batch) for batch in dataset])
    return steps, {data.vocab[i]: n for i, n in enumerate(counts.numpy().tolist()) if n}

options = {"batch_size": 8, "num_steps": 16}
make_worker_dataset = lambda context: tfpipe.input_fn(data, input_context=context, epochs=2, **options)
result = {"context": count_documents(strategy.distribute_datasets_from_function(make_worker_dataset))}
auto = strategy.experimental_distribute_dataset(tfpipe.input_fn(data, epochs=2, **options))
result["auto"] = count_documents(auto)
try:
    with strategy.scope():
        counting = strategy.experimental_distribute_dataset(tfpipe.input_fn(data, **options))
    result["counting"] = count_documents(counting)
except tfpipe.Error as error:
    result["counting"] = str(error)
print(json.dumps(result))
"""
TWO_EPOCH_RESULT = [14, {f"d{i}": 2 for i in range(53)}]


def test_mirrored_strategy_reads_each_document_once_per_epoch(data):
    result = json.loads(run_python("-c", COUNT_DOCUMENTS_SCRIPT, data.path, "mirrored").stdout)
    assert result["context"] == TWO_EPOCH_RESULT
    assert result["auto"] == TWO_EPOCH_RESULT
    assert result["counting"] == [7, dict.fromkeys(TWO_EPOCH_RESULT[1], 1)]


def run_cluster(worker_count, *arguments):
    """Runs a script in `worker_count` processes, and returns the JSON that each printed."""
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(worker_count)]
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]}

    def run_worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return json.loads(run_python("-c", *arguments, env=os.environ | {"TF_CONFIG": config}).stdout)

    with ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(run_worker, range(worker_count)))


def test_multi_worker_strategy_reads_each_document_once_per_epoch(data):
    for result in run_cluster(2, COUNT_DOCUMENTS_SCRIPT, data.path, "multi"):
        assert result["context"] == result["auto"] == TWO_EPOCH_RESULT
        assert "Pass input_context" in result["counting"]


# Runs steps `start` to `stop` of each run, and prints the non-padding rows that this worker's replica read in each.
READ_STEPS_SCRIPT = """
import itertools, json, sys, tensorflow as tf, tfpipe
strategy = tf.distribute.MultiWorkerMirroredStrategy()
mixture, runs, start, stop = json.loads(sys.argv[1])

@tf.function(autograph=False, reduce_retracing=True)
def run_step(batch):
    x, y, weights = strategy.run(lambda *parts: parts, batch)
    total = strategy.reduce("SUM", strategy.run(tf.reduce_sum, [weights]), None)  # Synchronizes the workers.
    return (x["input_data"], y, weights, x["source"]), total

results = []
for options in runs:
    make_dataset = lambda context: tfpipe.input_fn(mixture, input_context=context, start_step=start, **options)
    batches = itertools.islice(strategy.distribute_datasets_from_function(make_dataset), stop - start)
    steps = [zip(*(tensor.numpy().tolist() for tensor in run_step(batch)[0])) for batch in batches]
    results.append([[row for row in rows if row[3] >= 0] for rows in steps])
print(json.dumps(results))
"""


def test_resume_with_different_worker_count_matches_single_worker(build):
    first = build(make_corpus(40), mask_token="<mask>")
    mixture = {first.path: 1, build(make_corpus(17, seed=1), reuse=first.path, splits="train=1").path: 2}
    common = {"batch_size": 12, "epochs": 3, "features": ["input_data", "source"]}
    runs = [common | {"target": "masked", "bucket": True}, common | {"pack": True, "num_steps": 8}]
    clusters = [
        run_cluster(n, READ_STEPS_SCRIPT, json.dumps([mixture, runs, *steps]))
        for n, steps in ((2, (0, 3)), (3, (3, 12)))
    ]
    for run_index, options in enumerate(runs):
        steps = [
            step for workers in clusters for step in zip(*(results[run_index] for results in workers), strict=True)
        ]
        single_worker_batches = read_batches(tfpipe.input_fn(mixture, **options).take(12))
        expected = [
            list(map(list, zip(x["input_data"], y, w, x["source"], strict=True))) for x, y, w in single_worker_batches
        ]
        assert [[row for rows in step for row in rows] for step in steps] == expected
