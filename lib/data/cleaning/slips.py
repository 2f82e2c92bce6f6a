"""Finds a stretch in which the sides have slipped apart, so that each source belongs to a neighbouring line's target.

A low score alone is no slip: it takes another offset at which the lines fit better than where they stand.
"""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..ragged import Array
from .columns import Column, chunks_of
from .misaligned import AlignmentRule
from .ratios import RatioRule

_OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_MIN_LINES = 15
_PROBED_LINES = 100
_RETRAINING_PAIRS = 2000
_LOG_ODDS_AGAINST_CHANCE = 7  # Lengths that fit by chance pass for a slip in about one of e**7 unrelated corpora.
# A shorter slip is one badly aligned document among many, whose pairs are dropped like other misaligned ones.
_SERIOUS_LINES = 100
_SERIOUS_SHARE_WITH_THOSE_LINES = 0.001
_SERIOUS_SHARE = 0.05


class Slip(NamedTuple):
    """The sources from index `start` to before `end` belong to the targets `offset` lines below them."""

    start: int
    end: int
    offset: int


@dataclass(frozen=True)
class SlipFinder:
    """Looks for a slip by the pairs' scores or, as a long one leaves the aligner nothing to learn, by their lengths."""

    source: Column
    target: Column
    is_judged: Array  # [lines]: empty and repeated lines are no evidence.

    def by_scores(self, rule: AlignmentRule, scores: Array) -> Slip | None:
        """Takes the worst stretch of the `scores` [lines], and tries other offsets at its start."""
        start, end = _best_stretch(self._votes(scores < rule.good_score))
        probes = start + np.flatnonzero(self.is_judged[start:end])[:_PROBED_LINES]
        good = {offset: self._good_at(rule, probes, offset) for offset in (0, *_OFFSETS)}
        offset = max(_OFFSETS, key=lambda offset: good[offset].sum())
        # Text that the aligner hardly knows, or that stays on one topic, scores alike at all offsets.
        stands_out = all(_is_significant(good[offset] - good[other], trials=1) for other in (0, -offset))
        is_mostly_good = 2 * good[offset].sum() > len(probes)
        return self._if_serious(Slip(start, end, offset)) if stands_out and is_mostly_good else None

    def by_lengths(self, rule: RatioRule) -> Slip | None:
        """Returns the first stretch whose lengths agree significantly better at another offset."""
        lines = len(self.is_judged)
        source_sizes, target_sizes = np.zeros((2, lines), np.int16)
        for index in chunks_of([self.source, self.target]):
            source_sizes[index], target_sizes[index] = rule.sizes(
                self.source.lengths(index), self.target.lengths(index)
            )

        def misfits(offset: int) -> Array:
            return np.minimum(abs(np.roll(target_sizes, -offset) - source_sizes), rule.limit)

        in_place = misfits(0)
        slips = []
        for offset in _OFFSETS:
            moved = misfits(offset)
            is_compared = self.is_judged & (self.source.hashes != np.roll(self.target.hashes, -offset))
            gains = (in_place - moved) * is_compared
            start, end = _best_stretch(gains)
            if not _is_significant(gains[start:end], trials=lines * len(_OFFSETS)):
                continue
            # Where long and short lines take turns, wrong offsets gain too, but as much upwards as downwards.
            if _is_significant(((misfits(-offset) - moved) * is_compared)[start:end], trials=1):
                slips.append(Slip(start, end, offset))
        return min(filter(self._if_serious, slips), default=None)

    def by_retraining(self, sample: Array, pool: Executor) -> Slip | None:
        """Tries whether an aligner can learn from the corpus once its targets are moved a line, up or else down."""
        reliable = []
        for offset in (1, -1):
            index = self._movable(sample, offset)[:_RETRAINING_PAIRS]
            rule = AlignmentRule(self.source, self.target, index, pool, offset)
            if rule.is_reliable:
                reliable.append((rule, offset))
        if len(reliable) != 1:
            return None
        ((rule, offset),) = reliable
        good = np.concatenate([self._good_at(rule, index, offset) for index in chunks_of([self.source, self.target])])
        return self._if_serious(Slip(*_best_stretch(self._votes(good)), offset))

    def _good_at(self, rule: AlignmentRule, index: Array, offset: int) -> Array:
        """Returns for each source at `index` 1 if it scores well with the target at this offset, or else 0."""
        movable = self._movable(index, offset)
        good = movable[rule.scores(movable, movable + offset) >= rule.good_score]
        return np.isin(index, good).astype(np.int8)

    def _movable(self, index: Array, offset: int) -> Array:
        """Keeps the sources that have a target at this offset, but for their own text, as a dialogue has it."""
        index = index[(index + offset >= 0) & (index + offset < len(self.is_judged))]
        index = index[(self.source.lengths(index) > 0) & (self.target.lengths(index + offset) > 0)]
        return index[self.source.hashes[index] != self.target.hashes[index + offset]]

    def _votes(self, is_slipped: Array) -> Array:
        return np.where(is_slipped, np.int8(1), np.int8(-1)) * self.is_judged

    def _if_serious(self, slip: Slip) -> Slip | None:
        lines = np.count_nonzero(self.is_judged[slip.start : slip.end])
        share = lines / np.count_nonzero(self.is_judged)
        reaches_the_end = np.count_nonzero(self.is_judged[slip.end :]) < _MIN_LINES
        is_long = lines >= _SERIOUS_LINES and share >= _SERIOUS_SHARE_WITH_THOSE_LINES
        return slip if lines >= _MIN_LINES and (is_long or reaches_the_end or share >= _SERIOUS_SHARE) else None


def _best_stretch(gains: Array) -> tuple[int, int]:
    """Returns the start and the end of the run of `gains` [lines] with the largest sum, which may be empty."""
    totals = np.zeros(len(gains) + 1, np.int64)
    np.cumsum(gains, out=totals[1:])
    best_sums = np.minimum.accumulate(totals)
    np.subtract(totals, best_sums, out=best_sums)
    end = int(np.argmax(best_sums))
    return end - int(np.argmin(totals[end::-1])), end


def _is_significant(gains: Array, trials: int) -> bool:
    """Tells whether the sum of the `gains` is too large to be the luckiest of so many with a mean of 0."""
    squares = int(np.square(gains, dtype=np.int32).sum())
    return int(gains.sum()) > math.sqrt(2 * (math.log(trials) + _LOG_ODDS_AGAINST_CHANCE) * squares)
