"""Views say where the tokens of [tokens, width] activations stand, and which of them may attend to which.

Dense layers and norms need neither fact, so only positional encodings and attention consult a view. That lets the same
layers run on whole packed sentences (`GridView`) and on one step of a search (`StepView` and `BeamView`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from ..data.packing import Side
from . import kernels

_MASKED_SCORE = -1e9


class View(Protocol):
    """A view gives tokens their positions, and moves them into attention's layout and back."""

    @property
    def dropout_keys(self) -> tf.Tensor:
        """The seed [tokens] of each token's dropout."""

    @property
    def batch_key(self) -> tf.Tensor | None:
        """The scalar seed of the noise that a whole training batch shares, if it has such noise."""

    def sinusoids(self, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        """Returns the sines and cosines of each token's position, which broadcast to [tokens, 2 * frequencies]."""

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [tokens, heads * depth] as [rows, heads, length, depth]."""

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [rows, heads, length, depth] as [tokens, heads * depth]."""


@dataclass(frozen=True)
class AttentionMask:
    """A mask says which keys each query may attend to. Both tensors broadcast to [rows, heads, queries, keys]."""

    bias: tf.Tensor | None = None  # This is added to the scores. Without it, every key is allowed.
    dropout_keys: tf.Tensor | None = None  # These seed the dropout of each attention probability.


class _Grid:
    """Moves tokens into the cells of a grid and back. One gather of head-sized slices both pads and transposes."""

    def __init__(self, grid: tf.Tensor, cells: tf.Tensor, heads: int) -> None:
        """Takes each cell's token as `grid` [rows, length], and each token's flattened cell as `cells` [tokens]."""
        self.heads = heads
        self.length = tf.shape(grid)[1]
        head = tf.range(heads)
        self._to_heads_index = grid[:, None, :] * heads + head[:, None]  # [rows, heads, length]
        row = cells[:, None] // self.length
        column = cells[:, None] % self.length
        self._to_tokens_index = (row * heads + head) * self.length + column  # [tokens, heads]

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [tokens, heads * depth] as [rows, heads, length, depth]."""
        depth = x.shape[1] // self.heads
        return tf.gather(tf.reshape(x, [-1, depth]), self._to_heads_index)

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [rows, heads, length, depth] as [tokens, heads * depth]."""
        depth = x.shape[3]
        slices = tf.gather(tf.reshape(x, [-1, depth]), self._to_tokens_index)
        return tf.reshape(slices, [-1, self.heads * depth])


class GridView(_Grid):
    """The view of whole sentences, which are packed into the rows of a grid."""

    def __init__(self, side: Side, heads: int) -> None:
        super().__init__(side.grid, side.cells, heads)
        self.side = side
        self.dropout_keys = side.keys
        self.batch_key = None if isinstance(side.batch_key, tuple) else side.batch_key
        self._examples = tf.gather(side.examples, side.grid)  # [rows, length], with 0 in the empty cells.
        self._sinusoids: dict[bytes, tf.Tensor] = {}

    def sinusoids(self, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        """Returns the sines and cosines [tokens, 2 * frequencies] of the positions, computed once for all layers."""
        cache_key = frequencies.tobytes()
        if cache_key not in self._sinusoids:
            by_position = _sinusoids(tf.range(self.length), frequencies, dtype)
            self._sinusoids[cache_key] = tf.gather(by_position, self.side.positions)
        return self._sinusoids[cache_key]

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [tokens, heads * depth] as [rows, heads, length, depth]."""
        return _move(x, super().to_heads, super().to_tokens)

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [rows, heads, length, depth] as [tokens, heads * depth]."""
        return _move(x, super().to_tokens, super().to_heads)

    def mask(self, key_view: GridView, dtype: tf.DType, causal: bool = False) -> AttentionMask:
        """Returns the mask that lets each token attend to its own example's tokens in `key_view`.

        A `causal` mask also hides the tokens that follow it.
        """
        is_allowed = self._examples[:, None, :, None] == key_view._examples[:, None, None, :]
        if causal:
            is_allowed &= tf.range(self.length)[:, None] >= tf.range(self.length)
        query_seeds = tf.gather(self.dropout_keys, self.side.grid)[:, None, :, None]
        key_positions = tf.gather(key_view.side.positions, key_view.side.grid)[:, None, None, :]
        position_and_head = key_positions * self.heads + tf.range(self.heads)[:, None, None]
        dropout_keys = kernels.spread_keys(query_seeds, position_and_head)
        return AttentionMask(_mask_bias(is_allowed, dtype), dropout_keys)

    def padding_bias(self, dtype: tf.DType) -> tf.Tensor:
        """Returns the bias [rows, 1, 1, length] that hides the empty cells of a grid with one sentence in each row."""
        return _mask_bias(self._examples[:, None, None, :] > 0, dtype)


class LiveHypotheses(NamedTuple):
    """The hypotheses that take a step of a search. Only they have rows of activations."""

    # Each hypothesis's row, as [sentences, hypotheses]. A finished one has no row, so it repeats a live one's index.
    rows: Any
    # Each row's place in the flattened [sentences, hypotheses], as [rows].
    cells: Any

    @staticmethod
    def of(is_live: tf.Tensor) -> LiveHypotheses:
        """Gives a row to each hypothesis for which `is_live` [sentences, hypotheses] holds."""
        flat = tf.reshape(is_live, [-1])
        rows = tf.maximum(tf.cumsum(tf.cast(flat, tf.int32)) - 1, 0)
        rows = tf.reshape(rows, tf.shape(is_live))
        cells = tf.cast(tf.reshape(tf.where(flat), [-1]), tf.int32)
        return LiveHypotheses(rows, cells)

    @staticmethod
    def all(like: tf.Tensor) -> LiveHypotheses:
        """Gives a row to every hypothesis. Of `like` [sentences, hypotheses], only the shape is read."""
        cells = tf.range(tf.size(like))
        return LiveHypotheses(tf.reshape(cells, tf.shape(like)), cells)

    def pick(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the live hypotheses' entries [rows] of `values` [sentences, hypotheses]."""
        return tf.gather(tf.reshape(values, [-1]), self.cells)


@dataclass(frozen=True)
class StepView:
    """The view of one step of a search: each hypothesis is a row of its own, with one new token at `position`."""

    position: tf.Tensor
    heads: int
    dropout_keys: tf.Tensor = None  # A search has no dropout.
    batch_key: tf.Tensor | None = None  # Nor has it any other noise.

    def sinusoids(self, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        """Returns the sines and cosines [1, 2 * frequencies] of the position that all tokens share."""
        return _sinusoids(self.position[None], frequencies, dtype)

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [rows, heads * depth] as [rows, heads, 1, depth]."""
        return tf.reshape(x, [-1, self.heads, 1, x.shape[1] // self.heads])

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """Returns `x` [rows, heads, 1, depth] as [rows, heads * depth]."""
        return tf.reshape(x, [-1, self.heads * x.shape[3]])

    def mask(self, past_length: int | None, dtype: tf.DType) -> AttentionMask:
        """Returns the mask for self-attention to the cached keys and the new one.

        A cache that grows with each step has no static `past_length` and needs no mask. One of fixed length fills up
        from its end, and the rest of it is hidden.
        """
        if not past_length:
            return AttentionMask()
        is_filled = tf.range(past_length + 1) >= past_length - self.position
        return AttentionMask(_mask_bias(is_filled, dtype))


class BeamView(_Grid):
    """The view of a step's tokens for attention to the source.

    A sentence's hypotheses lie in one row, so that they share the source's keys and values without copies.
    """

    def __init__(self, step: StepView, live: LiveHypotheses) -> None:
        super().__init__(live.rows, live.cells, step.heads)
        self.dropout_keys = step.dropout_keys
        self.batch_key = step.batch_key
        self.sinusoids = step.sinusoids


def _sinusoids(positions: tf.Tensor, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    """Returns [positions, 2 * frequencies]: all the sines of position * frequency, then all the cosines."""
    angles = tf.cast(positions, tf.float32)[:, None] * frequencies.astype(np.float32)
    return tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], 1), dtype)


def _mask_bias(is_allowed: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns 0 where `is_allowed`, and elsewhere a score so low that the softmax gives it no probability."""
    masked_score = kernels.FLOAT16_LOW_LOGIT if dtype == tf.float16 else _MASKED_SCORE
    return tf.where(is_allowed, tf.zeros([], dtype), tf.constant(masked_score, dtype))


def _move(x: tf.Tensor, there: Callable[..., tf.Tensor], back: Callable[..., tf.Tensor]) -> tf.Tensor:
    """Returns the gather `there(x)`, with the reverse gather `back` as its gradient.

    A gather's own gradient is a slow scatter. The reverse gather is exact here, because padding has no gradient.
    """

    @tf.custom_gradient
    def move(x: tf.Tensor) -> Any:
        y = there(x)
        return y, lambda upstream: back(tf.ensure_shape(upstream, y.shape))

    return move(x)
