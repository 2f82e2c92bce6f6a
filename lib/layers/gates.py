"""Gates multiply the output of each attention head by a number from 0 to 1 (Voita et al., 2019)."""

from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf

from ..settings.heads import GATE_HIGH, GATE_LOW, GATE_TEMPERATURE, OPEN_LOG_ALPHA
from . import kernels
from .mode import Mode
from .views import View
from .weights import Scope

_MARGIN = 1e-6  # Probabilities stay this far from 0 and 1.


class Gates(Protocol):
    """The gates of one attention layer."""

    def __call__(self, view: View, mode: Mode) -> tf.Tensor:
        """Returns each head's gate, as float32 [heads]."""


class FixedGates:
    """Keeps the heads that hp `alive_heads` marks with 1, in training and in search alike."""

    def __init__(self, alive: Sequence[int]) -> None:
        self.alive = alive

    def __call__(self, view: View, mode: Mode) -> tf.Tensor:
        """Returns the gates [heads], each 0 or 1."""
        return tf.constant(self.alive, tf.float32)


class ConcreteGates:
    """Learnt gates, which in training are drawn from the hard concrete distribution (Louizos et al., 2018).

    The draw depends only on the batch's key, the layer and the head. So all lanes and micro-batches of a batch share
    it, on whichever rank they run.
    """

    def __init__(self, scope: Scope, heads: int) -> None:
        self.log_alpha = scope.vector("log_alpha", heads, limit=(3 / heads) ** 0.5)
        self.salt = scope.salt
        self.heads = heads

    def __call__(self, view: View, mode: Mode) -> tf.Tensor:
        """Returns the gates [heads], which have noise only in training, on a batch with a key."""
        noise = None
        if mode.training and view.batch_key is not None:
            noise = kernels.uniform(kernels.spread_keys(view.batch_key, tf.range(self.heads)), self.salt)
        return hard_concrete(mode.exact(self.log_alpha), noise)


def hard_concrete(log_alpha: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the gates clip(1.2 s - 0.1, 0, 1) for `log_alpha` [heads].

    With uniform `noise` u [heads], s = sigmoid((log u - log(1 - u) + log_alpha) / temperature).
    Without it, s = sigmoid(log_alpha).
    """
    logits = log_alpha
    if noise is not None:
        noise = tf.clip_by_value(noise, _MARGIN, 1 - _MARGIN)
        logits = (tf.math.log(noise) - tf.math.log(1 - noise) + log_alpha) / GATE_TEMPERATURE
    return tf.clip_by_value(tf.sigmoid(logits) * (GATE_HIGH - GATE_LOW) + GATE_LOW, 0, 1)


def expected_open_heads(log_alpha: tf.Tensor) -> tf.Tensor:
    """Returns how many of the gates for `log_alpha` [heads] are above 0 in training, on average."""
    open_probs = tf.sigmoid(log_alpha + GATE_TEMPERATURE * OPEN_LOG_ALPHA)
    return tf.reduce_sum(tf.clip_by_value(open_probs, _MARGIN, 1 - _MARGIN))


def scale_heads(x: tf.Tensor, gates: tf.Tensor) -> tf.Tensor:
    """Multiplies each head of `x` [tokens, heads * depth] by its entry in `gates` [heads].

    This is done in float32, because a gate's gradient is a sum over all tokens.
    """
    width = x.shape[1]
    columns = tf.reshape(gates[:, None] * tf.ones([width // gates.shape[0]]), [width])
    return tf.cast(tf.cast(x, tf.float32) * columns, x.dtype)
