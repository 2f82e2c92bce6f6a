"""Describes changes to sentences as edits, so that their new lengths are known without making them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..ragged import Array, Ragged, offsets, ranges
from .draws import Draws


class Edits(NamedTuple):
    """Each edit puts a run of `new` ids in the place of the tokens from its start to before its end.

    Edits do not overlap. Those that start at one position are made in their order, so insertions must come first.
    """

    rows: Array  # [edits]: the sentence.
    starts: Array  # [edits]: positions count from the start of the sentence.
    ends: Array
    new: Ragged  # [edits]

    @staticmethod
    def deleting(rows: Array, starts: Array, ends: Array) -> Edits:
        """Builds edits that remove tokens."""
        return Edits(rows, starts, ends, Ragged(np.zeros(0, np.int32), np.zeros(len(rows) + 1, np.int64)))

    @staticmethod
    def inserting(rows: Array, positions: Array, ids: Array | int) -> Edits:
        """Builds edits that each put one token before a position."""
        return Edits(rows, positions, positions, Ragged(np.full(len(rows), ids, np.int32), np.arange(len(rows) + 1)))

    @staticmethod
    def join(parts: Sequence[Edits]) -> Edits:
        """Returns the edits of all `parts`, of which there may be none."""
        rows, starts, ends, new = zip(Edits.deleting(*np.zeros((3, 0), np.int64)), *parts)
        return Edits(np.concatenate(rows), np.concatenate(starts), np.concatenate(ends), Ragged.join(new))

    def where(self, mask: Array) -> Edits:
        """Returns the edits for which `mask` [edits] is true."""
        index = np.flatnonzero(mask)
        return Edits(self.rows[index], self.starts[index], self.ends[index], self.new.take(index))

    def growth(self, sentences: int) -> Array:
        """Returns by how many tokens each of that many sentences grows."""
        return np.bincount(self.rows, self.new.lengths - (self.ends - self.starts), sentences).astype(np.int64)

    def applied_to(self, side: Ragged) -> Ragged:
        """Returns the edited sentences."""
        starts = side.bounds[self.rows] + self.starts
        order = np.argsort(starts, kind="stable")
        kept_starts = np.append(0, (side.bounds[self.rows] + self.ends)[order])
        kept_ends = np.append(starts[order], len(side.ids))
        # Runs of kept tokens and of new ones take turns.
        run_starts = np.empty(2 * len(order) + 1, np.int64)
        run_lengths = np.empty_like(run_starts)
        run_starts[::2] = kept_starts
        run_lengths[::2] = kept_ends - kept_starts
        run_starts[1::2] = len(side.ids) + self.new.bounds[order]
        run_lengths[1::2] = self.new.lengths[order]
        ids = np.concatenate([side.ids, self.new.ids.astype(side.ids.dtype)])[ranges(run_starts, run_lengths)]
        return Ragged(ids, offsets(side.lengths + self.growth(len(side))))


# A change takes the sources and the targets of some pairs, with a generator for each pair, and edits each side.
Change = Callable[[Sequence[Ragged], Draws], Sequence[Edits]]
