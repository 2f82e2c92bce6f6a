"""Sentences as one array of ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CONTEXT = -1  # In a target, marks a place that is read but not predicted.


def offsets(lengths: Array) -> Array:
    """Where each of these runs starts when they are laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each, end to end."""
    bounds = offsets(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


@dataclass(frozen=True)
class Ragged:
    """Sentence i is `ids[bounds[i]:bounds[i + 1]]`. Both arrays may be mapped from files."""

    ids: Array
    bounds: Array

    @staticmethod
    def of(sentences: Sequence[Sequence[int]]) -> "Ragged":
        bounds = offsets(np.fromiter(map(len, sentences), np.int64, len(sentences)))
        return Ragged(np.fromiter(chain.from_iterable(sentences), np.int32, bounds[-1]), bounds)

    @staticmethod
    def join(parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.ids for part in parts]), offsets(lengths))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    def lengths_of(self, index: Array) -> Array:
        return self.bounds[index + 1] - self.bounds[index]

    def take(self, index: Array) -> "Ragged":
        lengths = self.lengths_of(index)
        return Ragged(self.ids[ranges(self.bounds[index], lengths)], offsets(lengths))

    def tolist(self) -> list[list[int]]:
        ids = self.ids.tolist()
        return [ids[start:end] for start, end in pairwise(self.bounds.tolist())]


@dataclass(frozen=True)
class Batch:
    """Examples with one or more sides. A model's target is the last of those that it reads."""

    sides: tuple[Ragged, ...]
    keys: Array  # [examples]: each one's seed for dropout.

    @staticmethod
    def of(*sides: Ragged) -> "Batch":
        return Batch(sides, np.arange(len(sides[0]), dtype=np.uint64))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def sizes(self) -> Array:
        """The length of each example's longest side."""
        return np.max([side.lengths for side in self.sides], axis=0)

    def tokens(self, sides: Sequence[int]) -> int:
        """How many are to be predicted, if these sides are targets."""
        return sum(int(np.count_nonzero(self.sides[side].ids != CONTEXT)) for side in sides)

    def take(self, index: Array) -> "Batch":
        return Batch(tuple(side.take(index) for side in self.sides), self.keys[index])

    def split(self, parts: int) -> list["Batch"]:
        """At most that many batches of nearly equal cost."""
        order = np.argsort(self.sizes, kind="stable")
        return [self.take(order[part::parts]) for part in range(min(parts, len(self)))]
