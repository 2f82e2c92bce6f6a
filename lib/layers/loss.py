"""The output layer and its cross-entropy, fused so that the logits of a whole batch never exist."""

from typing import Any

import tensorflow as tf

from . import kernels
from .mode import Mode

_MIN_CHUNK = 128


class OutputLayer:
    def __init__(self, table: tf.Variable, bias: tf.Variable | None, size: int) -> None:
        self.table, self.bias, self.size = table, bias, size

    def logits(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Float32 [tokens, vocabulary]."""
        return tf.cast(_logits(x, *self._weights(mode)), tf.float32)

    def loss(self, x: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, mode: Mode) -> tf.Tensor:
        """The weighted sum over tokens of the cross-entropy. Its gradient is computed along with it."""
        softmax = kernels.compiled(_softmax_loss) if mode.fuse else _softmax_loss

        @tf.custom_gradient
        def fused(x: tf.Tensor, *layer: tf.Tensor) -> Any:
            def chunk(part: slice) -> tuple[tf.Tensor, list[tf.Tensor]]:
                """The gradient of x, and the sums: the loss, then the layer's gradients."""
                loss, slope = softmax(_logits(x[part], *layer), labels[part], weights[part], tf.constant(smoothing))
                sums = [loss, tf.matmul(slope, x[part], transpose_a=True), tf.reduce_sum(slope, 0)]
                return tf.matmul(slope, layer[0]), [tf.cast(term, tf.float32) for term in sums[: 1 + len(layer)]]

            if mode.fuse:
                x_slope, (loss, *slopes) = _over_chunks(chunk, x)
            else:
                x_slope, (loss, *slopes) = chunk(slice(None))

            def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
                pairs = zip([x_slope, *slopes], [x, *layer])
                return [tf.ensure_shape(tf.cast(upstream * tf.cast(s, tf.float32), v.dtype), v.shape) for s, v in pairs]

            return tf.ensure_shape(loss, []), gradient

        return fused(x, *self._weights(mode))

    def _weights(self, mode: Mode) -> list[tf.Tensor]:
        table = mode.cast(self.table)
        if table.shape[0] > self.size:  # Shared with a larger source vocabulary.
            table = table[: self.size]
        return [table] if self.bias is None else [table, mode.cast(self.bias)]


def _logits(x: tf.Tensor, table: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    logits = tf.matmul(x, table, transpose_b=True)
    return logits if bias is None else tf.nn.bias_add(logits, bias)


def _over_chunks(chunk: Any, x: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Small chunks stay in the cache, but each one adds to the table's whole gradient, which is as large
    as the logits of `width` tokens."""
    size = max(_MIN_CHUNK, x.shape[1])
    count = (tf.shape(x)[0] + size - 1) // size

    def add(index: tf.Tensor, parts: tf.TensorArray, sums: list[tf.Tensor]) -> Any:
        part, terms = chunk(slice(index * size, (index + 1) * size))
        sums = [tf.ensure_shape(total + term, total.shape) for total, term in zip(sums, terms)]
        return index + 1, parts.write(index, part), sums

    part, sums = chunk(slice(0, size))
    parts = tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=[None, x.shape[1]])
    start = (1, parts.write(0, part), sums)
    _, parts, sums = tf.while_loop(lambda index, *_: index < count, add, start, parallel_iterations=1)
    return parts.concat(), sums


def _softmax_loss(
    logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss and its gradient. `smoothing` is shared evenly between the wrong labels."""
    wide, size = tf.cast(logits, tf.float32), tf.shape(logits)[1]
    wrong = smoothing / tf.cast(size - 1, tf.float32)
    extra = 1 - smoothing - wrong
    top = tf.reduce_max(wide, 1, keepdims=True)
    powers = tf.exp(wide - top)
    total = tf.reduce_sum(powers, 1, keepdims=True)
    right = tf.gather(wide, labels, batch_dims=1)
    losses = (top + tf.math.log(total))[:, 0] - extra * right - wrong * tf.reduce_sum(wide, 1)
    target = tf.where(labels[:, None] == tf.range(size), extra + wrong, wrong)
    slope = (powers * (1 / total) - target) * weights[:, None]
    return tf.reduce_sum(losses * weights), tf.cast(slope, logits.dtype)
