"""Element-wise formulas, and the means to run each as one compiled kernel."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf

Formula = Callable[..., Any]
NORM_EPSILON = 1e-6


def tune_xla_for_small_kernels() -> None:
    """Keeps XLA from handing reductions to YNNPACK, whose own threads get in the way of the lanes.

    XLA reads its flags once, when it first compiles, so they need not stay in the environment.
    """
    if "XLA_FLAGS" not in os.environ:
        os.environ["XLA_FLAGS"] = "--xla_cpu_experimental_ynn_fusion_type="
        compiled(lambda x: -x)(tf.ones([]))
        del os.environ["XLA_FLAGS"]


@cache
def compiled(formula: Formula) -> Formula:
    """`formula` under XLA. It is traced once for each combination of ranks and types, whatever the sizes."""
    function = tf.function(formula, jit_compile=True, autograph=False)

    def call(*tensors: Any) -> Any:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.shape.rank, x.dtype), tensors)
        return function.get_concrete_function(*specs)(*tensors)

    return call


@cache
def _widened(formula: Formula) -> Formula:
    """`formula` in float32. In 16 bits, XLA on a CPU rounds after every operation, which doubles the time."""

    def widened(*tensors: tf.Tensor) -> tf.Tensor:
        wide = (tf.cast(x, tf.float32) if x.dtype.is_floating else x for x in tensors)
        return tf.cast(formula(*wide), tensors[0].dtype)

    return widened


@cache
def _backward(formula: Formula) -> Formula:
    def backward(upstream: tf.Tensor, inputs: list[tf.Tensor], constants: list[tf.Tensor]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = formula(*inputs, *constants)
        return tape.gradient(output, inputs, upstream)

    return compiled(backward)


def fused(formula: Formula, inputs: list[tf.Tensor], constants: list[tf.Tensor]) -> tf.Tensor:
    """`formula(*inputs, *constants)` as one kernel forwards and one backwards, shaped like `inputs[0]`."""

    @tf.custom_gradient
    def call(*inputs: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            if formula in (dropout, dropout_add):  # Dropout is its own gradient, so all share one compiled kernel.
                results = [compiled(_widened(dropout))(upstream, *constants), upstream]
            else:
                results = _backward(_widened(formula))(upstream, list(inputs), constants)
            return [tf.ensure_shape(result, x.shape) for result, x in zip(results, inputs)]

        return tf.ensure_shape(compiled(_widened(formula))(*inputs, *constants), inputs[0].shape), gradient

    return call(*inputs)


def random_bits(keys: tf.Tensor, salt: tf.Tensor | int) -> tf.Tensor:
    """A 32-bit hash (MurmurHash3's finaliser), which is several times cheaper than TensorFlow's generators."""
    bits = tf.bitwise.bitwise_xor(tf.bitcast(keys, tf.uint32), tf.cast(salt, tf.uint32))
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return bits


def is_dropped(keys: tf.Tensor, salt: tf.Tensor | int, rate: tf.Tensor | float) -> tf.Tensor:
    top = tf.bitcast(tf.bitwise.right_shift(random_bits(keys, salt), 8), tf.int32)
    return top < tf.cast(rate * 2.0**24, tf.int32)


def spread_keys(keys: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """A key for each `index` within what `keys` stand for."""
    return tf.bitcast(tf.bitcast(keys, tf.uint32) + tf.bitcast(index, tf.uint32) * 0x9E3779B1, tf.int32)


def drop_elements(x: tf.Tensor, keys: tf.Tensor, salt: tf.Tensor | int, rate: tf.Tensor | float) -> tf.Tensor:
    return x * tf.where(is_dropped(keys, salt, rate), tf.zeros([], x.dtype), tf.cast(1 / (1 - rate), x.dtype))


def dropout(x: tf.Tensor, keys: tf.Tensor, salt: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """x [tokens, width], keys [tokens]."""
    return drop_elements(x, spread_keys(keys[:, None], tf.range(tf.shape(x)[1])), salt, rate)


def dropout_add(x: tf.Tensor, residual: tf.Tensor, *dropout_arguments: tf.Tensor) -> tf.Tensor:
    return residual + dropout(x, *dropout_arguments)


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor, epsilon: float = NORM_EPSILON) -> tf.Tensor:
    wide = tf.cast(x, tf.float32)
    centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
    unit = centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
    return tf.cast(unit * scale + bias, x.dtype)


@cache
def layer_norm_with(epsilon: float) -> Formula:
    """One formula for each epsilon, so that all layers share its compiled kernel."""
    return lambda x, scale, bias: layer_norm(x, scale, bias, epsilon)


def relu_gradient(upstream: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    return tf.where(output > 0, upstream, tf.zeros_like(upstream))


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.gelu(x)


def swiglu(gate: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return gate * tf.sigmoid(gate) * value


def largest(x: tf.Tensor, count: int) -> tf.Tensor:
    """`top_k(x, count).indices` for x [rows, size], several times faster for a large size.

    They lie in the `count` blocks with the largest maxima, and maxima are far cheaper than `top_k`'s heap.
    """
    size = x.shape[1]
    block = next((block for block in range(32, 257) if size % block == 0), 64)  # Padding would copy x.
    if size < 4 * count * block:
        return tf.math.top_k(x, count).indices
    x = tf.pad(x, [[0, 0], [0, -size % block]], constant_values=x.dtype.min) if size % block else x
    x = tf.reshape(x, [-1, x.shape[1] // block, block])
    best = tf.math.top_k(tf.reduce_max(x, 2), count).indices
    places = tf.math.top_k(tf.reshape(tf.gather(x, best, batch_dims=1), [-1, count * block]), count).indices
    return tf.gather(best, places // block, batch_dims=1) * block + places % block


def log_sum_exp(x: tf.Tensor) -> tf.Tensor:
    """Of each row of x, as [rows, 1]. The two passes that shift x are made only if float32's range needs them."""
    result = tf.math.log(tf.reduce_sum(tf.exp(x), 1, keepdims=True))
    return tf.cond(tf.reduce_all(tf.abs(result) < 60), lambda: result, lambda: tf.reduce_logsumexp(x, 1, True))


def rotate(x: tf.Tensor, sinusoids: tf.Tensor) -> tf.Tensor:
    """Rotary positions for x [tokens, heads x depth], given sines and cosines [tokens, depth]."""
    depth = tf.shape(sinusoids)[1]
    first, second = tf.split(tf.reshape(x, [tf.shape(x)[0], -1, depth]), 2, axis=2)
    sin, cos = tf.split(sinusoids[:, None], 2, axis=2)
    return tf.reshape(tf.concat([first * cos - second * sin, second * cos + first * sin], 2), tf.shape(x))
