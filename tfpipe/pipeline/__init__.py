"""The tf.data pipeline from a stored dataset to batches: ordering, reading and batching."""
