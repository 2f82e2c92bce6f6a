"""The output layer and its losses, fused so that the logits of a whole batch never exist.

A token's cross-entropy is the logarithm of its sum of exponentials, less a weighted sum of its logits. The second part
is linear, so it comes straight from the table. The first has the softmax as its gradient, and needs no other pass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from . import kernels
from .mode import Mode

_MIN_CHUNK = 128
Tensors = list[tf.Tensor]


class _Terms(NamedTuple):
    """The part of a loss that is not linear in the logits. Its gradient for them is `scale` x `slope`."""

    loss: Any
    slope: Any  # [rows, vocabulary]
    scale: Any  # [rows, 1]
    others: Tensors  # The gradients for its other inputs.


class OutputLayer:
    """Its losses are weighted sums over tokens. `smoothing` is shared evenly between the wrong labels."""

    def __init__(self, table: tf.Variable, bias: tf.Variable | None, size: int) -> None:
        self.table, self.bias, self.size = table, bias, size

    def logits(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Float32 [tokens, vocabulary]."""
        return _logits(x, *self._weights(mode.cast))

    def loss(
        self, x: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, mode: Mode, bonus: Any = None
    ) -> tf.Tensor:
        """The cross-entropy. A `bonus` [tokens] is the logarithm of what is added to the right label's probability."""
        linear, right, full = self._linear_part(x, labels, weights, smoothing, mode)

        def terms(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, margin: Any = None) -> _Terms:
            shares, log_total = _softmax(logits, labels)
            if margin is None:
                return _Terms(tf.reduce_sum(weights * log_total), shares, weights, [])
            odds = margin + log_total  # The label pulls on the logits only as far as they explain it.
            relief = -full * weights * tf.sigmoid(odds)
            loss = tf.reduce_sum(weights * (log_total - full * tf.nn.softplus(odds)))
            return _Terms(loss, shares, weights + relief, [relief])

        inputs = [x] if bonus is None else [x, (bonus - right)[:, None]]
        return self._fused(terms, inputs, [labels, weights[:, None]], mode) - linear

    def r_drop_loss(
        self, passes: Tensors, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, strength: float, mode: Mode
    ) -> tf.Tensor:
        """Half of: two passes' cross-entropies, plus `strength` times the KL divergences between them."""
        mean = tf.add_n([tf.cast(x, tf.float32) for x in passes]) / 2
        linear = self._linear_part(mean, labels, weights, smoothing, mode)[0]
        divergence = kernels.compiled(_divergence) if mode.fuse else _divergence

        def terms(logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> _Terms:
            shares, log_total = _softmax(logits, tf.reshape(labels, [-1]))
            penalty, slope = divergence(logits, shares, tf.constant(strength))
            weights = tf.reshape(weights, [-1, 1])
            return _Terms(tf.reduce_sum(weights * (log_total + penalty)), slope, weights, [])

        constants = [tf.stack([x, x], 1) for x in (labels, weights / 2)]
        return self._fused(terms, [tf.concat(passes, 1)], constants, mode) - linear

    def _linear_part(
        self, x: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor, float]:
        """The logits' sum under the smoothed labels; the right labels' logits; and their weight beyond any label's."""
        x, (table, *bias) = tf.cast(x, tf.float32), self._weights(mode.exact)
        wrong = smoothing / (self.size - 1)
        right, every = tf.reduce_sum(x * tf.gather(table, labels), 1), tf.reduce_sum(x * tf.reduce_sum(table, 0), 1)
        if bias:
            right, every = right + tf.gather(bias[0], labels), every + tf.reduce_sum(bias[0])
        full = 1 - smoothing - wrong
        return tf.reduce_sum(weights * (full * right + wrong * every)), right, full

    def _fused(self, formula: Callable[..., _Terms], inputs: Tensors, constants: Tensors, mode: Mode) -> tf.Tensor:
        """The loss of `formula(logits, *constants, *inputs[1:])`.

        `inputs[0]` may hold several passes side by side, whose logits then alternate.
        """
        count = len(inputs)

        @tf.custom_gradient
        def fused(*variables: tf.Tensor) -> Any:
            (x, *others), layer = variables[:count], variables[count:]

            def chunk(part: slice) -> tuple[Tensors, Tensors]:
                """The gradients of the inputs, and the sums: the loss, then the layer's gradients."""
                rows = tf.reshape(x[part], [-1, layer[0].shape[1]])
                terms = formula(_logits(rows, *layer), *(values[part] for values in [*constants, *others]))
                slope, scale = tf.cast(terms.slope, x.dtype), tf.cast(terms.scale, x.dtype)
                sums = [terms.loss, tf.matmul(slope, scale * rows, transpose_a=True)]
                sums += [tf.matmul(scale, slope, transpose_a=True)[0] for _ in layer[1:]]
                x_slope = tf.reshape(scale * tf.matmul(slope, layer[0]), [-1, x.shape[1]])
                return [x_slope, *terms.others], [tf.cast(term, tf.float32) for term in sums]

            own, (loss, *shared) = _over_chunks(chunk, [x, *others]) if mode.fuse else chunk(slice(None))

            def gradient(upstream: tf.Tensor) -> Tensors:
                pairs = zip(own + shared, variables)
                return [tf.ensure_shape(tf.cast(upstream * tf.cast(s, tf.float32), v.dtype), v.shape) for s, v in pairs]

            return tf.ensure_shape(loss, []), gradient

        return fused(*inputs, *self._weights(mode.cast))

    def _weights(self, read: Callable[[tf.Variable], tf.Tensor]) -> Tensors:
        table = read(self.table)
        if table.shape[0] > self.size:  # Shared with a larger source vocabulary.
            table = table[: self.size]
        return [table] if self.bias is None else [table, read(self.bias)]


def _logits(x: tf.Tensor, table: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    logits = tf.matmul(x, table, transpose_b=True)
    return tf.cast(logits if bias is None else tf.nn.bias_add(logits, bias), tf.float32)


def _over_chunks(chunk: Any, inputs: Tensors) -> tuple[Tensors, Tensors]:
    """Small chunks stay in the cache, but each one adds to the table's whole gradient, which is as large
    as the logits of `width` tokens."""
    size = max(_MIN_CHUNK, inputs[0].shape[1])
    count = (tf.shape(inputs[0])[0] + size - 1) // size

    def add(index: tf.Tensor, arrays: list[tf.TensorArray], sums: Tensors) -> Any:
        parts, terms = chunk(slice(index * size, (index + 1) * size))
        sums = [tf.ensure_shape(total + term, total.shape) for total, term in zip(sums, terms)]
        return index + 1, [array.write(index, part) for array, part in zip(arrays, parts)], sums

    parts, sums = chunk(slice(0, size))
    arrays = [tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=[None, x.shape[1]]) for x in inputs]
    start = (1, [array.write(0, part) for array, part in zip(arrays, parts)], sums)
    _, arrays, sums = tf.while_loop(lambda index, *_: index < count, add, start, parallel_iterations=1)
    return [array.concat() for array in arrays], sums


def _softmax(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The probabilities, and the logarithm of each row's sum of exponentials, which any one of them gives away.

    The label's is used, so a token's reported loss stops at 85. The gradient does not depend on that.
    """
    shares = tf.nn.softmax(logits)
    logit, share = (tf.gather(x, labels[:, None], batch_dims=1) for x in (logits, shares))
    return shares, logit - tf.math.log(share + 1e-37)


def _divergence(logits: tf.Tensor, shares: tf.Tensor, strength: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each row of a pair: its part of the two KL divergences, and the shares plus the gradient of both.

    The divergences add up to the sum of (p - q) x (the difference of the logits).
    """
    shape, signed = tf.shape(logits), strength * tf.constant([[1.0], [-1.0]])
    logits, shares = (tf.reshape(x, [-1, 2, shape[1]]) for x in (logits, shares))
    lead, surplus = logits[:, 0] - logits[:, 1], shares[:, :1] - shares[:, 1:]
    mean_lead = tf.linalg.matvec(shares, lead)[..., None]
    slope = shares + signed * (shares * (lead[:, None] - mean_lead) + surplus)
    return tf.reshape(signed * mean_lead, [-1, 1]), tf.reshape(slope, shape)
