"""Gives each pair its own random numbers, which do not depend on the pairs beside it."""

import numpy as np

from ..ragged import Array, offsets
from ..shuffle import scramble

_FRACTION_BITS = 32


class Draws:
    """A random generator for each of some items, such as pairs or words. Every call advances all of them."""

    def __init__(self, keys: Array) -> None:
        self._keys = keys  # [items]

    def __len__(self) -> int:
        return len(self._keys)

    def _advance(self) -> Array:
        self._keys = scramble(self._keys)
        return self._keys

    def uniform(self) -> Array:
        """Returns a number in [0, 1) for each item."""
        return self._advance().astype(np.uint32) / (1 << _FRACTION_BITS)

    def below(self, limits: Array | int) -> Array:
        """Returns for each item a whole number from 0 to below its limit."""
        return (self.uniform() * limits).astype(np.int64)

    def chance(self, prob: Array | float) -> Array:
        """Returns a mask [items] that is true with that probability."""
        return self.uniform() < prob

    def choice(self, probs: tuple[float, ...]) -> Array:
        """Returns for each item an index into `probs`, which is `len(probs)` with the probability that they leave."""
        return np.searchsorted(np.cumsum(probs), self.uniform(), "right")

    def of(self, items: Array, positions: Array | int = 0) -> Draws:
        """Returns generators for parts of the items, each known by its item and its position in that: [parts]."""
        return Draws(scramble(~self._advance())[items] + np.asarray(positions).astype(np.uint64))

    def pick(self, items: Array, further: float = 0) -> Array:
        """Picks one of each item's candidates, and on average up to `further` more. Returns their ascending indices.

        `items` [candidates] ascends, and holds the item to which each candidate belongs.
        """
        counts = np.bincount(items, minlength=len(self))
        ranks = np.arange(len(items)) - offsets(counts)[items]
        is_picked = ranks == self.below(counts)[items]
        if further:
            is_picked |= self.of(items, ranks).chance(further / counts[items])
        return np.flatnonzero(is_picked)
