"""tf.data options and function placement that minimize the latency at the start and end of each epoch."""

import tensorflow as tf

from tfpipe.core.tensors import Dataset


def apply_options(batches: Dataset, cardinality: int | None, *, is_sharded: bool = False) -> Dataset:
    """Sets the tf.data options and the `cardinality` of `batches`, where None means infinite.

    Unless `is_sharded` is True, a distribution strategy divides the rows of each batch among its workers.
    """
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if is_sharded else policies.DATA
    # No parameter is left to autotune, and the end of an epoch can block until the autotuning thread wakes up.
    options.autotune.enabled = False
    # Chunks are already prefetched. Passing each batch between threads too costs more than slicing it from its chunk.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    length = tf.data.INFINITE_CARDINALITY if cardinality is None else cardinality
    return batches.apply(tf.data.experimental.assert_cardinality(length)).with_options(options)


def pin_to_iterator_device(dataset: Dataset) -> Dataset:
    """Returns an equivalent dataset whose functions are marked to run on the iterator's device.

    Otherwise each new iterator places, partitions and optimizes them again, which gains nothing for ops that process a
    whole chunk. That adds about 0.3 s to each pass, which nearly triples the time of a small validation split.
    TensorFlow sets the same attribute in `copy_to_device`. The dataset's constants are copied, so they should be small.
    """
    if not tf.executing_eagerly():
        return dataset
    serialized = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset),
        external_state_policy=tf.data.experimental.ExternalStatePolicy.IGNORE.value,
    )
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    for function in graph.library.function:
        function.attr["experimental_ints_on_device"].b = True
        function.attr.pop("_tf_data_function", None)  # tf.data's graph rewrites fail on the attribute above.
    with tf.device("CPU"):
        variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return tf.data.experimental.from_variant(variant, dataset.element_spec)
