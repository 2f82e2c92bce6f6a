"""Layers that treat each token alone. Activations are [tokens, width]."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from . import kernels
from .mode import Mode
from .weights import Scope

_MIN_WIDE_KERNEL = 256  # From this size on both axes, a float32 product is faster with its bias added apart.
_MAX_SLICED_KERNEL = 512  # Up to this size on both axes, its kernel's gradient is faster in slices of the tokens.
_MAX_TOKEN_SLICES = 8  # This must be a power of two.
_DROPOUT_AND_ADD = "+"  # This stands for the residual steps "da", which one kernel does together.


class Dense:
    """A dense layer computes x W + b, with the bias b only if `bias`, and then a ReLU if `relu`."""

    def __init__(self, scope: Scope, inputs: int, outputs: int, bias: bool, relu: bool = False) -> None:
        self.kernel = scope.kernel(inputs, outputs)
        self.bias = scope.bias(outputs) if bias else None
        self.relu = relu

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Maps `x` [tokens, inputs] to [tokens, outputs]. The three ways of doing so differ only in speed."""
        kernel = mode.cast(self.kernel)
        bias = None if self.bias is None else mode.cast(self.bias)
        if mode.fuse and x.shape.rank == 2:
            if mode.dtype == tf.bfloat16 and bias is not None:
                return _affine_bfloat16(x, kernel, bias, self.relu)
            if mode.dtype == tf.float32 and min(kernel.shape) >= _MIN_WIDE_KERNEL:
                return _affine_wide_float32(x, kernel, bias, self.relu)
        return _affine(x, kernel, bias, self.relu)


def _affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, relu: bool) -> tf.Tensor:
    y = tf.matmul(x, kernel)
    if bias is not None:
        y = tf.nn.bias_add(y, bias)
    return tf.nn.relu(y) if relu else y


def _affine_bfloat16(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, relu: bool) -> tf.Tensor:
    """Computes `_affine` with its own gradient: TensorFlow's for a bias and ReLU take several times as long here."""

    @tf.custom_gradient
    def affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> Any:
        y = _affine(x, kernel, bias, relu)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            gradient = tf.convert_to_tensor(upstream)
            if relu:
                gradient = kernels.compiled(kernels.relu_gradient)(gradient, y)
            gradient = tf.ensure_shape(gradient, y.shape)
            sum_over_tokens = tf.ones([1, tf.shape(gradient)[0]], gradient.dtype) @ gradient
            x_gradient = tf.matmul(gradient, kernel, transpose_b=True)
            kernel_gradient = tf.matmul(x, gradient, transpose_a=True)
            return x_gradient, kernel_gradient, sum_over_tokens[0]

        return y, backward

    return affine(x, kernel, bias)


def _affine_wide_float32(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None, relu: bool) -> tf.Tensor:
    """Computes `_affine` in the way that oneDNN runs fastest for a large float32 kernel."""
    matmul = _matmul_with_sliced_gradient if max(kernel.shape) <= _MAX_SLICED_KERNEL else tf.matmul
    y = matmul(x, kernel)
    if bias is not None:
        # The extra axis keeps the bias out of the product: oneDNN's fused kernel is the slower one at this size.
        y = tf.squeeze(tf.nn.bias_add(tf.expand_dims(y, 0), bias), 0)
    return tf.nn.relu(y) if relu else y


@tf.custom_gradient
def _matmul_with_sliced_gradient(x: tf.Tensor, kernel: tf.Tensor) -> Any:
    """Computes `x @ kernel`, and sums the kernel's gradient over a few equal slices of the tokens.

    oneDNN does not block a float32 product whose result is this small, and all the tokens overflow its cache.
    """

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        inputs, outputs = kernel.shape
        # The lowest set bit is the largest power of two that divides both the token count and the limit.
        bits = tf.bitwise.bitwise_or(tf.shape(x)[0], _MAX_TOKEN_SLICES)
        slices = tf.bitwise.bitwise_and(bits, -bits)
        x_gradient = tf.matmul(upstream, kernel, transpose_b=True)
        x_slices = tf.reshape(x, [slices, -1, inputs])
        upstream_slices = tf.reshape(upstream, [slices, -1, outputs])
        return x_gradient, tf.reduce_sum(tf.matmul(x_slices, upstream_slices, transpose_a=True), 0)

    return tf.matmul(x, kernel), backward


class Norm:
    """Layer normalisation, with a learnt scale and bias."""

    def __init__(self, scope: Scope, width: int, epsilon: float = kernels.NORM_EPSILON) -> None:
        self.scale = scope.scale(width)
        self.bias = scope.bias(width)
        self.formula = kernels.layer_norm_with(epsilon)

    def __call__(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Normalises each token of `x` [tokens, width]."""
        return mode.run(self.formula, x, mode.exact(self.scale), mode.exact(self.bias))


class Dropout:
    """Dropout is a pure function of the tokens' keys, so ranks, lanes and layouts all drop the same elements."""

    def __init__(self, scope: Scope, rate: float) -> None:
        self.salt = scope.salt
        self.rate = rate

    def is_on(self, mode: Mode) -> bool:
        """Tells whether anything is dropped in that `mode`."""
        return mode.training and self.rate > 0

    def __call__(
        self, x: tf.Tensor, dropout_keys: tf.Tensor, mode: Mode, residual: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Drops elements of `x` [tokens, width] by `dropout_keys` [tokens], and then adds any `residual`."""
        if not self.is_on(mode):
            return x if residual is None else x + residual
        constants = [dropout_keys, tf.constant(self.salt, tf.uint32), tf.constant(self.rate, tf.float32)]
        if residual is None:
            return mode.run(kernels.dropout, x, constants=constants)
        return mode.run(kernels.dropout_add, x, residual, constants=constants)


class FeedForward:
    """The position-wise feed-forward network. Its `kind` is a value of hp `ffn_type`, and names the activation."""

    def __init__(self, scope: Scope, width: int, inner_width: int, kind: str, bias: bool, dropout: float) -> None:
        self.expand = Dense(scope / "expand", width, inner_width, bias, relu=kind == "conv_relu")
        self.gate = Dense(scope / "gate", width, inner_width, bias) if kind == "swiglu" else None
        self.activation = {"swish": kernels.swish, "gelu": kernels.gelu}.get(kind)
        self.dropout = Dropout(scope / "inner", dropout)
        self.output = Dense(scope / "output", inner_width, width, bias)

    def __call__(self, x: tf.Tensor, dropout_keys: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Maps `x` [tokens, width] through [tokens, inner width] back to [tokens, width]."""
        inner = self.expand(x, mode)
        if self.gate:
            swiglu = kernels.swiglu_without_onednn if mode.decoding and mode.dtype == tf.float32 else kernels.swiglu
            inner = mode.run(swiglu, self.gate(x, mode), inner)
        elif self.activation:
            inner = mode.run(self.activation, inner)
        return self.output(self.dropout(inner, dropout_keys, mode), mode)


class Residual:
    """Wraps a sublayer in the order that `steps` spells: l(ayer), d(ropout), a(dd the input), n(orm).

    So "ldan" is post-norm, and "nlda" is pre-norm.
    """

    def __init__(self, scope: Scope, width: int, steps: str, dropout: float, epsilon: float) -> None:
        self.steps = steps.replace("da", _DROPOUT_AND_ADD)
        self.norm = Norm(scope / "norm", width, epsilon) if "n" in steps else None
        self.dropout = Dropout(scope, dropout)

    def __call__(
        self, x: tf.Tensor, sublayer: Callable[[tf.Tensor], tf.Tensor], dropout_keys: tf.Tensor, mode: Mode
    ) -> tf.Tensor:
        """Takes `x` [tokens, width] through the steps, and returns the same shape."""
        y = x
        for step in self.steps:
            if step == "l":
                y = sublayer(y)
            elif step == "a":
                y += x
            elif step == "n" and self.norm:
                y = self.norm(y, mode)
            elif step == _DROPOUT_AND_ADD:
                y = self.dropout(y, dropout_keys, mode, residual=x)
            else:
                y = self.dropout(y, dropout_keys, mode)
        return y
