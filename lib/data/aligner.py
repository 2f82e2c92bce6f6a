"""Learns which tokens translate each other: IBM Model 1, trained in both directions at once.

Both directions share one table of expected links, c(s, t). With f for a token's frequency and N for the number of
tokens on a side, the *lift* c(s, t) N / (f(s) f(t)) is both p(t | s) / p(t) and p(s | t) / p(s).

Training only adds, multiplies, divides and takes square roots, in a fixed order, so every machine gets the same bits.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .ragged import Array, Ragged, offsets, ranges

_ITERATIONS = 5
_NULL_LIFT = 0.2  # Beside each token of the other side stands so much of the empty word, whose lift is 1.
_DISCOUNT = 1.0  # It is taken off each count of links, because what was seen once may be chance.
_ID_LIMIT = 1 << 31
_CELLS_AT_ONCE = 1 << 17


class Links(NamedTuple):
    """Pairs of tokens that translate each other, ordered by sentence pair and source position. Each is [links]."""

    pair: Array
    source: Array  # Positions within the sentence count from 0.
    target: Array


@dataclass(frozen=True)
class Aligner:
    """The lifts of the pairs of ids that were seen to translate each other. Ids are integers from 0, below 2**31."""

    source_ids: Array  # [entries]: ascending, and the target ids ascend within each.
    target_ids: Array  # [entries]
    lifts: Array  # [entries]

    @staticmethod
    def train(source: Ragged, target: Ragged) -> Aligner:
        """Learns from sentence pairs without EOS. Time and memory grow with their cells: see `affordable`."""
        blocks = [_Block(source.take(index), target.take(index)) for index in _runs(source, target)]
        keys = _distinct(np.concatenate([np.zeros(0, np.int64), *(block.keys for block in blocks)]))
        entries = [np.searchsorted(keys, block.keys) for block in blocks]
        source_ids, target_ids = np.divmod(keys, _ID_LIMIT)
        tokens = (len(source.ids) + len(target.ids)) / 2
        by_chance = np.bincount(source.ids)[source_ids] * np.bincount(target.ids)[target_ids] / max(tokens, 1)
        counts = by_chance
        for _ in range(_ITERATIONS):
            lifts = counts / by_chance
            counts = np.zeros(len(keys))
            for block, own in zip(blocks, entries):
                counts[own] += np.bincount(block.key_of_cell, block.link_probs(lifts[own]))
        is_kept = counts > _DISCOUNT
        return Aligner(source_ids[is_kept], target_ids[is_kept], ((counts - _DISCOUNT) / by_chance)[is_kept])

    def links(self, source: Ragged, target: Ragged, min_prob: float = 0.75) -> Links:
        """Returns the links of at least that probability. Above 0.71, no token can have two of them."""
        known_keys = _keys(self.source_ids, self.target_ids)
        found = [np.zeros((3, 0), np.int64)]
        for index in _runs(source, target):
            block = _Block(source.take(index), target.take(index))
            lifts = np.zeros(len(block.keys))
            _, places, entries = np.intersect1d(block.keys, known_keys, assume_unique=True, return_indices=True)
            lifts[places] = self.lifts[entries]
            pair, *positions = block.links(block.link_probs(lifts) >= min_prob)
            found.append(np.stack([index[pair], *positions]))
        return Links(*np.concatenate(found, axis=1))


class _Block:
    """Some sentence pairs as *cells*: each source token beside each target token of its pair."""

    def __init__(self, source: Ragged, target: Ragged) -> None:
        self._source = source
        self._target = target
        self._widths = np.repeat(target.lengths, source.lengths)  # [source tokens]: the cells of each lie together.
        self._target_token = ranges(np.repeat(target.bounds[:-1], source.lengths), self._widths).astype(np.int32)
        keys = _keys(np.repeat(source.ids, self._widths), target.ids[self._target_token])
        self.keys, key_of_cell = np.unique(keys, return_inverse=True)
        self.key_of_cell = key_of_cell.astype(np.int32)

    def link_probs(self, lifts: Array) -> Array:
        """Returns the geometric mean [cells] of the two directions' posteriors, given the `lifts` of the `keys`."""
        lifts = lifts.take(self.key_of_cell)

        def scales(token_of_cell: Array, side: Ragged, other: Ragged) -> Array:
            totals = np.bincount(token_of_cell, lifts, len(side.ids))
            nulls = _NULL_LIFT * np.repeat(np.maximum(other.lengths, 1), side.lengths)
            return (1 / np.sqrt(totals + nulls)).take(token_of_cell)

        backward = scales(self._source_token(), self._source, self._target)
        forward = scales(self._target_token.astype(np.int64), self._target, self._source)
        return lifts * backward * forward

    def links(self, is_linked: Array) -> Links:
        """Returns the links for a mask [cells]."""
        source_token = self._source_token()[is_linked]
        target_token = self._target_token[is_linked]
        pair = np.searchsorted(self._source.bounds, source_token, side="right") - 1
        return Links(pair, source_token - self._source.bounds[pair], target_token - self._target.bounds[pair])

    def _source_token(self) -> Array:
        return np.repeat(np.arange(len(self._widths)), self._widths)


def affordable(source_lengths: Array, target_lengths: Array, max_cells: int) -> int:
    """Returns how many of the first pairs have `max_cells` at most. A pair has the product of its lengths in cells."""
    return int(np.searchsorted(np.cumsum(source_lengths * target_lengths), max_cells, side="right"))


def _keys(source_ids: Array, target_ids: Array) -> Array:
    return source_ids.astype(np.int64) * _ID_LIMIT + target_ids


def _distinct(keys: Array) -> Array:
    """Does what `np.unique` does, by sorting, which is many times faster than its hash table."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def _runs(source: Ragged, target: Ragged) -> Iterator[Array]:
    """Yields the indices of the pairs, in runs whose cells fit into the processor's cache."""
    run_of_pair = offsets(source.lengths * target.lengths)[:-1] // _CELLS_AT_ONCE
    starts = np.unique(run_of_pair, return_index=True)[1].tolist()
    for start, end in pairwise([*starts, len(source)]):
        yield np.arange(start, end)
