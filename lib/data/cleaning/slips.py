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
_PROBED_LINES = 60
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

        def good_pairs(offset: int) -> int:
            index = self._movable(probes, offset)
            return int(np.sum(rule.scores(index, index + offset) >= rule.good_score))

        offset = max(_OFFSETS, key=good_pairs)
        return self._if_serious(Slip(start, end, offset)) if 2 * good_pairs(offset) > len(probes) else None

    def by_lengths(self, rule: RatioRule) -> Slip | None:
        """Returns the first stretch whose lengths agree significantly better at another offset."""
        lines = len(self.is_judged)
        source_sizes, target_sizes = np.zeros((2, lines), np.int16)
        for index in chunks_of([self.source, self.target]):
            source_sizes[index], target_sizes[index] = rule.sizes(
                self.source.lengths(index), self.target.lengths(index)
            )
        misfits = np.minimum(abs(target_sizes - source_sizes), rule.limit)
        slips = []
        for offset in _OFFSETS:
            moved_misfits = np.minimum(abs(np.roll(target_sizes, -offset) - source_sizes), rule.limit)
            is_compared = self.is_judged & (self.source.hashes != np.roll(self.target.hashes, -offset))
            gains = (misfits - moved_misfits) * is_compared
            start, end = _best_stretch(gains)
            if _is_significant(gains[start:end], lines * len(_OFFSETS)):
                slips.append(self._if_serious(Slip(start, end, offset)))
        return min(filter(None, slips), default=None)

    def by_retraining(self, sample: Array, pool: Executor) -> Slip | None:
        """Tries whether an aligner can learn from the corpus once its targets are moved by a line."""
        for offset in (1, -1):
            rule = AlignmentRule(
                self.source, self.target, self._movable(sample, offset)[:_RETRAINING_PAIRS], pool, offset
            )
            if rule.is_reliable:
                is_good = np.zeros(len(self.is_judged), bool)
                for chunk in chunks_of([self.source, self.target]):
                    index = self._movable(chunk, offset)
                    is_good[index] = rule.scores(index, index + offset) >= rule.good_score
                return self._if_serious(Slip(*_best_stretch(self._votes(is_good)), offset))
        return None

    def _movable(self, index: Array, offset: int) -> Array:
        """Keeps the sources that have a target at this offset, but for their own text, as a dialogue has it."""
        index = index[(index + offset >= 0) & (index + offset < len(self.is_judged))]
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
    return int(gains.sum()) ** 2 > 2 * (math.log(trials) + _LOG_ODDS_AGAINST_CHANCE) * squares
