"""Element-wise formulas, and the means to run each as one compiled kernel.

A formula is a plain function of tensors. On a CPU, `fused` has XLA turn it into one pass over memory. On a GPU the
whole step is compiled, so formulas are called as they are.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import tensorflow as tf

Formula = Callable[..., Any]
NORM_EPSILON = 1e-6
FLOAT16_LOW_LOGIT = -3e4  # A softmax gives this no probability, and float16 still has room to add a score to it.

_MURMUR_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))  # Each round has a shift and a factor.
_GOLDEN_STRIDE = 0x9E3779B1  # Multiples of this prime, near 2^32 over the golden ratio, spread evenly over 32 bits.
_UNIFORM_BITS = 24  # A float32 holds this many bits exactly.

_TOP_K_BLOCK_SIZES = range(32, 257)
_TOP_K_PADDED_BLOCK_SIZE = 64
_TOP_K_MIN_BLOCKS_PER_RESULT = 4
_MAX_UNSHIFTED_LOG_SUM = 60  # Within this, a sum of exponentials is far from both ends of float32's range.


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
    """Returns `formula` under XLA. It is traced once for each combination of axis counts and types, of any sizes."""
    function = tf.function(formula, jit_compile=True, autograph=False)

    def call(*tensors: Any) -> Any:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.shape.rank, x.dtype), tensors)
        return function.get_concrete_function(*specs)(*tensors)

    return call


@cache
def _in_float32(formula: Formula) -> Formula:
    """Returns `formula` computed in float32, with a result of its first argument's type.

    In 16 bits, XLA on a CPU rounds after every operation, which doubles the time.
    """

    def widened(*tensors: tf.Tensor) -> tf.Tensor:
        wide = (tf.cast(x, tf.float32) if x.dtype.is_floating else x for x in tensors)
        return tf.cast(formula(*wide), tensors[0].dtype)

    return widened


@cache
def _compiled_backward(formula: Formula) -> Formula:
    """Returns the kernel that runs `formula` again, and takes its output's gradient back to its inputs."""

    def backward(upstream: tf.Tensor, inputs: list[tf.Tensor], constants: list[tf.Tensor]) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            output = formula(*inputs, *constants)
        return tape.gradient(output, inputs, upstream)

    return compiled(backward)


def fused(formula: Formula, inputs: list[tf.Tensor], constants: list[tf.Tensor]) -> tf.Tensor:
    """Computes `formula(*inputs, *constants)` as one kernel forwards and one backwards.

    The result must have the shape of `inputs[0]`. The `constants` get no gradient.
    """

    @tf.custom_gradient
    def call(*inputs: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            if formula in (dropout, dropout_add):
                # Dropout is its own gradient, so all share one compiled kernel. The second entry is for a residual.
                gradients = [compiled(_in_float32(dropout))(upstream, *constants), upstream]
            else:
                gradients = _compiled_backward(_in_float32(formula))(upstream, list(inputs), constants)
            return [tf.ensure_shape(gradient, x.shape) for gradient, x in zip(gradients, inputs)]

        output = compiled(_in_float32(formula))(*inputs, *constants)
        return tf.ensure_shape(output, inputs[0].shape), backward

    return call(*inputs)


def random_bits(keys: tf.Tensor, salt: tf.Tensor | int) -> tf.Tensor:
    """Hashes each int32 of `keys` with `salt` to a uint32, several times cheaper than TensorFlow's generators.

    The hash is MurmurHash3's finaliser: from h = key xor salt, each round sets h = (h xor (h >> shift)) * factor.
    """
    bits = tf.bitwise.bitwise_xor(tf.bitcast(keys, tf.uint32), tf.cast(salt, tf.uint32))
    for shift, factor in _MURMUR_ROUNDS:
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return bits


def is_dropped(keys: tf.Tensor, salt: tf.Tensor | int, rate: tf.Tensor | float) -> tf.Tensor:
    """Tells for each of `keys` whether u < rate, where u in [0, 1) is made of the top bits of its hash."""
    top_bits = tf.bitcast(tf.bitwise.right_shift(random_bits(keys, salt), 32 - _UNIFORM_BITS), tf.int32)
    return top_bits < tf.cast(rate * 2.0**_UNIFORM_BITS, tf.int32)


def spread_keys(keys: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Derives a key for each `index` within what `keys` stand for, such as each column of a token.

    The result is key + index * stride modulo 2^32, as int32, in the shape that the two broadcast to.
    """
    return tf.bitcast(tf.bitcast(keys, tf.uint32) + tf.bitcast(index, tf.uint32) * _GOLDEN_STRIDE, tf.int32)


def drop_elements(x: tf.Tensor, keys: tf.Tensor, salt: tf.Tensor | int, rate: tf.Tensor | float) -> tf.Tensor:
    """Returns 0 for each dropped element and x / (1 - rate) for the others. Each has its own entry in `keys`."""
    return x * tf.where(is_dropped(keys, salt, rate), tf.zeros([], x.dtype), tf.cast(1 / (1 - rate), x.dtype))


def dropout(x: tf.Tensor, keys: tf.Tensor, salt: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """Applies dropout to `x` [tokens, width], with one of `keys` [tokens] for each token."""
    element_keys = spread_keys(keys[:, None], tf.range(tf.shape(x)[1]))
    return drop_elements(x, element_keys, salt, rate)


def dropout_add(x: tf.Tensor, residual: tf.Tensor, keys: tf.Tensor, salt: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """Returns residual + dropout(x), where both are [tokens, width]."""
    return residual + dropout(x, keys, salt, rate)


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor, epsilon: float = NORM_EPSILON) -> tf.Tensor:
    """Returns (x - mean) / sqrt(variance + epsilon) * scale + bias for each token of `x` [tokens, width]."""
    wide = tf.cast(x, tf.float32)
    centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    normalised = centred * tf.math.rsqrt(variance + epsilon)
    return tf.cast(normalised * scale + bias, x.dtype)


@cache
def layer_norm_with(epsilon: float) -> Formula:
    """Returns the one `layer_norm` formula for that `epsilon`, so that all layers share its compiled kernel."""
    return lambda x, scale, bias: layer_norm(x, scale, bias, epsilon)


def relu_gradient(upstream: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
    """Returns the gradient of a ReLU's input: `upstream` where its `output` is positive, and 0 elsewhere."""
    return tf.where(output > 0, upstream, tf.zeros_like(upstream))


def swish(x: tf.Tensor) -> tf.Tensor:
    """Returns x * sigmoid(x), which is also called SiLU."""
    return x * tf.sigmoid(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """Returns the exact GELU, x * (1 + erf(x / sqrt(2))) / 2."""
    return tf.nn.gelu(x)


def swiglu(gate: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Returns swish(gate) * value (Shazeer, 2020), where both are [tokens, width]."""
    return gate * tf.sigmoid(gate) * value


def swiglu_without_onednn(gate: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """Returns `swiglu` in an order that hides the swish, as oneDNN's is slow to start on the few rows of a search."""
    return gate * value * tf.sigmoid(gate)


def top_k_indices(x: tf.Tensor, count: int) -> tf.Tensor:
    """Returns `top_k(x, count).indices` [rows, count] for `x` [rows, size], several times faster for a large size.

    The largest values lie in the `count` blocks with the largest maxima, and maxima are far cheaper than top_k's heap.
    """
    size = x.shape[1]
    # A block size that divides the row is best, because padding copies x.
    divisors = (block_size for block_size in _TOP_K_BLOCK_SIZES if size % block_size == 0)
    block_size = next(divisors, _TOP_K_PADDED_BLOCK_SIZE)
    if size < _TOP_K_MIN_BLOCKS_PER_RESULT * count * block_size:
        return tf.math.top_k(x, count).indices
    if size % block_size:
        x = tf.pad(x, [[0, 0], [0, -size % block_size]], constant_values=x.dtype.min)
    blocks = tf.reshape(x, [-1, x.shape[1] // block_size, block_size])
    best_blocks = tf.math.top_k(tf.reduce_max(blocks, 2), count).indices
    candidates = tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [-1, count * block_size])
    best = tf.math.top_k(candidates, count).indices
    return tf.gather(best_blocks, best // block_size, batch_dims=1) * block_size + best % block_size


def log_sum_exp(x: tf.Tensor) -> tf.Tensor:
    """Returns log(sum(exp(x))) over each row of `x` [rows, size], as [rows, 1].

    The usual two passes that shift x by its maximum are made only if float32's range needs them.
    """
    unshifted = tf.math.log(tf.reduce_sum(tf.exp(x), 1, keepdims=True))
    is_in_range = tf.reduce_all(tf.abs(unshifted) < _MAX_UNSHIFTED_LOG_SUM)
    return tf.cond(is_in_range, lambda: unshifted, lambda: tf.reduce_logsumexp(x, 1, keepdims=True))


def rotate(x: tf.Tensor, sinusoids: tf.Tensor) -> tf.Tensor:
    """Gives `x` [tokens, heads * depth] rotary positions (Su et al., 2021), from sines and cosines [tokens, depth].

    The two halves (a, b) of each head become (a cos - b sin, b cos + a sin).
    """
    depth = tf.shape(sinusoids)[1]
    first, second = tf.split(tf.reshape(x, [tf.shape(x)[0], -1, depth]), 2, axis=2)
    sin, cos = tf.split(sinusoids[:, None], 2, axis=2)
    rotated = tf.concat([first * cos - second * sin, second * cos + first * sin], 2)
    return tf.reshape(rotated, tf.shape(x))
