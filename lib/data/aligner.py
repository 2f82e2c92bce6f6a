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
_ID_BITS = 32
_CELLS_AT_ONCE = 1 << 21


class Links(NamedTuple):
    """Pairs of tokens that translate each other, ordered by sentence pair and source position. Each is [links]."""

    pair: Array
    source: Array  # Positions within the sentence count from 0.
    target: Array


class _Cells(NamedTuple):
    """Each source token beside each target token of its sentence pair. Both are [cells], as indices into `ids`."""

    source: Array
    target: Array


@dataclass(frozen=True)
class Aligner:
    """The lifts of the pairs of ids that were seen to translate each other. Ids are integers from 0 to 2**31."""

    source_ids: Array  # [entries]: ascending, and the target ids ascend within each.
    target_ids: Array  # [entries]
    lifts: Array  # [entries]

    @staticmethod
    def train(source: Ragged, target: Ragged) -> "Aligner":
        """Learns from sentence pairs without EOS. Time and memory grow with their cells: see `affordable`."""
        cells = _cells(source, target)
        keys, entry_of_cell = np.unique(_keys(source.ids[cells.source], target.ids[cells.target]), return_inverse=True)
        source_ids = keys >> _ID_BITS
        target_ids = keys & ((1 << _ID_BITS) - 1)
        tokens = (len(source.ids) + len(target.ids)) / 2
        by_chance = np.bincount(source.ids)[source_ids] * np.bincount(target.ids)[target_ids] / max(tokens, 1)
        lifts = np.ones(len(keys))
        for _ in range(_ITERATIONS):
            counts = np.bincount(entry_of_cell, _link_probs(lifts[entry_of_cell], cells, source, target), len(keys))
            lifts = counts / by_chance
        lifts = (counts - _DISCOUNT) / by_chance
        is_kept = lifts > 0
        return Aligner(source_ids[is_kept], target_ids[is_kept], lifts[is_kept])

    def links(self, source: Ragged, target: Ragged, min_prob: float = 0.75) -> Links:
        """Returns the links of at least that probability. Above 0.71, no token can have two of them."""
        found = [Links(*np.zeros((3, 0), np.int64))]
        for index in _blocks(source, target):
            links = self._links(source.take(index), target.take(index), min_prob)
            found.append(links._replace(pair=index[links.pair]))
        return Links(*map(np.concatenate, zip(*found)))

    def _links(self, source: Ragged, target: Ragged, min_prob: float) -> Links:
        cells = _cells(source, target)
        lifts = self._lifts_of(source.ids[cells.source], target.ids[cells.target])
        is_sure = _link_probs(lifts, cells, source, target) >= min_prob
        pair = np.searchsorted(source.bounds, cells.source[is_sure], side="right") - 1
        return Links(pair, cells.source[is_sure] - source.bounds[pair], cells.target[is_sure] - target.bounds[pair])

    def _lifts_of(self, source_ids: Array, target_ids: Array) -> Array:
        """Looks up the lift of each pair of ids [cells], which is 0 for those that were never linked."""
        if not len(self.lifts):
            return np.zeros(len(source_ids))
        known = _keys(self.source_ids, self.target_ids)
        wanted = _keys(source_ids, target_ids)
        places = np.searchsorted(known, wanted) % len(known)
        return np.where(known[places] == wanted, self.lifts[places], 0)


def affordable(source_lengths: Array, target_lengths: Array, max_cells: int) -> int:
    """Returns how many of the first pairs have `max_cells` at most. A pair has the product of its lengths in cells."""
    return int(np.searchsorted(np.cumsum(source_lengths * target_lengths), max_cells, side="right"))


def _keys(source_ids: Array, target_ids: Array) -> Array:
    return source_ids.astype(np.int64) << _ID_BITS | target_ids


def _cells(source: Ragged, target: Ragged) -> _Cells:
    widths = np.repeat(target.lengths, source.lengths)
    starts = np.repeat(target.bounds[:-1], source.lengths)
    return _Cells(np.repeat(np.arange(len(widths)), widths), ranges(starts, widths))


def _blocks(source: Ragged, target: Ragged) -> Iterator[Array]:
    """Yields the indices of the pairs in runs whose cells fit into memory."""
    block_of_pair = offsets(source.lengths * target.lengths)[:-1] // _CELLS_AT_ONCE
    starts = np.unique(block_of_pair, return_index=True)[1].tolist()
    for start, end in pairwise([*starts, len(source)]):
        yield np.arange(start, end)


def _link_probs(lifts: Array, cells: _Cells, source: Ragged, target: Ragged) -> Array:
    """Returns for each cell the geometric mean of the two directions' posteriors, given the `lifts` [cells]."""

    def scales(token_of_cell: Array, side: Ragged, other: Ragged) -> Array:
        totals = np.bincount(token_of_cell, lifts, len(side.ids))
        nulls = _NULL_LIFT * np.repeat(np.maximum(other.lengths, 1), side.lengths)
        return (1 / np.sqrt(totals + nulls))[token_of_cell]

    return lifts * scales(cells.source, source, target) * scales(cells.target, target, source)
