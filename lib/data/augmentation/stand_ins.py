"""Teaches a model to carry stand-ins over, in the place of a word or as a word of their own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ragged import Array, Ragged
from ..stand_ins import STAND_INS
from .draws import Draws
from .edits import Edits
from .fragments import FinalStops
from .links import Linker, Links, Spans

_FURTHER_PLACES = 0.9
_SUBJECT_SHARE = 0.6  # So often does a stand-in for one of the first words replace those before it too.
# Like an address, one may stand alone: first, last, or in the place of the final stop.
_FIRST, _LAST, _FOR_STOP, _NOWHERE = range(4)
_ALONE_PROBS = (0.06, 0.05, 0.06)
_ONLY_ALONE_SHARE = 0.7


class _Places(NamedTuple):
    """The words that stand-ins replace. Each array is [places]."""

    rows: Array
    stand_ins: Array  # These index `STAND_INS`.
    spans: list[Spans]  # [sides]


class StandIns:
    """Puts the same stand-ins at matching places on both sides. Each occurs once in a pair."""

    def __init__(self, linker: Linker) -> None:
        self._linker = linker
        self._vocs = [lexicon.voc for lexicon in linker.lexicons]
        self._ids = [np.array(voc.stand_in_ids) for voc in self._vocs]
        self._final_stops = FinalStops(self._vocs)

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        is_free = ~self._has_stand_ins(sides)
        orders = np.argsort([draws.uniform() for _ in STAND_INS], axis=0, kind="stable").T  # [pairs, stand-ins]
        alone = np.where(is_free, draws.choice(_ALONE_PROBS), _NOWHERE)
        gets_places = is_free & ~((alone != _NOWHERE) & draws.chance(_ONLY_ALONE_SHARE))
        places = self._places(self._linker(sides), draws, gets_places, orders, used=alone != _NOWHERE)
        stops = self._final_stops.removed(sides, np.flatnonzero(alone == _FOR_STOP))
        firsts = np.flatnonzero(alone == _FIRST)
        lasts = np.flatnonzero((alone == _LAST) | (alone == _FOR_STOP))
        edits = []
        for index, side in enumerate(sides):
            at_start = self._alone(index, firsts, np.zeros_like(firsts), orders[firsts, 0])
            at_end = self._alone(index, lasts, side.lengths[lasts] - 1, orders[lasts, 0])
            edits.append(Edits.join([*at_start, *self._among_words(index, places), stops[index], *at_end]))
        return edits

    def _has_stand_ins(self, sides: Sequence[Ragged]) -> Array:
        """Returns a mask [pairs] of those whose own text holds a stand-in."""
        found = np.zeros(len(sides[0]), bool)
        for side, ids in zip(sides, self._ids):
            found[np.searchsorted(side.bounds, np.flatnonzero(np.isin(side.ids, ids)), "right") - 1] = True
        return found

    def _places(self, links: Links, draws: Draws, gets_places: Array, orders: Array, used: Array) -> _Places:
        """Chooses the places. Each pair takes stand-ins in its order [pairs, stand-ins], after those it has `used`."""
        candidates = np.flatnonzero(links.is_content & gets_places[links.rows])
        chosen = candidates[draws.pick(links.rows[candidates], _FURTHER_PLACES)]
        rows = links.rows[chosen]
        numbers = np.arange(len(rows)) - np.searchsorted(rows, rows)  # [places]: these count within each pair.
        from_start = draws.of(rows, numbers).chance(_SUBJECT_SHARE)
        turns = used[rows] + numbers
        fits = turns < len(STAND_INS)
        spans = [Spans(*(field[fits] for field in side)) for side in links.spans(chosen, from_start=from_start)]
        return _Places(rows[fits], orders[rows[fits], turns[fits]], spans)

    def _among_words(self, side: int, places: _Places) -> list[Edits]:
        """Returns one side's edits for the places, in the order in which those at one position must be made."""
        rows = places.rows
        spans = places.spans[side]
        has_space = self._linker.lexicons[side].has_space[spans.first_entries] | (spans.starts == 0)
        return [
            Edits.inserting(rows[has_space], spans.starts[has_space], self._vocs[side].space_id),
            Edits.inserting(rows, spans.starts, self._ids[side][places.stand_ins]),
            Edits.deleting(rows, spans.starts, spans.ends),
        ]

    def _alone(self, side: int, rows: Array, positions: Array, stand_ins: Array) -> list[Edits]:
        """Returns one side's edits that put a stand-in, as a word of its own, before each position."""
        space = Edits.inserting(rows, positions, self._vocs[side].space_id)
        return [space, Edits.inserting(rows, positions, self._ids[side][stand_ins])]
