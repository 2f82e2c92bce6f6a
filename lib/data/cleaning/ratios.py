"""Finds pairs with one side far longer, against the other, than is usual in their corpus."""

import numpy as np

from ..ragged import Array
from .columns import BIT, log_bits

_LENGTH_OFFSET = 4  # It is added to each length, because short lines have the widest ratios.
_SPREAD_SHARE = 0.75  # The spread is the deviation that this share of the pairs keep within.
_MAX_SPREADS = 5
_MIN_LIMIT = BIT  # A ratio within a factor of 2 of the usual one is never absurd.


class RatioRule:
    """Knows a corpus's usual length ratio, and how far its pairs spread around that."""

    def __init__(self, source_lengths: Array, target_lengths: Array) -> None:
        weights = np.minimum(source_lengths, target_lengths)  # Long pairs show the languages' ratio best.
        self._scale = np.sqrt(np.quantile(target_lengths / source_lengths, 0.5, weights=weights, method="inverted_cdf"))
        spread = np.quantile(self._deviations(source_lengths, target_lengths), _SPREAD_SHARE, method="lower")
        self.limit = max(_MIN_LIMIT, _MAX_SPREADS * int(spread))

    def applies(self, source_lengths: Array, target_lengths: Array) -> Array:
        """Tells for each pair whether its ratio is absurd."""
        return self._deviations(source_lengths, target_lengths) > self.limit

    def sizes(self, source_lengths: Array, target_lengths: Array) -> tuple[Array, Array]:
        """Returns the logarithms of the lengths, scaled so that those of a usual pair are equal."""
        return (
            log_bits(source_lengths * self._scale + _LENGTH_OFFSET),
            log_bits(target_lengths / self._scale + _LENGTH_OFFSET),
        )

    def _deviations(self, source_lengths: Array, target_lengths: Array) -> Array:
        source_sizes, target_sizes = self.sizes(source_lengths, target_lengths)
        return abs(target_sizes - source_sizes)
