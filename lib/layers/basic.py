"""Layers that treat each token alone. Activations are [tokens, width]."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from . import kernels
from .mode import Mode
from .weights import Scope


class Dense:
    def __init__(self, scope: Scope, inputs: int, outputs: int, bias: bool, relu: bool = False) -> None:
        self.kernel, self.relu = scope.kernel(inputs, outputs), relu
        self.bias = scope.bias(outputs) if bias else None

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        kernel, bias = mode.cast(self.kernel), None if self.bias is None else mode.cast(self.bias)
        is_tuned = mode.fuse and x.shape.rank == 2
        if is_tuned and mode.dtype == tf.bfloat16 and bias is not None:
            return _affine_bfloat16(x, kernel, bias, self.relu)
        if is_tuned and mode.dtype == tf.float32 and min(kernel.shape) >= 256:
            x = _multiply(x, kernel) if max(kernel.shape) <= 512 else tf.matmul(x, kernel)
            # The extra axis keeps the bias out of the product: oneDNN's fused kernel is the slower one at this size.
            x = x if bias is None else tf.squeeze(tf.nn.bias_add(tf.expand_dims(x, 0), bias), 0)
            return tf.nn.relu(x) if self.relu else x
        return _affine(x, kernel, bias, self.relu)


def _affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, relu: bool) -> tf.Tensor:
    x = tf.matmul(x, kernel)
    x = x if bias is None else tf.nn.bias_add(x, bias)
    return tf.nn.relu(x) if relu else x


def _affine_bfloat16(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, relu: bool) -> tf.Tensor:
    """TensorFlow's own gradients for a bias and for ReLU take several times as long in bfloat16."""

    @tf.custom_gradient
    def affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> Any:
        y = _affine(x, kernel, bias, relu)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            slope = tf.convert_to_tensor(upstream)
            slope = tf.ensure_shape(kernels.compiled(kernels.relu_gradient)(slope, y) if relu else slope, y.shape)
            total = tf.ones([1, tf.shape(slope)[0]], slope.dtype) @ slope
            return tf.matmul(slope, kernel, transpose_b=True), tf.matmul(x, slope, transpose_a=True), total[0]

        return y, gradient

    return affine(x, kernel, bias)


@tf.custom_gradient
def _multiply(x: tf.Tensor, kernel: tf.Tensor) -> Any:
    """Sums the kernel's gradient over up to eight slices of the tokens.

    oneDNN does not block a float32 product whose result is this small, and all the tokens overflow its cache.
    """

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        count = tf.bitwise.bitwise_or(tf.shape(x)[0], 8)
        count = tf.bitwise.bitwise_and(count, -count)  # The lowest bit that is set.
        slices = (tf.reshape(y, [count, -1, size]) for y, size in zip((x, upstream), kernel.shape))
        return tf.matmul(upstream, kernel, transpose_b=True), tf.reduce_sum(tf.matmul(*slices, transpose_a=True), 0)

    return tf.matmul(x, kernel), gradient


class Norm:
    def __init__(self, scope: Scope, width: int, epsilon: float = kernels.NORM_EPSILON) -> None:
        self.scale, self.bias = scope.scale(width), scope.bias(width)
        self.formula = kernels.layer_norm_with(epsilon)

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        return mode.run(self.formula, x, mode.exact(self.scale), mode.exact(self.bias))


class Dropout:
    """A pure function of the tokens' keys, so ranks, lanes and layouts all drop the same elements."""

    def __init__(self, scope: Scope, rate: float) -> None:
        self.salt, self.rate = scope.salt, rate

    def is_on(self, mode: Mode) -> bool:
        return mode.training and self.rate > 0

    def __call__(self, x: tf.Tensor, keys: tf.Tensor, mode: Mode, add: tf.Tensor | None = None) -> tf.Tensor:
        if not self.is_on(mode):
            return x if add is None else x + add
        constants = [keys, tf.constant(self.salt, tf.uint32), tf.constant(self.rate, tf.float32)]
        if add is None:
            return mode.run(kernels.dropout, x, constants=constants)
        return mode.run(kernels.dropout_add, x, add, constants=constants)


class FeedForward:
    def __init__(self, scope: Scope, width: int, inner: int, kind: str, bias: bool, dropout: float) -> None:
        self.expand = Dense(scope / "expand", width, inner, bias, relu=kind == "conv_relu")
        self.gate = Dense(scope / "gate", width, inner, bias) if kind == "swiglu" else None
        self.activation = {"swish": kernels.swish, "gelu": kernels.gelu}.get(kind)
        self.dropout = Dropout(scope / "inner", dropout)
        self.output = Dense(scope / "output", inner, width, bias)

    def __call__(self, x: tf.Tensor, keys: tf.Tensor, mode: Mode) -> tf.Tensor:
        inner = self.expand(x, mode)
        if self.gate:
            inner = mode.run(kernels.swiglu, self.gate(x, mode), inner)
        elif self.activation:
            inner = mode.run(self.activation, inner)
        return self.output(self.dropout(inner, keys, mode), mode)


class Residual:
    """Wraps a sublayer in the order that `steps` spells: l(ayer), d(ropout), a(dd the input), n(orm)."""

    def __init__(self, scope: Scope, width: int, steps: str, dropout: float, epsilon: float) -> None:
        self.steps = steps.replace("da", "+")  # One kernel does both.
        self.norm = Norm(scope / "norm", width, epsilon) if "n" in steps else None
        self.dropout = Dropout(scope, dropout)

    def __call__(self, x: tf.Tensor, layer: Callable[[tf.Tensor], tf.Tensor], keys: tf.Tensor, mode: Mode) -> tf.Tensor:
        y = x
        for step in self.steps:
            if step == "l":
                y = layer(y)
            elif step == "a":
                y += x
            elif step == "n" and self.norm:
                y = self.norm(y, mode)
            else:
                y = self.dropout(y, keys, mode, add=x if step == "+" else None)
        return y


def sinusoids(positions: tf.Tensor, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    """[positions, 2 x frequencies]: all the sines, then all the cosines."""
    angles = tf.cast(positions, tf.float32)[:, None] * frequencies.astype(np.float32)
    return tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], 1), dtype)
