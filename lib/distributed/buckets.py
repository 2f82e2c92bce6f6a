"""Gradients travel between ranks in buckets, each of which is one vector.

In 16 bits that vector is float16, since Horovod has no bfloat16. It has three more bits of precision but a narrow
range, so it is scaled, and `fits_float16` tells afterwards whether the range was enough.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ..data.packing import power_of_two

_LAST_BUCKET_SHARE = 1 / 64  # Of all weights. Each bucket before the last may be twice as large as the next.
_LARGEST_BUCKET_SHARE = 1 / 8
_FLOAT16_SCALE = 2.0**-6  # For each rank. A gradient is a sum over thousands of tokens, and float16 ends at 65,504.
_FLOAT16_LEAST_RMS = 2.0**-16  # Float16's steps of 2^-24 are as fine at this size as bfloat16's.


def plan_buckets(sizes: dict[str, int]) -> list[list[str]]:
    """Divides the weights' names into buckets, given their `sizes` in the order in which their gradients are ready.

    The last buckets are small, because little work is left to hide them behind. A large weight has one to itself.
    """
    total = sum(sizes.values())
    limit = _LAST_BUCKET_SHARE * total
    buckets: list[list[str]] = [[]]
    filled = 0
    for name in reversed(sizes):
        if filled >= limit:
            buckets.insert(0, [])
            limit = min(2 * limit, _LARGEST_BUCKET_SHARE * total)
            filled = 0
        buckets[0].insert(0, name)
        filled += sizes[name]
    return buckets


class Bucket:
    """Turns the gradients of the weights with these `shapes` into a vector, and the sum over `ranks` back again."""

    def __init__(self, shapes: dict[str, tf.TensorShape], ranks: int, compile_function: Callable[..., Any]) -> None:
        self.shapes = shapes
        self.size = sum(shape.num_elements() for shape in shapes.values())
        self._scale = _float16_scale(ranks)
        self.pack = compile_function(self._pack)
        self.unpack = compile_function(self._unpack)

    def _pack(self, terms: Sequence[list[tf.Tensor]], dtype: tf.DType) -> tf.Tensor:
        """Adds up the `terms`, each a list of the gradients, and returns one vector. With no term, that is zero."""
        if not terms:
            return tf.zeros([self.size], dtype)
        gradients = [tf.reshape(tf.add_n(list(gradient_terms)), [-1]) for gradient_terms in zip(*terms)]
        if dtype == tf.float16:
            gradients = [tf.cast(gradient * self._scale, dtype) for gradient in gradients]
        return tf.concat(gradients, 0)

    def _unpack(self, vector: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        """Returns the float32 gradients in a `vector` by name, and the sum of their squares."""
        flat = tf.split(vector, [shape.num_elements() for shape in self.shapes.values()])
        if vector.dtype == tf.float16:
            flat = [tf.cast(gradient, tf.float32) * (1 / self._scale) for gradient in flat]
        gradients = {name: tf.reshape(gradient, shape) for (name, shape), gradient in zip(self.shapes.items(), flat)}
        return gradients, 2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in flat])


def fits_float16(sum_of_squares: float, size: int, ranks: int) -> bool:
    """Tells whether `size` summed gradients came through float16 without overflowing, and without fading away."""
    return _FLOAT16_LEAST_RMS <= math.sqrt(sum_of_squares / size) * _float16_scale(ranks) < math.inf


def _float16_scale(ranks: int) -> float:
    """Returns a power of two, so that scaling itself rounds nothing."""
    return _FLOAT16_SCALE / power_of_two(ranks)
