"""Spare rows, which keep the shapes of a search's matrix products few."""

import tensorflow as tf

from ..data.packing import bucket_size

_BUCKETS = sorted({bucket_size(count << shift) for count in range(9) for shift in range(28)})


def pad_to_bucket(values: tf.Tensor) -> tf.Tensor:
    """Repeats the last of `values` [count] until there are `bucket_size(count)` of them."""
    count = tf.shape(values)
    size = tf.gather(_BUCKETS, tf.searchsorted(_BUCKETS, count))
    return tf.gather(values, tf.minimum(tf.range(size[0]), count - 1))
