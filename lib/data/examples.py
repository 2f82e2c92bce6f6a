"""What a stream draws from: the lines of a corpus, or a weighted mixture of corpora."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..settings.training import MAX_CORPORA
from .ragged import Array, Batch, Ragged, offsets
from .shuffle import permute, scramble

_NAMES = 1 << 40  # In one corpus.
_REPEATS = 1 << 12


class Examples(Protocol):
    """An example has a name: a number that finds it, and that seeds its dropout."""

    def __len__(self) -> int:
        """In an epoch."""

    def names(self, places: Array, epoch: int) -> Array:
        """Of the examples at these places in `range(len(self))`."""

    def lengths_of(self, names: Array) -> Array:
        """[sides, examples]"""

    def take(self, names: Array) -> Batch:
        """A mixture groups them by corpus; the others keep their order."""


@dataclass(frozen=True)
class Lines:
    sides: tuple[Ragged, ...]
    kept: Array

    def __len__(self) -> int:
        return len(self.kept)

    def names(self, places: Array, epoch: int) -> Array:
        return self.kept[places]

    def lengths_of(self, names: Array) -> Array:
        return np.stack([side.lengths_of(names) for side in self.sides])

    def take(self, names: Array) -> Batch:
        return Batch(tuple(side.take(names) for side in self.sides), scramble(names))


class Mixture:
    """An epoch has as many examples as all parts together, and each part gets its share of them.

    A part goes round and round one random order, from epoch to epoch, so all its examples come equally often.
    """

    def __init__(self, parts: Sequence[Examples], weights: Sequence[float], seed: int) -> None:
        self.parts, self.seed = parts, seed
        shares = np.array(weights) / sum(weights)
        self.quotas = np.maximum(1, np.rint(shares * sum(map(len, parts)))).astype(np.int64)
        self._starts = offsets(self.quotas)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def names(self, places: Array, epoch: int) -> Array:
        """A name also tells the rounds of an epoch apart, so that a repeated example has other dropout."""
        owners, names = np.searchsorted(self._starts, places, "right") - 1, np.empty_like(places)
        for owner in np.unique(owners).tolist():
            part, is_own = self.parts[owner], owners == owner
            rounds, within = np.divmod(epoch * self.quotas[owner] + places[is_own] - self._starts[owner], len(part))
            own = part.names(permute(within, len(part), self.seed, owner, MAX_CORPORA), epoch)
            names[is_own] = (rounds % _REPEATS * MAX_CORPORA + owner) * _NAMES + own
        return names

    def lengths_of(self, names: Array) -> Array:
        groups = self._groups(names)
        lengths = np.concatenate([part.lengths_of(names[index] % _NAMES) for part, index in groups], axis=1)
        return lengths[:, np.argsort(np.concatenate([index for _, index in groups]))]

    def take(self, names: Array) -> Batch:
        groups = self._groups(names)
        sides = zip(*(part.take(names[index] % _NAMES).sides for part, index in groups))
        return Batch(tuple(map(Ragged.join, sides)), scramble(np.concatenate([names[index] for _, index in groups])))

    def _groups(self, names: Array) -> list[tuple[Examples, Array]]:
        owners = names // _NAMES % MAX_CORPORA
        return [(self.parts[owner], np.flatnonzero(owners == owner)) for owner in np.unique(owners).tolist()]
