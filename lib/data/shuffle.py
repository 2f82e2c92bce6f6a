"""Computes random orders instead of storing them, so that any stretch of an epoch costs the same to reach."""

from dataclasses import dataclass

import numpy as np

from .ragged import Array

_ROUNDS = 6


def scramble(values: Array) -> Array:
    """Returns a one-to-one hash of each 64-bit integer, with the constants of SplitMix64."""
    values = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def random_keys(count: int, *seed: int) -> Array:
    """Returns random 64-bit integers [count] that depend only on the numbers in `seed`."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


def permute(places: Array, size: int, *seed: int) -> Array:
    """Returns what a random permutation of `range(size)` holds at `places` [count], as [count].

    A Feistel network permutes the next power of two; results beyond `size` go through it again.
    """
    keys = random_keys(_ROUNDS, *seed)
    bits = max(2, (size - 1).bit_length())
    result = places.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):
        values: Array = result[outside]
        right_bits = bits // 2
        for key in keys:  # A round mixes a hash of the right half into the left one, and swaps the halves.
            left_bits = bits - right_bits
            right = values & np.uint64((1 << right_bits) - 1)
            noise = scramble(right ^ key) >> np.uint64(64 - left_bits)
            left = (values >> np.uint64(right_bits)) ^ noise
            values = (right << np.uint64(left_bits)) | left
            right_bits = left_bits
        result[outside] = values
        outside = outside[values >= size]
    return result.astype(np.int64)


@dataclass(frozen=True)
class ShuffleIterator:
    """Gives a new order of `size` examples for each epoch."""

    size: int
    seed: int

    def window(self, epoch: int, start: int, length: int) -> Array:
        """Returns the places [length] that the epoch's order holds from `start` on, or fewer at its end."""
        return self._at(np.arange(start, min(start + length, self.size)), epoch)

    def _at(self, places: Array, epoch: int) -> Array:
        return permute(places, self.size, self.seed, epoch)


@dataclass(frozen=True)
class BlockShuffleIterator(ShuffleIterator):
    """Takes blocks of neighbouring examples at random and mixes `pooled` of them at a time.

    Reads stay close together, which matters once the cache is larger than memory.
    """

    block: int  # A block has so many examples.
    pooled: int

    def _at(self, places: Array, epoch: int) -> Array:
        pool_size = self.block * self.pooled
        pools, places = np.divmod(places, pool_size)
        for pool in np.unique(pools).tolist():
            size = min(pool_size, self.size - pool * pool_size)
            places[pools == pool] = permute(places[pools == pool], size, self.seed, epoch, pool + 1)
        blocks, within = np.divmod(pools * pool_size + places, self.block)
        is_whole = blocks < self.size // self.block  # The short block at the end stays there.
        blocks[is_whole] = permute(blocks[is_whole], self.size // self.block, self.seed, epoch)
        return blocks * self.block + within
