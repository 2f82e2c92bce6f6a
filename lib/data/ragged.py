"""Holds sentences of different lengths as one array of ids, and batches of such sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
CONTEXT = -1  # In a target, this marks a place that is read but not predicted.


def offsets(lengths: Array) -> Array:
    """Returns where runs of these `lengths` [runs] start when laid end to end, and where the last ends: [runs + 1]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array, lengths: Array) -> Array:
    """Returns `arange(start, start + length)` for each of `starts` and `lengths` [runs], end to end."""
    bounds = offsets(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


@dataclass(frozen=True)
class Ragged:
    """Sentences laid end to end: sentence i is `ids[bounds[i]:bounds[i + 1]]`. Both may be mapped from files."""

    ids: Array  # [tokens]
    bounds: Array  # [sentences + 1]

    @staticmethod
    def of(sentences: Sequence[Sequence[int]]) -> Ragged:
        """Builds one from a list of ids for each sentence."""
        bounds = offsets(np.fromiter(map(len, sentences), np.int64, len(sentences)))
        return Ragged(np.fromiter(chain.from_iterable(sentences), np.int32, bounds[-1]), bounds)

    @staticmethod
    def join(parts: Sequence[Ragged]) -> Ragged:
        """Returns the sentences of all `parts`, one part after another."""
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged(np.concatenate([part.ids for part in parts]), offsets(lengths))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def lengths(self) -> Array:
        """The length of each sentence, as [sentences]."""
        return np.diff(self.bounds)

    def lengths_of(self, index: Array) -> Array:
        """Returns the lengths of the sentences at `index` [chosen], without reading the other bounds."""
        return self.bounds[index + 1] - self.bounds[index]

    def take(self, index: Array) -> Ragged:
        """Returns a copy of the sentences at `index` [chosen], in that order."""
        lengths = self.lengths_of(index)
        return Ragged(self.ids[ranges(self.bounds[index], lengths)], offsets(lengths))

    def tolist(self) -> list[list[int]]:
        """Returns a list of ids for each sentence."""
        ids = self.ids.tolist()
        return [ids[start:end] for start, end in pairwise(self.bounds.tolist())]


class WordSample(NamedTuple):
    """Some words of a vocabulary, which stand in for all of it in a softmax. See `word_sample`."""

    words: Any  # int32 [size]: their ids, in rising order.
    log_weights: Any  # float32 [size]: what is added to each one's logit.


@dataclass(frozen=True)
class Batch:
    """Examples with one or more sides. A model's target is the last of those that it reads."""

    sides: tuple[Ragged, ...]
    keys: Array  # [examples]: each one's seed for dropout.
    values: tuple[Array, ...] = ()  # Each is [examples]: further numbers for the problem, such as weights.
    samples: Mapping[int, WordSample] = field(default_factory=dict)  # By the index of a side that is predicted.
    key: int | None = None  # The seed of any noise that all examples share. The batch's parts keep it.

    @staticmethod
    def of(*sides: Ragged) -> Batch:
        """Builds a batch whose dropout keys are just the examples' indices, as suffices outside training."""
        return Batch(sides, np.arange(len(sides[0]), dtype=np.uint64))

    @staticmethod
    def join(parts: Sequence[Batch]) -> Batch:
        """Returns the examples of all `parts`, one part after another, without their samples of words."""
        sides = tuple(map(Ragged.join, zip(*(part.sides for part in parts))))
        values = tuple(map(np.concatenate, zip(*(part.values for part in parts))))
        return Batch(sides, np.concatenate([part.keys for part in parts]), values)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def sizes(self) -> Array:
        """The length of each example's longest side, as [examples]."""
        return np.max([side.lengths for side in self.sides], axis=0)

    def tokens(self, sides: Sequence[int]) -> int:
        """Returns how many tokens are to be predicted, if these `sides` are the targets."""
        return sum(int(np.count_nonzero(self.sides[side].ids != CONTEXT)) for side in sides)

    def take(self, index: Array) -> Batch:
        """Returns the examples at `index` [chosen], in that order."""
        sides = tuple(side.take(index) for side in self.sides)
        values = tuple(values[index] for values in self.values)
        return Batch(sides, self.keys[index], values, self.samples, self.key)

    def split(self, lanes: int) -> list[Batch]:
        """Returns a batch for each of the `lanes`, of nearly equal cost. None is empty, so there may be fewer."""
        order = np.argsort(self.sizes, kind="stable")
        return [self.take(order[lane::lanes]) for lane in range(min(lanes, len(self)))]
