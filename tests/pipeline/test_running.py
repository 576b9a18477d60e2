import gc

import pytest
import tensorflow as tf

import tfpipe
from tests.pipeline.support import read_batches
from tests.support import make_corpus
from tfpipe.pipeline.sizes import Sizes

DATASET_FACTORIES = {
    "padded": lambda data: tfpipe.input_fn(data, batch_size=4, epochs=2),
    "buckets": lambda data: tfpipe.input_fn({data: 1, data.path: 2}, batch_size=4, epochs=2, bucket=True),
    "stream": lambda data: tfpipe.stream_fn(data, batch_size=2, num_steps=4, sizes=Sizes(stream_held_ids=0)),
}


@pytest.mark.parametrize("make_dataset", DATASET_FACTORIES.values(), ids=DATASET_FACTORIES)
def test_pin_to_iterator_device_preserves_batches_under_graph_rewrites(build, monkeypatch, make_dataset):
    data, options = build(make_corpus(30)), tf.data.Options()
    for name in ("inject_prefetch", "map_fusion", "filter_fusion", "filter_parallelization", "seq_interleave_prefetch"):
        setattr(options.experimental_optimization, name, True)
    options.autotune.enabled = True
    pinned = make_dataset(data).map(lambda *batch: batch).with_options(options)
    gc.collect()  # Frees the original functions, from which the pinned ones were copied.
    for module in ("schedule", "streams"):
        monkeypatch.setattr(f"tfpipe.pipeline.{module}.pin_to_iterator_device", lambda dataset: dataset)
    assert read_batches(pinned) == read_batches(make_dataset(data))


def test_downstream_transformations_can_autotune(build):
    dataset, autotune = tfpipe.input_fn(build(make_corpus(30)), batch_size=4, epochs=2), tf.data.AUTOTUNE
    assert read_batches(dataset.map(lambda *batch: batch, autotune).prefetch(autotune)) == read_batches(dataset)


def test_iterator_restores_from_checkpoint(build, tmp_path):
    dataset = tfpipe.input_fn(build(make_corpus(30)), batch_size=4, epochs=2)
    first, second = iter(dataset), iter(dataset)
    next(first)
    tf.train.Checkpoint(iterator=second).read(tf.train.Checkpoint(iterator=first).write(str(tmp_path / "checkpoint")))
    assert [batch[1].numpy().tolist() for batch in second] == [batch[1].numpy().tolist() for batch in first] != []
