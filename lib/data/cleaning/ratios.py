"""Finds pairs with one side far longer, against the other, than is usual in their corpus."""

import numpy as np

from ..ragged import Array
from .columns import BIT, log_bits

_LENGTH_OFFSET = 3  # It is added to each length, because short lines have the widest ratios.
# The limit is a multiple of the median deviation, which noise hardly moves, or of the upper quartile, which guards a
# corpus with two kinds of pairs.
_QUANTILES = (0.5, 0.75)
_MULTIPLES = (7, 3)
_MIN_LIMIT = 5 * BIT // 4  # A ratio within a factor of 2.4 of the usual one is never absurd.


class RatioRule:
    """Knows a corpus's usual length ratio, and how far its pairs spread around that."""

    def __init__(self, source_lengths: Array, target_lengths: Array) -> None:
        weights = np.minimum(source_lengths, target_lengths)  # Long pairs show the languages' ratio best.
        self._scale = np.sqrt(np.quantile(target_lengths / source_lengths, 0.5, weights=weights, method="inverted_cdf"))
        spreads = np.quantile(self._deviations(source_lengths, target_lengths), _QUANTILES, method="lower")
        self.limit = max(_MIN_LIMIT, int(np.max(spreads * _MULTIPLES)))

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
