"""Cuts sequences into overlapping windows, in which each token is predicted exactly once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...data.cache import cached
from ...data.mapping import mapped
from ...data.ragged import CONTEXT, Array, Batch, Ragged, offsets, ranges
from ...data.selection import Selection
from ...data.shuffle import scramble
from ...data.voc import BOS
from ...files import sync

_CHUNK = 1 << 18


def _counts(lengths: Array, size: int, stride: int) -> Array:
    return 1 + np.maximum(0, -((size - lengths) // stride))


@dataclass(frozen=True)
class Windows:
    """Examples with two sides: the tokens that are read, and those that follow them.

    A sequence's windows start `stride` apart. Each predicts only the tokens that no earlier one reached.
    """

    text: Ragged
    kept: Array
    ends: Array  # For each kept line, the number of windows up to its last.
    size: int
    stride: int

    @staticmethod
    def of(text: Ragged, size: int, stride: int) -> "Windows":
        return Windows(text, np.arange(len(text)), np.cumsum(_counts(text.lengths, size, stride)), size, stride)

    @staticmethod
    def over(selection: Selection, size: int, stride: int) -> "Windows":
        """With the index in the cache, so that memory does not grow with the corpus."""
        text, kept, folder = selection.corpus.sides[0], selection.kept, selection.folder / f"windows-{size}-{stride}"

        def fill(target: Path) -> dict[str, Any]:
            total = 0
            with (target / "ends").open("wb") as file:
                for start in range(0, len(kept), _CHUNK):
                    ends = total + np.cumsum(_counts(text.lengths_of(kept[start : start + _CHUNK]), size, stride))
                    file.write(ends.tobytes())
                    total = ends[-1]
                sync(file)
            return {}

        cached(folder, fill)
        return Windows(text, kept, mapped(folder / "ends", np.int64), size, stride)

    def __len__(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def names(self, places: Array, epoch: int) -> Array:
        return places

    def lengths_of(self, names: Array) -> Array:
        return np.stack([self._locate(names)[2]] * 2)

    def take(self, names: Array) -> Batch:
        origins, starts, lengths = self._locate(names)
        places, within = ranges(origins + starts, lengths), ranges(0 * starts, lengths)
        is_later = np.repeat(starts > 0, lengths)
        read = np.where(is_later | (within > 0), self.text.ids[places - 1], BOS)
        predicted = np.where(is_later & (within < self.size - self.stride), CONTEXT, self.text.ids[places].astype(int))
        return Batch(tuple(Ragged(ids, offsets(lengths)) for ids in (read, predicted)), scramble(names))

    def _locate(self, names: Array) -> tuple[Array, Array, Array]:
        """Where each window's sequence begins, where the window begins in that, and its length."""
        rows = np.searchsorted(self.ends, names, "right")
        lines, starts = self.kept[rows], (names - np.where(rows > 0, self.ends[rows - 1], 0)) * self.stride
        return self.text.bounds[lines], starts, np.minimum(self.size, self.text.lengths_of(lines) - starts)
