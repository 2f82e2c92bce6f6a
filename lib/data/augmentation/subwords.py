"""Splits subwords at random, as BPE-dropout does (Provilkov et al., 2020), but from their ids alone."""

from collections.abc import Sequence

import numpy as np

from ..ragged import Ragged, offsets
from ..voc import SubwordVoc
from .draws import Draws
from .edits import Edits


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
        rows = np.repeat(np.arange(len(side)), side.lengths)
        positions = np.arange(len(rows)) - side.bounds[rows]
        numbers = draws.of(rows, positions).uniform()
        drawn = np.flatnonzero(numbers < self._share)
        drawn = drawn[splits.counts[side.ids[drawn]] > 0]
        ids = side.ids[drawn]
        # A number that is below the share is uniform there, so it serves again to choose the split.
        choices = (numbers[drawn] / self._share * splits.counts[ids]).astype(np.int64)
        starts = positions[drawn]
        return Edits(rows[drawn], starts, starts + 1, splits.halves.take(splits.firsts[ids] + choices))
