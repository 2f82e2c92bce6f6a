"""The output layer and its losses, fused so that the logits of a whole batch never exist.

Passes over the logits are costly, so the gradient is kept close to the bare softmax. Tokens' weights scale the narrow
activations instead, and what label smoothing gives to every word is linear, so it comes from the table's sum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.voc import BOS
from . import kernels
from .mode import Mode

_MIN_CHUNK = 128
_LARGE_VOCABULARY = 1 << 14  # No chunk of its logits stays in the cache.
_TINY = 1e-37  # Near the least normal float32.
Tensors = list[tf.Tensor]


class _Terms(NamedTuple):
    """A loss for each row. Its gradient for the logits is `scale` x `slope`."""

    losses: Any  # [rows, 1]
    slope: Any  # [rows, vocabulary]
    scale: Any = 1.0
    others: tuple[tf.Tensor, ...] = ()  # The gradients for its other inputs.


class OutputLayer:
    """Its losses are weighted sums over tokens. `smoothing` is shared evenly between the wrong labels.

    With `ban_bos`, it acts as if the vocabulary lacked BOS: that gets no probability, no smoothing and no gradient.
    """

    def __init__(self, table: tf.Variable, bias: tf.Variable | None, size: int, ban_bos: bool = False) -> None:
        self.table, self.bias, self.size = table, bias, size
        self.ban_bos = ban_bos

    def logits(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Float32 [tokens, vocabulary]."""
        return tf.cast(_logits(x, *self._weights(mode.cast)), tf.float32)

    def loss(
        self, x: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, mode: Mode, bonus: Any = None
    ) -> tf.Tensor:
        """The cross-entropy. A `bonus` [tokens] is the logarithm of what is added to the right label's probability."""
        pulled = _pulled_in_place if mode.fuse else _pulled

        def terms(logits: tf.Tensor, labels: tf.Tensor, full: float, bonus: Any = None) -> _Terms:
            shares, log_total, right = _softmax(logits, labels, mode)
            if bonus is None:
                return _Terms(log_total - full * right, pulled(shares, labels, full))
            odds = bonus - (right - log_total)  # The label pulls on the logits only as far as they explain it.
            pull = full * tf.sigmoid(-odds)
            losses, scale = log_total - full * (right + tf.nn.softplus(odds)), 1 - full + pull
            return _Terms(losses, pulled(shares, labels, pull / (scale + _TINY)), scale, (pull - full,))

        return self._fused(terms, [x], [] if bonus is None else [bonus[:, None]], labels, weights, smoothing, mode)

    def r_drop_loss(
        self, passes: Tensors, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, strength: float, mode: Mode
    ) -> tf.Tensor:
        """Half of: two passes' cross-entropies, plus `strength` times the KL divergences between them."""
        divergence = kernels.compiled(_divergence) if mode.fuse else _divergence

        def terms(logits: tf.Tensor, labels: tf.Tensor, full: float) -> _Terms:
            shares, log_total, right = _softmax(logits, labels, mode)
            penalty, slope = divergence(logits, shares, labels, tf.constant(full), tf.constant(strength))
            return _Terms(log_total - full * right + penalty, slope)

        return self._fused(terms, passes, [], labels, weights / 2, smoothing, mode)

    def _fused(
        self,
        formula: Callable[..., _Terms],
        passes: Tensors,
        others: Tensors,
        labels: tf.Tensor,
        weights: tf.Tensor,
        smoothing: float,
        mode: Mode,
    ) -> tf.Tensor:
        """`formula(logits, labels, the label's share beyond any word's, *others)` gets the passes' rows in turns."""
        allowed = [y[BOS + 1 :] if self.ban_bos else y for y in self._weights(mode.exact)]
        wrong = smoothing / (allowed[0].shape[0] - 1)
        count = 1 + len(others)
        x = tf.reshape(tf.stack(passes, 1), [-1, passes[0].shape[1]])
        labels, weights = (tf.reshape(tf.stack([y] * len(passes), 1), [-1, 1]) for y in (labels, weights))

        @tf.custom_gradient
        def fused(*variables: tf.Tensor) -> Any:
            (x, *others), layer = variables[:count], variables[count:]

            def chunk(part: slice) -> tuple[Tensors, Tensors]:
                """The gradients of the inputs, and the sums: the loss, then the layer's gradients."""
                rows, ids, weight = x[part], labels[part], weights[part]
                terms = formula(_logits(rows, *layer), ids, 1 - smoothing - wrong, *(other[part] for other in others))
                slope, scale = (tf.cast(y, x.dtype) for y in (terms.slope, weight * terms.scale))
                sums = [tf.reduce_sum(weight * terms.losses), tf.matmul(slope, scale * rows, transpose_a=True)]
                sums += [tf.matmul(scale, slope, transpose_a=True)[0] for _ in layer[1:]]
                return [scale * tf.matmul(slope, layer[0]), *(weight * other for other in terms.others)], sums

            size = len(passes) * _chunk_size(*layer[0].shape)
            own, (loss, *shared) = _over_chunks(chunk, [x, *others], size) if mode.fuse else chunk(slice(None))

            def gradient(upstream: tf.Tensor) -> Tensors:
                pairs = zip(own + shared, variables)
                return [tf.ensure_shape(tf.cast(upstream * tf.cast(s, tf.float32), v.dtype), v.shape) for s, v in pairs]

            return tf.ensure_shape(loss, []), gradient

        every = _logits(tf.cast(x, tf.float32), *(tf.reduce_sum(y, 0, True) for y in allowed))
        return fused(x, *others, *self._weights(mode.cast)) - wrong * tf.reduce_sum(weights * every)

    def _weights(self, read: Callable[[tf.Variable], tf.Tensor]) -> Tensors:
        table = read(self.table)
        if table.shape[0] > self.size:  # Shared with a larger source vocabulary.
            table = table[: self.size]
        bias = None if self.bias is None else read(self.bias)
        if self.ban_bos:
            # It is finite, as differences of logits must be, and below the search's NEVER where the type has room.
            banned = tf.constant(-3e4 if table.dtype == tf.float16 else -1e31, table.dtype)
            bias = tf.where(tf.range(self.size) == BOS, banned, tf.zeros_like(banned) if bias is None else bias)
        return [table] if bias is None else [table, bias]


def _logits(x: tf.Tensor, table: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    logits = tf.matmul(x, table, transpose_b=True)
    return logits if bias is None else tf.nn.bias_add(logits, bias)


def _chunk_size(words: int, width: int) -> int:
    """Small chunks stay in the cache, but each one adds to the table's whole gradient, which is as large
    as the logits of `width` tokens."""
    return max(_MIN_CHUNK * (2 if words > _LARGE_VOCABULARY else 1), width)


def _over_chunks(chunk: Any, inputs: Tensors, size: int) -> tuple[Tensors, Tensors]:
    count = (tf.shape(inputs[0])[0] + size - 1) // size
    plus = tf.add if inputs[0].dtype == tf.float32 else kernels.compiled(_add_narrow)

    def add(index: tf.Tensor, arrays: list[tf.TensorArray], sums: Tensors) -> Any:
        parts, terms = chunk(slice(index * size, (index + 1) * size))
        sums = [tf.ensure_shape(plus(total, term), total.shape) for total, term in zip(sums, terms)]
        return index + 1, [array.write(index, part) for array, part in zip(arrays, parts)], sums

    parts, sums = chunk(slice(0, size))
    arrays = [tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=[None, x.shape[1]]) for x in inputs]
    start = (1, [array.write(0, part) for array, part in zip(arrays, parts)], [tf.cast(x, tf.float32) for x in sums])
    _, arrays, sums = tf.while_loop(lambda index, *_: index < count, add, start, parallel_iterations=1)
    return [array.concat() for array in arrays], sums


def _add_narrow(total: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
    return total + tf.cast(term, total.dtype)


def _softmax(logits: tf.Tensor, labels: tf.Tensor, mode: Mode) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The probabilities, the logarithm of each row's sum of exponentials, and the labels' logits.

    oneDNN's softmax takes a third of the time of XLA's, but keeps its sum to itself. The label's probability gives
    that away down to `_TINY`, so there a token's reported loss stops at 85. The gradient is exact beyond that.
    """
    if not (mode.fuse and logits.dtype == tf.bfloat16):
        logits = tf.cast(logits, tf.float32)
    right = tf.cast(tf.gather(logits, labels, batch_dims=1), tf.float32)
    if not mode.fuse:
        log_total = tf.reduce_logsumexp(logits, 1, keepdims=True)
        return tf.exp(logits - log_total), log_total, right
    with tf.control_dependencies([right]):  # Each buffer's last reader can overwrite it.
        shares = tf.nn.softmax(logits)
    log_total = right - tf.math.log(tf.cast(tf.gather(shares, labels, batch_dims=1), tf.float32) + _TINY)
    with tf.control_dependencies([log_total]):
        return tf.identity(shares), log_total, right


def _pulled(slope: tf.Tensor, labels: tf.Tensor, pull: Any) -> tf.Tensor:
    """Less `pull` at each row's label. That cancels most of the slope, so it must precede any rounding to 16 bits."""
    return slope - tf.where(labels == tf.range(tf.shape(slope)[1]), pull, 0.0)


def _pulled_in_place(shares: tf.Tensor, labels: tf.Tensor, pull: Any) -> tf.Tensor:
    """The same outside XLA, for probabilities, which it overwrites. TensorFlow's scatters would copy them.

    In bfloat16 a likely label's own probability is too coarse to subtract from, but the sum of the others is not.
    """
    shape = tf.shape(shares)
    places, pull = tf.range(0, tf.size(shares), shape[1]) + labels[:, 0], tf.broadcast_to(pull, tf.shape(labels))

    def at_labels(operation: Callable[..., tf.Tensor], x: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(operation(x=tf.reshape(x, [-1]), i=places, v=tf.cast(values[:, 0], x.dtype)), shape)

    if shares.dtype == tf.float32:
        return at_labels(tf.raw_ops.InplaceSub, shares, pull)
    others = at_labels(tf.raw_ops.InplaceUpdate, shares, tf.zeros_like(pull))
    rest = tf.cast(others @ tf.ones([shape[1], 1], others.dtype), tf.float32)
    return at_labels(tf.raw_ops.InplaceUpdate, others, 1 - pull - rest)


def _divergence(
    logits: tf.Tensor, shares: tf.Tensor, labels: tf.Tensor, pull: tf.Tensor, strength: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """For each row of a pair: its part of the two KL divergences, and the slope of both with its cross-entropy.

    The divergences add up to the sum of (p - q) x (the difference of the logits).
    """
    shape, signed = tf.shape(logits), strength * tf.constant([[1.0], [-1.0]])
    dtype = logits.dtype
    logits, shares = (tf.reshape(tf.cast(x, tf.float32), [-1, 2, shape[1]]) for x in (logits, shares))
    lead, surplus = logits[:, 0] - logits[:, 1], shares[:, :1] - shares[:, 1:]
    mean_lead = tf.linalg.matvec(shares, lead)[..., None]
    slope = shares + signed * (shares * (lead[:, None] - mean_lead) + surplus)
    return tf.reshape(signed * mean_lead, [-1, 1]), tf.cast(_pulled(tf.reshape(slope, shape), labels, pull), dtype)
