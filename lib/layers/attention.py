"""Multi-head attention. One layer serves whole sentences and step-by-step decoding, through the views in `views`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from . import kernels
from .basic import Dense, Dropout
from .gates import Gates, scale_heads
from .mode import Mode
from .views import AttentionMask, StepView, View
from .weights import Scope


class KeyValues(NamedTuple):
    """The projected keys and values that queries attend to. Both are [rows, heads, length, depth]."""

    key: Any
    value: Any


@dataclass(frozen=True)
class AttentionSettings:
    """The sizes and dropout rates of an attention layer. Each width is the total over all heads."""

    width: int
    heads: int
    key_width: int
    value_width: int
    bias: bool
    dropout: float
    value_dropout: float


class Attention:
    """Computes softmax(Q K^T / sqrt(depth) + mask) V for each head, and projects the heads' results together.

    With a `rotary_base`, queries and keys get rotary positions. Any `gates` scale each head's result.
    """

    def __init__(
        self, scope: Scope, settings: AttentionSettings, rotary_base: float = 0, gates: Gates | None = None
    ) -> None:
        self.gates = gates
        self.query = Dense(scope / "query", settings.width, settings.key_width, settings.bias)
        self.key = Dense(scope / "key", settings.width, settings.key_width, settings.bias)
        self.value = Dense(scope / "value", settings.width, settings.value_width, settings.bias)
        self.output = Dense(scope / "output", settings.value_width, settings.width, settings.bias)
        # A scope's name seeds its dropout, so another name would drop other probabilities.
        self.dropout = Dropout(scope / "shares", settings.dropout)
        self.value_dropout = Dropout(scope / "value", settings.value_dropout)
        depth = settings.key_width // settings.heads
        self.scale = depth**-0.5
        self.rotary_frequencies = rotary_base ** (-np.arange(0, depth, 2) / depth) if rotary_base else None

    def key_values(self, x: tf.Tensor, view: View, mode: Mode) -> KeyValues:
        """Projects `x` [tokens, width] to keys and values. This is a step of its own so that a search can cache it."""
        value = self.value_dropout(self.value(x, mode), view.dropout_keys, mode)
        key = self._rotate(self.key(x, mode), view, mode)
        return KeyValues(view.to_heads(key), view.to_heads(value))

    def __call__(
        self, x: tf.Tensor, view: View, key_values: KeyValues, mask: AttentionMask, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Attends from `x` [tokens, width] to `key_values`.

        Returns the output [tokens, width], and the probabilities [rows, heads, queries, keys] before dropout.
        """
        matmul = _matmul_without_onednn if mode.decoding and mode.dtype != tf.float16 else tf.matmul
        softmax = _softmax_without_onednn if mode.decoding else tf.nn.softmax
        query = view.to_heads(self._rotate(self.query(x, mode), view, mode) * self.scale)
        scores = matmul(query, key_values.key, transpose_b=True)
        if mask.bias is not None:
            scores = _add_constant(scores, mask.bias)
        probs = softmax(scores)
        kept_probs = probs
        if self.dropout.is_on(mode):
            kept_probs = kernels.drop_elements(probs, mask.dropout_keys, self.dropout.salt, self.dropout.rate)
        context = view.to_tokens(matmul(kept_probs, key_values.value))
        if self.gates:
            context = scale_heads(context, self.gates(view, mode))
        return self.output(context, mode), probs

    def _rotate(self, x: tf.Tensor, view: View, mode: Mode) -> tf.Tensor:
        """Gives queries or keys `x` [tokens, heads * depth] their rotary positions, if this layer has those."""
        if self.rotary_frequencies is None:
            return x
        sinusoids = view.sinusoids(self.rotary_frequencies, mode.dtype)
        if isinstance(view, StepView):  # All tokens share a position, so one small matrix rotates them all.
            depth = 2 * len(self.rotary_frequencies)
            rotation = kernels.rotate(tf.constant(np.eye(depth), mode.dtype), sinusoids)
            return tf.reshape(tf.matmul(tf.reshape(x, [-1, depth]), rotation), [-1, x.shape[1]])
        return tf.ensure_shape(mode.run(kernels.rotate, x, constants=[sinusoids]), x.shape)


def _matmul_without_onednn(a: tf.Tensor, b: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    """Multiplies batches of matrices with an operation that oneDNN leaves alone.

    oneDNN generates code for each new shape, and the shapes in a search seldom repeat. It lacks float16.
    """
    if a.dtype == tf.float16:  # That operation has no such kernel for a CPU.
        return tf.matmul(a, b, transpose_b=transpose_b)
    return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=a.dtype, adj_y=transpose_b)


def _softmax_without_onednn(x: tf.Tensor) -> tf.Tensor:
    """Computes a softmax from operations that oneDNN leaves alone, because it generates code for each new shape."""
    return tf.cast(tf.exp(tf.nn.log_softmax(tf.cast(x, tf.float32))), x.dtype)


def _add_constant(x: tf.Tensor, constant: tf.Tensor) -> tf.Tensor:
    """Adds a `constant` that broadcasts to the shape of `x`, so that the gradient passes through untouched."""

    @tf.custom_gradient
    def add(x: tf.Tensor) -> Any:
        return x + constant, lambda upstream: upstream

    return add(x)
