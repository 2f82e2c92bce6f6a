"""Splits subwords at random, as BPE-dropout does (Provilkov et al., 2020), but from their ids alone."""

from collections.abc import Sequence

import numpy as np

from ..ragged import Ragged, offsets, ranges
from ..voc import SubwordVoc
from .draws import Draws
from .edits import Edits

_MAX_STRETCH = 1000


class _Splits:
    """For each token of a vocabulary, the pairs of tokens that spell it."""

    def __init__(self, voc: SubwordVoc) -> None:
        ids = {spelling: index for index, spelling in enumerate(voc.spellings)}
        splits = [
            [[ids[text[:at]], ids[text[at:]]] for at in range(1, len(text)) if text[:at] in ids and text[at:] in ids]
            for text in voc.spellings
        ]
        self.counts = np.array([len(own) for own in splits])  # [tokens]
        self.firsts = offsets(self.counts)
        self.halves = Ragged.of([halves for own in splits for halves in own])


class SubwordDropout:
    """Splits a `share` of both sides' subwords in two. The text stays the same."""

    def __init__(self, vocs: Sequence[SubwordVoc], share: float) -> None:
        self._splits = [_Splits(voc) for voc in vocs]
        self._share = share

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        return [self._split(side, splits, draws) for side, splits in zip(sides, self._splits)]

    def _split(self, side: Ragged, splits: _Splits, draws: Draws) -> Edits:
        # Each stretch of tokens offers one of them, which takes far fewer random numbers than a draw for each token.
        stretch = int(min(1 / self._share, _MAX_STRETCH))
        lengths = side.lengths
        stretches = (lengths - 1) // stretch + 1
        rows = np.repeat(np.arange(len(side)), stretches)
        numbers = ranges(np.zeros_like(stretches), stretches)
        own = draws.of(rows, numbers)
        positions = numbers * stretch + own.below(stretch)
        luck = own.uniform() / (self._share * stretch)
        drawn = np.flatnonzero((positions < lengths[rows]) & (luck < 1))
        ids = side.ids[side.bounds[rows[drawn]] + positions[drawn]]
        can_split = splits.counts[ids] > 0
        drawn = drawn[can_split]
        ids = ids[can_split]
        # What is left of the luck is uniform below 1, so it serves again to choose the split.
        choices = (luck[drawn] * splits.counts[ids]).astype(np.int64)
        starts = positions[drawn]
        return Edits(rows[drawn], starts, starts + 1, splits.halves.take(splits.firsts[ids] + choices))
