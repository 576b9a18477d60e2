"""`input_fn` and `stream_fn` with tiny buffers, so that 50 documents span several windows, chunks and pools."""

import json
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tests.support import write_lines
from tfpipe.pipeline.sizes import Sizes

TINY_SIZES = Sizes(
    window_blocks=3,
    pool_documents=24,
    chunk_bytes=1500,
    chunk_rows=17,
    chunk_slots=100,
    round_bytes=900,
    stream_held_ids=0,
    stream_block_bytes=90,
)
input_fn = partial(tfpipe.input_fn, sizes=TINY_SIZES)
stream_fn = partial(tfpipe.stream_fn, sizes=TINY_SIZES)


def to_python(structure):
    def convert(tensor):
        return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()

    return tf.nest.map_structure(convert, structure)


def read_batches(dataset):
    return [to_python(batch) for batch in dataset]


def unbatch_rows(batches):
    """Returns each row of the result of `read_batches` as a dict of its features, "target" and "weights"."""
    rows = []
    for batch in batches:
        columns = batch if isinstance(batch, dict) else batch[0] | {"target": batch[1], "weights": batch[2]}
        rows += [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return rows


def read_global_batches(datasets, worker_count, **options):
    """Returns the rows of each step from all workers, in worker order."""
    contexts = [tf.distribute.InputContext(worker_count, worker, worker_count) for worker in range(worker_count)]
    worker_batches = [read_batches(input_fn(datasets, input_context=context, **options)) for context in contexts]
    return [unbatch_rows(step) for step in zip(*worker_batches, strict=True)]


def assert_workers_resume_identically(datasets, batches, worker_count, step, **options):
    """Asserts that `worker_count` workers that resume at `step` read the same rows as a single worker.

    `batches` are the single worker's batches from step 0. `options` must select the feature "source".
    """
    steps = read_global_batches(datasets, worker_count, start_step=step, **options)
    for rows, batch in zip(steps, batches[step:], strict=True):
        expected = unbatch_rows([batch])
        assert rows[: len(expected)] == expected
        assert all(row["source"] == -1 and not np.any(row.get("weights")) for row in rows[len(expected) :])


def build_table(directory, rows, **options):
    """Builds a dataset from the dicts `rows` in `directory / "out"`, with 4 records in each block."""
    directory.mkdir(exist_ok=True)
    path = write_lines(directory / "rows.jsonl", map(json.dumps, rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfpipe.storage.shards._BLOCK_RECORDS", 4)
        return tfpipe.build(**{"text": path, "num_shards": 2, "output_dir": directory / "out"} | options)
