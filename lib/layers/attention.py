"""Multi-head attention. One layer serves whole sentences and step-by-step decoding, through two views."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from ..data.packing import Side
from . import kernels
from .basic import Dense, Dropout, sinusoids
from .mode import Mode
from .weights import Scope


class View(Protocol):
    """Where the tokens of [tokens, width] activations stand."""

    @property
    def keys(self) -> tf.Tensor:
        """[tokens]: seeds for dropout."""

    def sinusoids(self, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        """Sines and cosines of each token's position."""

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        """[tokens, heads x depth] as [rows, heads, length, depth]."""

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        """The reverse."""


class KeyValues(NamedTuple):
    """What attention looks at: both are [rows, heads, length, depth]."""

    key: Any
    value: Any


@dataclass(frozen=True)
class AttentionMask:
    """Which keys each query sees. Both tensors broadcast to [rows, heads, queries, keys]."""

    bias: tf.Tensor | None = None
    dropout_keys: tf.Tensor | None = None


def _mask(visible: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.where(visible, tf.zeros([], dtype), tf.constant(-3e4 if dtype == tf.float16 else -1e9, dtype))


class _Grid:
    """Moves tokens into the cells of a grid and back. One gather of head-sized slices both pads and transposes."""

    def __init__(self, grid: tf.Tensor, cells: tf.Tensor, heads: int) -> None:
        """`grid` [rows, length] names each cell's token, and `cells` [tokens] each token's cell."""
        self.heads, self.length = heads, tf.shape(grid)[1]
        head = tf.range(heads)
        self._to_heads = grid[:, None, :] * heads + head[:, None]
        row, column = cells[:, None] // self.length, cells[:, None] % self.length
        self._to_tokens = (row * heads + head) * self.length + column

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.reshape(x, [-1, x.shape[1] // self.heads]), self._to_heads)

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        depth = x.shape[3]
        return tf.reshape(tf.gather(tf.reshape(x, [-1, depth]), self._to_tokens), [-1, self.heads * depth])


class GridView(_Grid):
    """Whole sentences, packed into the rows of a grid."""

    def __init__(self, side: Side, heads: int) -> None:
        super().__init__(side.grid, side.cells, heads)
        self.side, self.keys = side, side.keys
        self._examples = tf.gather(side.examples, side.grid)
        self._sinusoids: dict[bytes, tf.Tensor] = {}

    def sinusoids(self, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        if (key := frequencies.tobytes()) not in self._sinusoids:
            self._sinusoids[key] = tf.gather(sinusoids(tf.range(self.length), frequencies, dtype), self.side.positions)
        return self._sinusoids[key]

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        return _move(x, super().to_heads, super().to_tokens)

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        return _move(x, super().to_tokens, super().to_heads)

    def sight(self, seen: "GridView", dtype: tf.DType, causal: bool = False) -> AttentionMask:
        """Lets each token see the same example's tokens in `seen`."""
        visible = self._examples[:, None, :, None] == seen._examples[:, None, None, :]
        if causal:
            visible &= tf.range(self.length)[:, None] >= tf.range(self.length)
        keys = tf.gather(self.keys, self.side.grid)[:, None, :, None]
        places = tf.gather(seen.side.positions, seen.side.grid)[:, None, None, :]
        keys = kernels.spread_keys(keys, places * self.heads + tf.range(self.heads)[:, None, None])
        return AttentionMask(_mask(visible, dtype), keys)

    def real_tokens_bias(self, dtype: tf.DType) -> tf.Tensor:
        """Hides the empty cells of a grid that has one sentence in each row."""
        return _mask(self._examples[:, None, None, :] > 0, dtype)


def _move(x: tf.Tensor, there: Callable[..., tf.Tensor], back: Callable[..., tf.Tensor]) -> tf.Tensor:
    """A gather's gradient is a slow scatter, but here the reverse gather is exact: padding has no gradient."""

    @tf.custom_gradient
    def move(x: tf.Tensor) -> Any:
        y = there(x)
        return y, lambda upstream: back(tf.ensure_shape(upstream, y.shape))

    return move(x)


class LiveHypotheses(NamedTuple):
    """The hypotheses that take a step. Only they have rows of activations."""

    rows: Any  # [sentences, hypotheses]: each one's row. The dead point at another's.
    cells: Any  # [rows]: each row's place in the flattened [sentences, hypotheses].

    @staticmethod
    def of(is_live: tf.Tensor) -> "LiveHypotheses":
        flat = tf.reshape(is_live, [-1])
        rows = tf.maximum(tf.cumsum(tf.cast(flat, tf.int32)) - 1, 0)
        return LiveHypotheses(tf.reshape(rows, tf.shape(is_live)), tf.cast(tf.reshape(tf.where(flat), [-1]), tf.int32))

    @staticmethod
    def all(like: tf.Tensor) -> "LiveHypotheses":
        cells = tf.range(tf.size(like))
        return LiveHypotheses(tf.reshape(cells, tf.shape(like)), cells)

    def pick(self, values: tf.Tensor) -> tf.Tensor:
        """[sentences, hypotheses] as [rows]."""
        return tf.gather(tf.reshape(values, [-1]), self.cells)


@dataclass(frozen=True)
class StepView:
    """One new token, at `position`, for each hypothesis, which is a row of its own."""

    position: tf.Tensor
    heads: int
    keys: tf.Tensor = None

    def sinusoids(self, frequencies: np.ndarray, dtype: tf.DType) -> tf.Tensor:
        return sinusoids(self.position[None], frequencies, dtype)

    def to_heads(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [-1, self.heads, 1, x.shape[1] // self.heads])

    def to_tokens(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [-1, self.heads * x.shape[3]])

    def sight(self, past: KeyValues, dtype: tf.DType) -> AttentionMask:
        """A past of fixed length fills up from its end, and the rest of it is hidden."""
        room = past.key.shape[2]
        return AttentionMask(_mask(tf.range(room + 1) >= room - self.position, dtype)) if room else AttentionMask()


class BeamView(_Grid):
    """The same tokens with a sentence's hypotheses in one row, so that they share its memory without copies."""

    def __init__(self, step: StepView, live: LiveHypotheses) -> None:
        super().__init__(live.rows, live.cells, step.heads)
        self.keys, self.sinusoids = step.keys, step.sinusoids


@dataclass(frozen=True)
class AttentionShape:
    width: int
    heads: int
    key_width: int
    value_width: int
    bias: bool
    dropout: float
    value_dropout: float


class Attention:
    def __init__(self, scope: Scope, shape: AttentionShape, rotary_base: float = 0) -> None:
        self.query = Dense(scope / "query", shape.width, shape.key_width, shape.bias)
        self.key = Dense(scope / "key", shape.width, shape.key_width, shape.bias)
        self.value = Dense(scope / "value", shape.width, shape.value_width, shape.bias)
        self.output = Dense(scope / "output", shape.value_width, shape.width, shape.bias)
        self.dropout = Dropout(scope / "shares", shape.dropout)
        self.value_dropout = Dropout(scope / "value", shape.value_dropout)
        depth = shape.key_width // shape.heads
        self.scale = depth**-0.5
        self.frequencies = rotary_base ** (-np.arange(0, depth, 2) / depth) if rotary_base else None

    def remember(self, x: tf.Tensor, view: View, mode: Mode) -> KeyValues:
        value = self.value_dropout(self.value(x, mode), view.keys, mode)
        return KeyValues(view.to_heads(self._rotate(self.key(x, mode), view, mode)), view.to_heads(value))

    def __call__(
        self, x: tf.Tensor, view: View, memory: KeyValues, sight: AttentionMask, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The output [tokens, width], and the attention's shares [rows, heads, queries, keys]."""
        query = view.to_heads(self._rotate(self.query(x, mode), view, mode) * self.scale)
        multiply, softmax = (_multiply_small, _softmax_small) if mode.decoding else (tf.matmul, tf.nn.softmax)
        scores = multiply(query, memory.key, transpose_b=True)
        shares = kept = softmax(scores if sight.bias is None else _add_constant(scores, sight.bias))
        if self.dropout.is_on(mode):
            kept = kernels.drop_elements(shares, sight.dropout_keys, self.dropout.salt, self.dropout.rate)
        return self.output(view.to_tokens(multiply(kept, memory.value)), mode), shares

    def _rotate(self, x: tf.Tensor, view: View, mode: Mode) -> tf.Tensor:
        if self.frequencies is None:
            return x
        sinusoids = view.sinusoids(self.frequencies, mode.dtype)
        if isinstance(view, StepView):  # All tokens share a position, so one small matrix turns them all.
            depth = 2 * len(self.frequencies)
            turn = kernels.rotate(tf.constant(np.eye(depth), mode.dtype), sinusoids)
            return tf.reshape(tf.matmul(tf.reshape(x, [-1, depth]), turn), [-1, x.shape[1]])
        return tf.ensure_shape(mode.run(kernels.rotate, x, constants=[sinusoids]), x.shape)


def _multiply_small(a: tf.Tensor, b: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
    """Decoding's shapes seldom repeat, and oneDNN generates code for each one. It leaves this operation alone."""
    return tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=a.dtype, adj_y=transpose_b)


def _softmax_small(x: tf.Tensor) -> tf.Tensor:
    """Likewise."""
    return tf.cast(tf.exp(tf.nn.log_softmax(tf.cast(x, tf.float32))), x.dtype)


def _add_constant(x: tf.Tensor, constant: tf.Tensor) -> tf.Tensor:
    return tf.custom_gradient(lambda x: (x + constant, lambda upstream: upstream))(x)
