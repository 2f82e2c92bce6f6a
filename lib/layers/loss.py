"""The output layer and its losses, fused so that the logits of a whole batch never exist."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from . import kernels
from .mode import Mode

_MIN_CHUNK = 128
_LARGE_VOCABULARY = 1 << 14  # No chunk of its logits stays in the cache.
Tensors = list[tf.Tensor]


class OutputLayer:
    """Its losses are weighted sums over tokens. `smoothing` is shared evenly between the wrong labels."""

    def __init__(self, table: tf.Variable, bias: tf.Variable | None, size: int) -> None:
        self.table, self.bias, self.size = table, bias, size

    def logits(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Float32 [tokens, vocabulary]."""
        return tf.cast(_logits(x, *self._weights(mode)), tf.float32)

    def loss(
        self, x: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, mode: Mode, bonus: Any = None
    ) -> tf.Tensor:
        """The cross-entropy. A `bonus` [tokens] is the logarithm of what is added to the right label's probability."""
        inputs = [x] if bonus is None else [x, bonus[:, None]]
        return self._fused(_cross_entropy, inputs, [labels, weights], [smoothing], mode)

    def r_drop_loss(
        self, passes: Tensors, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, strength: float, mode: Mode
    ) -> tf.Tensor:
        """Half of: two passes' cross-entropies, plus `strength` times the KL divergences between them."""
        return self._fused(_r_drop, [tf.concat(passes, 1)], [labels, weights], [smoothing, strength], mode)

    def _fused(
        self, formula: kernels.Formula, inputs: Tensors, constants: Tensors, numbers: Sequence[float], mode: Mode
    ) -> tf.Tensor:
        """`formula(logits, *constants, *numbers, *inputs[1:])` gives the loss, and its gradient for the logits and
        the other inputs. `inputs[0]` may hold several passes side by side, whose logits then alternate."""
        formula, count = kernels.compiled(formula) if mode.fuse else formula, len(inputs)

        @tf.custom_gradient
        def fused(*variables: tf.Tensor) -> Any:
            (x, *others), layer = variables[:count], variables[count:]

            def chunk(part: slice) -> tuple[Tensors, Tensors]:
                """The gradients of the inputs, and the sums: the loss, then the layer's gradients."""
                rows = tf.reshape(x[part], [-1, layer[0].shape[1]])
                arguments = [*(c[part] for c in constants), *map(tf.constant, numbers), *(o[part] for o in others)]
                loss, slope, *rest = formula(_logits(rows, *layer), *arguments)
                sums = [loss, tf.matmul(slope, rows, transpose_a=True), tf.reduce_sum(slope, 0)]
                x_slope = tf.reshape(tf.matmul(slope, layer[0]), [-1, x.shape[1]])
                return [x_slope, *rest], [tf.cast(term, tf.float32) for term in sums[: 1 + len(layer)]]

            own, (loss, *shared) = _over_chunks(chunk, [x, *others], self.size) if mode.fuse else chunk(slice(None))

            def gradient(upstream: tf.Tensor) -> Tensors:
                pairs = zip(own + shared, variables)
                return [tf.ensure_shape(tf.cast(upstream * tf.cast(s, tf.float32), v.dtype), v.shape) for s, v in pairs]

            return tf.ensure_shape(loss, []), gradient

        return fused(*inputs, *self._weights(mode))

    def _weights(self, mode: Mode) -> Tensors:
        table = mode.cast(self.table)
        if table.shape[0] > self.size:  # Shared with a larger source vocabulary.
            table = table[: self.size]
        return [table] if self.bias is None else [table, mode.cast(self.bias)]


def _logits(x: tf.Tensor, table: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    logits = tf.matmul(x, table, transpose_b=True)
    return logits if bias is None else tf.nn.bias_add(logits, bias)


def _over_chunks(chunk: Any, inputs: Tensors, words: int) -> tuple[Tensors, Tensors]:
    """Small chunks stay in the cache, but each one adds to the table's whole gradient, which is as large
    as the logits of `width` tokens."""
    size = max(_MIN_CHUNK * (2 if words > _LARGE_VOCABULARY else 1), inputs[0].shape[1])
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


def _softmax(wide: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The probabilities, and the logarithm of each row's sum of exponentials."""
    top = tf.reduce_max(wide, 1, keepdims=True)
    powers = tf.exp(wide - top)
    total = tf.reduce_sum(powers, 1, keepdims=True)
    return powers * (1 / total), top + tf.math.log(total)


def _cross_entropy(
    logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: tf.Tensor, bonus: tf.Tensor | None = None
) -> tuple[tf.Tensor, ...]:
    wide, size, weights = tf.cast(logits, tf.float32), tf.shape(logits)[1], weights[:, None]
    wrong = smoothing / tf.cast(size - 1, tf.float32)
    extra = full = 1 - smoothing - wrong
    shares, log_total = _softmax(wide)
    right = tf.gather(wide, labels[:, None], batch_dims=1)
    losses = log_total - extra * right - wrong * tf.reduce_sum(wide, 1, keepdims=True)
    if bonus is not None:  # The label pulls on the logits only as far as they explain it.
        odds = bonus - (right - log_total)
        losses -= full * tf.nn.softplus(odds)
        extra = full * tf.sigmoid(-odds)
        shares *= 1 - full + extra
    slope = (shares - tf.where(labels[:, None] == tf.range(size), extra + wrong, wrong)) * weights
    results = tf.reduce_sum(losses * weights), tf.cast(slope, logits.dtype)
    return results if bonus is None else (*results, (extra - full) * weights)


def _r_drop(
    logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: tf.Tensor, strength: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The two divergences add up to the sum of (p - q) x (the difference of the logits)."""
    wide, shape = tf.cast(logits, tf.float32), [-1, 2, tf.shape(logits)[1]]
    labels, weights = (tf.reshape(tf.stack([x, x], 1), [-1]) for x in (labels, weights / 2))
    loss, slope = _cross_entropy(wide, labels, weights, smoothing)
    shares = _softmax(wide)[0]
    lead, surplus = (x - tf.reshape(tf.reverse(tf.reshape(x, shape), [1]), tf.shape(x)) for x in (wide, shares))
    mean_lead, scale = tf.reduce_sum(shares * lead, 1, keepdims=True), strength * weights[:, None]
    slope += scale * (shares * (lead - mean_lead) + surplus)
    return loss + tf.reduce_sum(scale * mean_lead), tf.cast(slope, logits.dtype)
