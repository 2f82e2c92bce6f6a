"""Pads a search with spare rows, which keep the shapes of its matrix products few."""

from collections.abc import Iterable

import tensorflow as tf

from ..data.packing import bucket_size

# These are all the values of `bucket_size` up to 2^30, so that a graph can look them up.
_BUCKETS = sorted({bucket_size(count << shift) for count in range(9) for shift in range(28)})


def needs_buckets(weight_names: Iterable[str], precision: str) -> bool:
    """Returns whether oneDNN would keep code for each shape. It keeps none for a float32 product without a bias."""
    has_bias = any(name.endswith("/bias") and not name.endswith("norm/bias") for name in weight_names)
    return has_bias or precision != "float32"


def pad_to_bucket(values: tf.Tensor) -> tf.Tensor:
    """Repeats the last of `values` [count] until there are `bucket_size(count)` of them."""
    count = tf.shape(values)
    size = tf.gather(_BUCKETS, tf.searchsorted(_BUCKETS, count))
    return tf.gather(values, tf.minimum(tf.range(size[0]), count - 1))
