"""Gathers statistics of a corpus's sentence lengths, in bounded memory."""

from collections import Counter

import numpy as np

from .ragged import Array

_TYPICAL_SHARE = 0.99
_RARE_SHARE = 0.005  # Pairs that are no translations of each other have the most extreme ratios.
_STEPS_PER_DOUBLING = 16
LENGTH_OFFSET = 1.5  # It is added to a source's length, because short sentences have the widest ratios.


class LengthCounts:
    """Histograms of each side's lengths, and of the ratios between any two sides."""

    def __init__(self, sides: int) -> None:
        self._lengths = [Counter[int]() for _ in range(sides)]
        self._log_ratios = [[Counter[int]() for _ in range(sides)] for _ in range(sides)]

    def add(self, lengths: Array) -> None:
        """Counts examples by their `lengths` [sides, examples], which leave EOS out."""
        for source, source_lengths in enumerate(lengths):
            _count(self._lengths[source], source_lengths)
            for target, target_lengths in enumerate(lengths):
                ratios = (target_lengths + 1) / (source_lengths + 1 + LENGTH_OFFSET)
                _count(self._log_ratios[source][target], np.rint(_STEPS_PER_DOUBLING * np.log2(ratios)).astype(int))

    def typical_lengths(self) -> list[int]:
        """Returns for each side the length that 99% of its sentences keep within."""
        return [_quantile(histogram, _TYPICAL_SHARE) for histogram in self._lengths]

    def usual_ratios(self) -> list[list[list[float]]]:
        """Returns as [source side][target side] the bounds that 99% of the ratios of target to source lie within."""

        def bounds(histogram: Counter[int]) -> list[float]:
            shares = (_RARE_SHARE, 1 - _RARE_SHARE)
            return [2 ** (_quantile(histogram, share) / _STEPS_PER_DOUBLING) for share in shares]

        return [[bounds(histogram) for histogram in row] for row in self._log_ratios]


def _count(histogram: Counter[int], values: Array) -> None:
    distinct, counts = np.unique(values, return_counts=True)
    histogram.update(dict(zip(distinct.tolist(), counts.tolist())))


def _quantile(histogram: Counter[int], share: float) -> int:
    values = sorted(histogram)
    totals = np.cumsum([histogram[value] for value in values])
    return values[np.searchsorted(totals, share * histogram.total())] if values else 0
