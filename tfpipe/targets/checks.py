"""Assertions that run inside a TensorFlow graph."""

from tfpipe.core.tensors import Tensor
from tfpipe.targets.lazy_tensorflow import tf


def with_assertion(value: Tensor, condition: Tensor, message: str) -> Tensor:
    """Returns `value`, whose evaluation fails with `message` unless `condition` is true."""
    # tf.debugging wraps this op in a conditional, about which TensorFlow then warns that "Type inference failed".
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)
