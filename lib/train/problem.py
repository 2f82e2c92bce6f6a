"""A problem is all that training knows of a task: some weights, and a loss that depends on them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf

from ..data.packing import Side
from ..data.ragged import Batch
from ..hardware import Hardware
from ..layers.mode import Mode

_PER_TOKEN = tf.TensorSpec([None], tf.int32)
# A function that is traced with this signature takes a side of any size.
SIDE_SPEC = Side(
    ids=_PER_TOKEN,
    positions=_PER_TOKEN,
    examples=_PER_TOKEN,
    keys=_PER_TOKEN,
    cells=_PER_TOKEN,
    grid=tf.TensorSpec([None, None], tf.int32),
)


class ExampleMaker(Protocol):
    """Makes the examples that an update trains on, where those depend on the weights."""

    batch_len: int  # Its examples go into micro-batches of about so many tokens on each side.

    def __call__(self, batches: Sequence[Batch]) -> Batch:
        """Returns the examples for this rank's `batches` of the corpus, with the weights as they are now."""


class Problem(ABC):
    """A problem defines the loss that training minimises over its `weights`."""

    sides = 2  # The number of sides in each example.
    targets: Sequence[int] = (-1,)  # The indices of the sides whose tokens are counted.
    value_count = 0  # The number of further values that each example brings, in `Batch.values`.
    work_per_token: float = 1  # A token of the corpus takes about so many times as long as with a cross-entropy.
    prefers_latest = False  # If so, the newest weights count as the best, unless the user names a metric.

    def __init__(self, weights: dict[str, tf.Variable]) -> None:
        self.weights = weights
        self.state: dict[str, tf.Variable] = {}  # Checkpoints keep these variables beside the weights.

    @property
    def batch_spec(self) -> tuple[Side, ...]:
        """The signature of a batch of any size."""
        values = (tf.TensorSpec([None], tf.float32),) * self.value_count
        return (SIDE_SPEC._replace(values=values),) * self.sides

    def prepare(self, batch: Batch) -> Batch:
        """Returns the batch with anything that the loss must know of all of it, before it is split between lanes."""
        return batch

    def example_maker(self, hardware: Hardware) -> ExampleMaker | None:
        """Returns what makes each update's examples from its batches, unless the loss takes those as they are."""
        return None

    @abstractmethod
    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        """Returns float32 scalar sums over the batch: `loss`, `tokens` and any others to log.

        They are added up over batches and ranks.
        """

    def divisor(self, tokens: tf.Tensor) -> tf.Tensor:
        """Returns what the summed gradient of an update with that many target `tokens` is divided by."""
        return tokens

    def penalty(self) -> tf.Tensor | None:
        """Returns any term of the loss that depends on the `weights` alone, as a float32 scalar.

        It counts once in each update, whatever the number of batches, and is not divided by the `divisor`.
        """
        return None

    def peak_rates(self) -> dict[str, float]:
        """Returns, by name, the highest learning rate of those weights for which the run's own would not do."""
        return {}
