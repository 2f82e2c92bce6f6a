"""The output layer and its losses, fused so that the logits of a whole batch never exist.

For a token with the label y, the logits z = x T^T + b over V words, and p = softmax(z), label smoothing of s aims at
the distribution u + m * onehot(y). Every word gets u = s / (V - 1), and the label a further mass m = 1 - s - u.
With Z = sum(exp(z)), the cross-entropy is

    loss = (log Z - m * z[y]) - u * sum(z)

Passes over the logits are costly, so the gradient is kept close to the bare softmax. That of the bracket is
p - m * onehot(y), and is computed on the way forward. The last term is linear, so it comes from the table's sum and
needs no logits. The tokens' weights scale the narrow activations instead of the wide gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.ragged import WordSample
from ..data.voc import BOS
from . import kernels
from .mode import Mode

Tensors = list[tf.Tensor]
_MIN_CHUNK = 128
_LARGE_VOCABULARY = 1 << 14  # Beyond this size, no chunk of logits stays in the cache.
_TINY = 1e-37  # This is near the least normal float32.
_BANNED_LOGIT = -1e31  # This is finite, as differences of logits must be, and below the search's NEVER.


class _RowLosses(NamedTuple):
    """Each row's loss without the term u * sum(z). Its gradient for the logits is `scale` * `gradient`."""

    losses: Any  # [rows, 1]
    gradient: Any  # [rows, vocabulary]
    scale: Any = 1.0  # A number, or [rows, 1].
    extra_gradients: tuple[tf.Tensor, ...] = ()  # Each is [rows, 1], for an input beside the logits.


class _Softmax(NamedTuple):
    """The softmax of some rows of logits, with the two values of each row that a cross-entropy needs."""

    probs: Any  # [rows, vocabulary]: p.
    log_total: Any  # [rows, 1]: log Z.
    label_logits: Any  # [rows, 1]: z[y].


@dataclass(frozen=True)
class OutputLayer:
    """Turns states into logits over `size` words, or straight into a loss, which is a weighted sum over tokens.

    A loss's `smoothing` is divided evenly between the wrong labels. With `ban_bos`, the layer acts as if the
    vocabulary lacked BOS: that gets no probability, no smoothing and no gradient.
    """

    table: tf.Variable
    bias: tf.Variable | None
    size: int
    ban_bos: bool = False
    sample: WordSample | tuple[()] = ()

    def with_sample(self, sample: WordSample | tuple[()]) -> OutputLayer:
        """Returns the layer whose losses estimate the softmax's sum from a `sample` of words that holds all labels.

        An empty sample gives the exact softmax.
        """
        return replace(self, sample=sample)

    def logits(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Returns float32 logits [tokens, vocabulary] for `x` [tokens, width]."""
        return tf.cast(_logits(x, *self._parameters(mode.cast)), tf.float32)

    def loss(
        self, x: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, mode: Mode, bonus: Any = None
    ) -> tf.Tensor:
        """Returns the cross-entropy of `x` [tokens, width] for `labels` [tokens], summed with `weights` [tokens].

        A `bonus` [tokens] is the logarithm of what is added to the label's probability, as a pointer's copying is.
        """
        if bonus is None:
            return self._weighted_sum(partial(_cross_entropy, mode), [x], [], labels, weights, smoothing, mode)
        formula = partial(_cross_entropy_with_bonus, mode)
        return self._weighted_sum(formula, [x], [bonus[:, None]], labels, weights, smoothing, mode)

    def r_drop_loss(
        self, passes: Tensors, labels: tf.Tensor, weights: tf.Tensor, smoothing: float, strength: float, mode: Mode
    ) -> tf.Tensor:
        """Returns the R-Drop loss (Liang et al., 2021) of two `passes`, each [tokens, width], that predict p and q.

        A token's loss is (cross-entropy(p) + cross-entropy(q) + strength * (KL(p || q) + KL(q || p))) / 2.
        """
        formula = partial(_cross_entropy_with_r_drop, mode, strength)
        return self._weighted_sum(formula, passes, [], labels, weights / 2, smoothing, mode)

    def _weighted_sum(
        self,
        formula: Callable[..., _RowLosses],
        passes: Tensors,
        extras: Tensors,
        labels: tf.Tensor,
        weights: tf.Tensor,
        smoothing: float,
        mode: Mode,
    ) -> tf.Tensor:
        """Sums `formula(m, logits, labels, *extras)` over the tokens of all `passes`, and adds the smoothing's term.

        The formula gets the passes' rows in turns, so that a token's rows are neighbours in the same chunk.
        """
        allowed_words = self.size - 1 if self.ban_bos else self.size
        uniform_mass = smoothing / (allowed_words - 1)
        label_mass = 1 - smoothing - uniform_mass

        x = tf.reshape(tf.stack(passes, 1), [-1, passes[0].shape[1]])
        labels = _repeat_as_column(labels, len(passes))
        weights = _repeat_as_column(weights, len(passes))
        logit_sums = _logits(tf.cast(x, tf.float32), *self._summed_parameters(mode))

        parameters = self._parameters(mode.cast)
        if self.sample:
            parameters = _sampled_parameters(self.sample, *parameters)
            labels = tf.reshape(tf.searchsorted(self.sample.words, tf.reshape(labels, [-1])), [-1, 1])
        chunk_rows = len(passes) * _chunk_tokens(self.size, x.shape[1]) if mode.fuse else None
        loss = _fused_loss(partial(formula, label_mass), [x, *extras], parameters, labels, weights, chunk_rows)
        return loss - uniform_mass * tf.reduce_sum(weights * logit_sums)

    def _summed_parameters(self, mode: Mode) -> Tensors:
        """Returns the table [1, width] and any bias [1] whose logit is sum(z), the smoothing's term.

        A sample estimates this sum with the same words and weights as the softmax's. For a rare word the two gradients,
        p and -u, nearly cancel, and so does their noise.
        """
        parameters = self._parameters(mode.exact)
        if not self.sample:
            return [tf.reduce_sum(y[BOS + 1 :] if self.ban_bos else y, 0, keepdims=True) for y in parameters]
        words = self.sample.words
        multiples = tf.exp(self.sample.log_weights)
        if self.ban_bos:
            multiples = tf.where(words == BOS, 0.0, multiples)
        return [tf.tensordot(multiples[None], tf.gather(y, words), 1) for y in parameters]

    def _parameters(self, read: Callable[[tf.Variable], tf.Tensor]) -> Tensors:
        """Returns the table [size, width], and then the bias [size] if there is one or BOS is banned."""
        table = read(self.table)
        if table.shape[0] > self.size:  # The table is shared with a larger source vocabulary.
            table = table[: self.size]
        bias = None if self.bias is None else read(self.bias)
        if self.ban_bos:
            banned_logit = kernels.FLOAT16_LOW_LOGIT if table.dtype == tf.float16 else _BANNED_LOGIT
            banned = tf.constant(banned_logit, table.dtype)
            bias = tf.where(tf.range(self.size) == BOS, banned, tf.zeros_like(banned) if bias is None else bias)
        return [table] if bias is None else [table, bias]


def _sampled_parameters(sample: WordSample, table: tf.Tensor, bias: tf.Tensor | None = None) -> Tensors:
    """Returns the sample's rows of the table, and their bias, which includes the sample's weights."""
    log_weights = tf.cast(sample.log_weights, table.dtype)
    return [
        tf.gather(table, sample.words),
        log_weights if bias is None else log_weights + tf.gather(bias, sample.words),
    ]


def _logits(x: tf.Tensor, table: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    logits = tf.matmul(x, table, transpose_b=True)
    return logits if bias is None else tf.nn.bias_add(logits, bias)


def _repeat_as_column(values: tf.Tensor, times: int) -> tf.Tensor:
    """Returns `values` [tokens] as [tokens * times, 1], with each one's copies side by side."""
    return tf.reshape(tf.stack([values] * times, 1), [-1, 1])


def _cross_entropy(mode: Mode, label_mass: float, logits: tf.Tensor, labels: tf.Tensor) -> _RowLosses:
    """Returns the losses log Z - m * z[y], whose gradient is p - m * onehot(y)."""
    probs, log_total, label_logits = _softmax(logits, labels, mode)
    subtract = _subtract_at_labels_in_place if mode.fuse else _subtract_at_labels
    return _RowLosses(log_total - label_mass * label_logits, subtract(probs, labels, label_mass))


def _cross_entropy_with_bonus(
    mode: Mode, label_mass: float, logits: tf.Tensor, labels: tf.Tensor, bonus: tf.Tensor
) -> _RowLosses:
    """Returns the losses where the label's probability is p[y] + exp(bonus).

    With the log-odds o = bonus - log p[y], the logits explain the mass e = m * sigmoid(-o) of the label, and

        loss = log Z - m * (z[y] + softplus(o))
        d loss / d z = (1 - m + e) * p - e * onehot(y)
        d loss / d bonus = e - m
    """
    probs, log_total, label_logits = _softmax(logits, labels, mode)
    log_odds = bonus - (label_logits - log_total)
    explained_mass = label_mass * tf.sigmoid(-log_odds)
    losses = log_total - label_mass * (label_logits + tf.nn.softplus(log_odds))
    scale = 1 - label_mass + explained_mass
    subtract = _subtract_at_labels_in_place if mode.fuse else _subtract_at_labels
    gradient = subtract(probs, labels, explained_mass / (scale + _TINY))
    return _RowLosses(losses, gradient, scale, (explained_mass - label_mass,))


def _cross_entropy_with_r_drop(
    mode: Mode, strength: float, label_mass: float, logits: tf.Tensor, labels: tf.Tensor
) -> _RowLosses:
    """Returns the losses of rows that come in pairs, each with its part of the pair's KL divergences."""
    probs, log_total, label_logits = _softmax(logits, labels, mode)
    divergence = kernels.compiled(_divergence) if mode.fuse else _divergence
    penalty, gradient = divergence(logits, probs, labels, tf.constant(label_mass), tf.constant(strength))
    return _RowLosses(log_total - label_mass * label_logits + penalty, gradient)


def _divergence(
    logits: tf.Tensor, probs: tf.Tensor, labels: tf.Tensor, label_mass: tf.Tensor, strength: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row's part [rows, 1] of R-Drop's penalty, and the gradient [rows, vocabulary] of its whole loss.

    For a pair of rows with the probabilities p and q, and the difference d = z_p - z_q of their logits,

        D = KL(p || q) + KL(q || p) = sum((p - q) * d) = E_p[d] - E_q[d]
        d D / d z_p = +(p * (d - E_p[d]) + p - q)
        d D / d z_q = -(q * (d - E_q[d]) + p - q)
    """
    shape = tf.shape(logits)
    signed_strength = strength * tf.constant([[1.0], [-1.0]])
    paired_logits = tf.reshape(tf.cast(logits, tf.float32), [-1, 2, shape[1]])
    paired_probs = tf.reshape(tf.cast(probs, tf.float32), [-1, 2, shape[1]])
    logit_gap = paired_logits[:, 0] - paired_logits[:, 1]
    prob_gap = paired_probs[:, :1] - paired_probs[:, 1:]
    expected_gap = tf.linalg.matvec(paired_probs, logit_gap)[..., None]
    gradient = paired_probs + signed_strength * (paired_probs * (logit_gap[:, None] - expected_gap) + prob_gap)
    penalty = tf.reshape(signed_strength * expected_gap, [-1, 1])
    gradient = _subtract_at_labels(tf.reshape(gradient, shape), labels, label_mass)
    return penalty, tf.cast(gradient, logits.dtype)


def _softmax(logits: tf.Tensor, labels: tf.Tensor, mode: Mode) -> _Softmax:
    """Takes the softmax of `logits` [rows, vocabulary], whose rows have the `labels` [rows, 1].

    oneDNN's softmax takes a third of the time of XLA's, but keeps its sum to itself. That follows from the label's
    probability, as log Z = z[y] - log p[y], but only down to `_TINY`. So with `mode.fuse` a token's reported loss stops
    at 85. The gradient is exact beyond that.
    """
    if not (mode.fuse and logits.dtype == tf.bfloat16):
        logits = tf.cast(logits, tf.float32)
    label_logits = tf.cast(tf.gather(logits, labels, batch_dims=1), tf.float32)
    if not mode.fuse:
        log_total = tf.reduce_logsumexp(logits, 1, keepdims=True)
        return _Softmax(tf.exp(logits - log_total), log_total, label_logits)
    # The dependencies fix each buffer's last reader, which can then overwrite it.
    with tf.control_dependencies([label_logits]):
        probs = tf.nn.softmax(logits)
    log_total = label_logits - tf.math.log(tf.cast(tf.gather(probs, labels, batch_dims=1), tf.float32) + _TINY)
    with tf.control_dependencies([log_total]):
        return _Softmax(tf.identity(probs), log_total, label_logits)


def _subtract_at_labels(x: tf.Tensor, labels: tf.Tensor, mass: Any) -> tf.Tensor:
    """Returns x - mass * onehot(labels) for `x` [rows, vocabulary] and `labels` [rows, 1].

    That cancels most of the gradient, so it must precede any rounding to 16 bits.
    """
    return x - tf.where(labels == tf.range(tf.shape(x)[1]), mass, 0.0)


def _subtract_at_labels_in_place(probs: tf.Tensor, labels: tf.Tensor, mass: Any) -> tf.Tensor:
    """Computes `_subtract_at_labels` outside XLA by overwriting `probs`, which TensorFlow's scatters would copy.

    In bfloat16 a likely label's own probability is too coarse to subtract from, but the sum of the others is not.
    So there the label's entry is computed as 1 - mass - sum(the other probabilities).
    """
    shape = tf.shape(probs)
    flat_labels = tf.range(0, tf.size(probs), shape[1]) + labels[:, 0]
    mass = tf.broadcast_to(mass, tf.shape(labels))

    def at_labels(operation: Callable[..., tf.Tensor], x: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(operation(x=tf.reshape(x, [-1]), i=flat_labels, v=tf.cast(values[:, 0], x.dtype)), shape)

    if probs.dtype == tf.float32:
        return at_labels(tf.raw_ops.InplaceSub, probs, mass)
    other_probs = at_labels(tf.raw_ops.InplaceUpdate, probs, tf.zeros_like(mass))
    other_total = tf.cast(other_probs @ tf.ones([shape[1], 1], other_probs.dtype), tf.float32)
    return at_labels(tf.raw_ops.InplaceUpdate, other_probs, 1 - mass - other_total)


def _fused_loss(
    formula: Callable[..., _RowLosses],
    inputs: Tensors,
    parameters: Tensors,
    labels: tf.Tensor,
    weights: tf.Tensor,
    chunk_rows: int | None,
) -> tf.Tensor:
    """Returns the weighted sum of `formula(logits, labels, *extras)`, and computes its gradients on the way forward.

    `inputs` are the states [rows, width] and any extras [rows, 1], and `parameters` are the table and any bias.
    With `chunk_rows`, only that many rows of logits exist at a time.
    """

    @tf.custom_gradient
    def fused(*arguments: tf.Tensor) -> Any:
        own_inputs = list(arguments[: len(inputs)])
        own_parameters = list(arguments[len(inputs) :])
        run_chunk = partial(_run_chunk, formula, own_inputs, own_parameters, labels, weights)
        if chunk_rows:
            input_gradients, sums = _over_chunks(run_chunk, own_inputs, chunk_rows)
        else:
            input_gradients, sums = run_chunk(slice(None))
        loss, *parameter_gradients = sums

        def backward(upstream: tf.Tensor) -> Tensors:
            return [
                tf.ensure_shape(tf.cast(upstream * tf.cast(gradient, tf.float32), argument.dtype), argument.shape)
                for gradient, argument in zip(input_gradients + parameter_gradients, arguments)
            ]

        return tf.ensure_shape(loss, []), backward

    return fused(*inputs, *parameters)


def _run_chunk(
    formula: Callable[..., _RowLosses],
    inputs: Tensors,
    parameters: Tensors,
    labels: tf.Tensor,
    weights: tf.Tensor,
    rows: slice,
) -> tuple[Tensors, Tensors]:
    """Returns the inputs' gradients for those `rows`, and the sums over them: the loss, then the parameters' gradients.

    If G is the formula's gradient and c is each row's weight times its scale, then the gradients are c * (G T) for
    the states x, G^T (c * x) for the table T, and c^T G for the bias.
    """
    x = inputs[0][rows]
    labels = labels[rows]
    weights = weights[rows]
    result = formula(_logits(x, *parameters), labels, *(extra[rows] for extra in inputs[1:]))
    scale = weights * result.scale
    gradient = tf.cast(result.gradient, x.dtype)
    scale = tf.cast(scale, x.dtype)

    sums = [tf.reduce_sum(weights * result.losses), tf.matmul(gradient, scale * x, transpose_a=True)]
    has_bias = len(parameters) > 1
    if has_bias:
        sums.append(tf.matmul(scale, gradient, transpose_a=True)[0])
    x_gradient = scale * tf.matmul(gradient, parameters[0])
    return [x_gradient, *(weights * extra_gradient for extra_gradient in result.extra_gradients)], sums


def _chunk_tokens(voc_size: int, width: int) -> int:
    """Returns how many tokens to take at a time.

    Small chunks stay in the cache, but each one adds to the table's whole gradient, which is as large as the logits
    of `width` tokens.
    """
    least = 2 * _MIN_CHUNK if voc_size > _LARGE_VOCABULARY else _MIN_CHUNK
    return max(least, width)


def _over_chunks(
    run_chunk: Callable[[slice], tuple[Tensors, Tensors]], inputs: Tensors, chunk_rows: int
) -> tuple[Tensors, Tensors]:
    """Runs one chunk of rows after another. It joins their gradients for `inputs`, and adds their sums in float32."""
    count = (tf.shape(inputs[0])[0] + chunk_rows - 1) // chunk_rows
    add = tf.add if inputs[0].dtype == tf.float32 else kernels.compiled(_cast_and_add)

    def add_chunk(index: tf.Tensor, arrays: list[tf.TensorArray], totals: Tensors) -> Any:
        gradients, sums = run_chunk(slice(index * chunk_rows, (index + 1) * chunk_rows))
        totals = [tf.ensure_shape(add(total, term), total.shape) for total, term in zip(totals, sums)]
        return index + 1, [array.write(index, gradient) for array, gradient in zip(arrays, gradients)], totals

    # The first chunk runs before the loop, and its sums start the totals.
    gradients, sums = run_chunk(slice(0, chunk_rows))
    arrays = [tf.TensorArray(x.dtype, count, infer_shape=False, element_shape=[None, x.shape[1]]) for x in inputs]
    arrays = [array.write(0, gradient) for array, gradient in zip(arrays, gradients)]
    totals = [tf.cast(term, tf.float32) for term in sums]
    _, arrays, totals = tf.while_loop(
        lambda index, *_: index < count, add_chunk, (1, arrays, totals), parallel_iterations=1
    )
    return [array.concat() for array in arrays], totals


def _cast_and_add(total: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
    return total + tf.cast(term, total.dtype)
