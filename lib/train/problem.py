"""All that training knows of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import tensorflow as tf

from ..data.packing import Side
from ..layers.mode import Mode

SIDE_SPEC = Side(*(tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 1, 1, 1, 1, 2)))


class Problem(ABC):
    sides = 2  # Of each example.
    targets: Sequence[int] = (-1,)  # The sides whose tokens are counted.

    def __init__(self, weights: dict[str, tf.Variable]) -> None:
        self.weights = weights
        self.state: dict[str, tf.Variable] = {}  # Variables that checkpoints keep beside the weights.

    @abstractmethod
    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        """Float32 sums over the batch: `loss`, `tokens` and any others. They add up over batches and ranks."""

    def divisor(self, tokens: tf.Tensor) -> tf.Tensor:
        """What an update's summed gradient is divided by."""
        return tokens
