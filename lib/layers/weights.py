"""Makes named weights. A name says how optimizers treat a weight: it ends in kernel or table for a matrix."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from ..data.ragged import Array


@dataclass(frozen=True)
class Scope:
    """Makes weights under a common prefix. Their initial values depend on the seed and their name only.

    All scopes that derive from one root record their weights, by full name, in the same `weights`.
    """

    seed: int
    path: str = ""
    weights: dict[str, tf.Variable] = field(default_factory=dict)

    def __truediv__(self, name: str | int) -> Scope:
        """Returns the scope one level down, as in `scope / "encoder" / 0`."""
        return Scope(self.seed, f"{self.path}{name}/", self.weights)

    @property
    def salt(self) -> int:
        """The hash of the path, which sets this scope's random numbers apart from all others'."""
        return zlib.crc32(self.path.encode())

    def kernel(self, inputs: int, outputs: int) -> tf.Variable:
        """Makes a matrix [inputs, outputs], uniform within sqrt(6 / (inputs + outputs)) of 0 (Glorot)."""
        uniform = 2 * self._rng().random((inputs, outputs), np.float32) - 1
        return self._add("kernel", uniform * (6 / (inputs + outputs)) ** 0.5)

    def table(self, rows: int, width: int) -> tf.Variable:
        """Makes an embedding table [rows, width], normal with a variance of 1 / width."""
        return self._add("table", self._rng().standard_normal((rows, width), np.float32) * width**-0.5)

    def scale(self, width: int) -> tf.Variable:
        """Makes a norm's scale [width], which starts at 1."""
        return self._add("scale", np.ones(width, np.float32))

    def bias(self, width: int) -> tf.Variable:
        """Makes a bias [width], which starts at 0."""
        return self._add("bias", np.zeros(width, np.float32))

    def vector(self, name: str, size: int, limit: float) -> tf.Variable:
        """Makes a vector [size] of that `name`, uniform within `limit` of 0."""
        return self._add(name, limit * (2 * self._rng().random(size, np.float32) - 1))

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.salt])

    def _add(self, name: str, value: Array) -> tf.Variable:
        self.weights[self.path + name] = tf.Variable(value, name=self.path + name)
        return self.weights[self.path + name]


def values_of(variables: Mapping[str, tf.Variable]) -> dict[str, Array]:
    """Returns the variables' present values as NumPy arrays, by name."""
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def assign(variables: Mapping[str, tf.Variable], values: Mapping[str, Array]) -> None:
    """Sets each variable to the entry of `values` that has its name. Other entries are ignored."""
    for name, variable in variables.items():
        variable.assign(values[name])
