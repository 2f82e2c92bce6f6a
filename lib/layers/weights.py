"""Named weights. A name says how optimizers treat a weight: it ends in kernel, table, scale or bias."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from ..data.ragged import Array


@dataclass(frozen=True)
class Scope:
    """Makes weights under a common prefix. Their first values depend on the seed and their name only."""

    seed: int
    path: str = ""
    weights: dict[str, tf.Variable] = field(default_factory=dict)

    def __truediv__(self, name: str | int) -> "Scope":
        return Scope(self.seed, f"{self.path}{name}/", self.weights)

    @property
    def salt(self) -> int:
        """Sets this scope's random numbers apart from all others'."""
        return zlib.crc32(self.path.encode())

    def kernel(self, inputs: int, outputs: int) -> tf.Variable:
        unit = 2 * self._rng().random((inputs, outputs), np.float32) - 1
        return self._add("kernel", unit * (6 / (inputs + outputs)) ** 0.5)

    def table(self, rows: int, width: int) -> tf.Variable:
        return self._add("table", self._rng().standard_normal((rows, width), np.float32) * width**-0.5)

    def scale(self, width: int) -> tf.Variable:
        return self._add("scale", np.ones(width, np.float32))

    def bias(self, width: int) -> tf.Variable:
        return self._add("bias", np.zeros(width, np.float32))

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.salt])

    def _add(self, name: str, value: Array) -> tf.Variable:
        self.weights[self.path + name] = tf.Variable(value, name=self.path + name)
        return self.weights[self.path + name]


def values_of(variables: Mapping[str, tf.Variable]) -> dict[str, Array]:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def assign(variables: Mapping[str, tf.Variable], values: Mapping[str, Array]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
