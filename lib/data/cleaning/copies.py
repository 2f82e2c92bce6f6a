"""Finds pairs that were left untranslated: both sides have the same words, in one of the two languages.

A name, a number or a placeholder is as frequent among the targets as among the sources, so its copy is no fault.
"""

from statistics import median

import numpy as np

from ..ragged import Array, Ragged
from ..voc import SPECIALS, UNK
from .columns import BIT, Column, line_sums, log_bits

_PRIOR_COUNT = 2  # It is added to each token's count, so that a rare one says little of its language.
_MIN_COPY_EVIDENCE = 15 * BIT  # These are the log odds of one language against the other.
_MIN_COPY_CHARACTERS = 30
_ID_BITS = 32
_COMPARED_PAIRS = 500
_COMPARED_CHARS = 1000
_SAME_LANGUAGE_OVERLAP = 0.4


class CopyRule:
    """Tells the sources' language from the targets' by the frequencies of their tokens."""

    def __init__(self, source: Column, target: Column, different: Array) -> None:
        """Learns from a sample of the pairs whose sides are `different`."""
        compared = different[:_COMPARED_PAIRS]
        overlaps = list(map(_overlap, source.text(compared), target.text(compared)))
        # In spelling correction, or between close dialects, even the pairs that differ are mostly the same.
        self._is_on = bool(overlaps) and median(overlaps) < _SAME_LANGUAGE_OVERLAP
        source_counts = np.bincount(source.take(different).ids, minlength=len(source.voc))
        target_counts = np.bincount(target.take(different).ids, minlength=len(target.voc))
        self._has_characters = "char" in (source.voc.kind, target.voc.kind)
        self._has_letters = np.array([any(map(str.isalpha, token)) for token in target.voc.tokens])
        self._as_target_id = target.voc.ids_of(source.voc)
        self._source_odds = _log_odds(source_counts, target_counts, self._as_target_id)
        self._target_odds = _log_odds(target_counts, source_counts, source.voc.ids_of(target.voc))

    def applies(self, sources: Ragged, targets: Ragged, is_identical: Array) -> Array:
        """Tells for each pair whether it is untranslated."""
        if not self._is_on:
            return np.zeros(len(sources), bool)
        if self._has_characters:  # Single letters hardly tell a language, so the length must rule out a name.
            return is_identical & (np.maximum(sources.lengths, targets.lengths) >= _MIN_COPY_CHARACTERS)
        # Both are positive for text in the sources' language, and negative for text in the targets'.
        first = line_sums(self._source_odds, sources)
        second = -line_sums(self._target_odds, targets)
        is_copy = is_identical & (np.maximum(abs(first), abs(second)) >= _MIN_COPY_EVIDENCE)
        are_both_clear = np.minimum(abs(first), abs(second)) >= _MIN_COPY_EVIDENCE
        is_one_language = are_both_clear & (np.sign(first) == np.sign(second))
        suspects = np.flatnonzero(is_one_language & ~is_identical)
        is_copy[suspects] = self._have_the_same_words(sources.take(suspects), targets.take(suspects))
        return is_copy

    def _have_the_same_words(self, sources: Ragged, targets: Ragged) -> Array:
        """Tells for each pair whether its sides share all tokens with letters."""
        pairs = np.arange(len(sources))
        source_keys = np.repeat(pairs, sources.lengths) << _ID_BITS | self._as_target_id[sources.ids]
        target_keys = np.repeat(pairs, targets.lengths) << _ID_BITS | targets.ids
        unshared_pairs, unshared_ids = np.divmod(np.setxor1d(source_keys, target_keys), 1 << _ID_BITS)
        return ~np.isin(pairs, unshared_pairs[self._has_letters[unshared_ids]])


def _log_odds(counts: Array, other_counts: Array, other_ids: Array) -> Array:
    """Returns for each id how much more frequent it is in its own column than, as `other_ids`, in the other."""
    elsewhere = np.where(other_ids < len(SPECIALS), 0, other_counts[other_ids])
    odds = log_bits((counts + _PRIOR_COUNT) / (elsewhere + _PRIOR_COUNT))
    odds[: len(SPECIALS)] = 0
    return odds


def _overlap(source: str, target: str) -> float:
    """Returns the Dice coefficient of two lines' sets of character trigrams."""

    def trigrams(line: str) -> set[str]:
        padded = f" {line[:_COMPARED_CHARS].replace(SPECIALS[UNK], '').casefold()} "
        return {padded[start : start + 3] for start in range(max(1, len(padded) - 2))}

    first = trigrams(source)
    second = trigrams(target)
    return 2 * len(first & second) / (len(first) + len(second))
