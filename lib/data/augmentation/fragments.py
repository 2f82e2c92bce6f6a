"""Turns sentences into what titles and labels look like: text without a final stop, and single words."""

from collections.abc import Sequence

import numpy as np

from ..ragged import Array, Ragged
from ..voc import SubwordVoc
from .draws import Draws
from .edits import Edits
from .links import Linker

_FULL_STOPS = set(".。．｡।۔։።။។")
_REACH_PROBS = (0.7, 0.2)  # A fragment has one linked word, two, or else three.
_CAPITALISED_SHARE = 0.3
_MAX_BARE_STOP_TOKENS = 3  # A space, a stop and EOS would leave nothing.


class FinalStops:
    """Removes the full stops from a pair whose sides both end in one."""

    def __init__(self, vocs: Sequence[SubwordVoc]) -> None:
        self._vocs = vocs
        self._is_stop = [np.array([spelling.strip() in _FULL_STOPS for spelling in voc.spellings]) for voc in vocs]
        self._ends_in_stop = [np.array([spelling[-1:] in _FULL_STOPS for spelling in voc.spellings]) for voc in vocs]

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        return self.removed(sides, np.arange(len(draws)))

    def removed(self, sides: Sequence[Ragged], rows: Array) -> list[Edits]:
        """Returns the edits that remove the stops of the pairs at `rows`. An ellipsis stays."""
        for side, is_stop, ends_in_stop in zip(sides, self._is_stop, self._ends_in_stop):
            rows = rows[side.lengths[rows] > _MAX_BARE_STOP_TOKENS]
            stops = side.bounds[rows + 1] - 2
            rows = rows[is_stop[side.ids[stops]] & ~ends_in_stop[side.ids[stops - 1]]]
        edits = []
        for side, voc in zip(sides, self._vocs):
            ends = side.lengths[rows] - 1
            follows_space = side.ids[side.bounds[rows] + ends - 2] == voc.space_id
            edits.append(Edits.deleting(rows, ends - 1 - follows_space, ends))
        return edits


class SingleWords:
    """Cuts a pair down to a word or a short phrase and its translation, at times with capital first letters."""

    def __init__(self, linker: Linker) -> None:
        self._linker = linker
        # Each table holds the words as they are and then capitalised, after the space with which a sentence begins.
        self._openings = [Ragged.join([side.encode(side.texts), side.capitalised]) for side in linker.lexicons]

    def __call__(self, sides: Sequence[Ragged], draws: Draws) -> list[Edits]:
        """Returns the edits of each side."""
        links = self._linker(sides)
        candidates = np.flatnonzero(links.is_content)
        chosen = candidates[draws.pick(links.rows[candidates])]
        rows = links.rows[chosen]
        is_capitalised = draws.chance(_CAPITALISED_SHARE)[rows]
        edits = []
        for side, spans, openings in zip(sides, links.spans(chosen, draws.choice(_REACH_PROBS)[rows]), self._openings):
            first_words = openings.take(spans.first_entries + is_capitalised * (len(openings) // 2))
            head = Edits(rows, np.zeros_like(rows), spans.first_ends, first_words)
            edits.append(Edits.join([head, Edits.deleting(rows, spans.ends, side.lengths[rows] - 1)]))
        return edits
