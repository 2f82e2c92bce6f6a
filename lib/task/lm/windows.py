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

_CHUNK_LINES = 1 << 18


def _window_counts(lengths: Array, size: int, stride: int) -> Array:
    """Returns how many windows cover sequences of these `lengths` [lines]: 1 + ceil((length - size) / stride)."""
    return 1 + np.maximum(0, -((size - lengths) // stride))


@dataclass(frozen=True)
class Windows:
    """A language model's `Examples`. They have two sides: the tokens that are read, and those that follow them.

    A sequence's windows start `stride` apart. Each predicts only the tokens that no earlier one reached.
    """

    text: Ragged
    kept: Array  # [lines]: the indices of the lines of `text` that are used.
    ends: Array  # [lines]: the number of windows up to each kept line's last.
    size: int
    stride: int

    @staticmethod
    def of(text: Ragged, size: int, stride: int) -> Windows:
        """Returns the windows of every line of a text that fits in memory."""
        ends = np.cumsum(_window_counts(text.lengths, size, stride))
        return Windows(text, np.arange(len(text)), ends, size, stride)

    @staticmethod
    def over(selection: Selection, size: int, stride: int) -> Windows:
        """Returns a training corpus's windows. Their index lies in the cache, so memory does not grow with it."""
        text = selection.corpus.sides[0]
        kept = selection.kept
        folder = selection.folder / f"windows-{size}-{stride}"

        def fill(target: Path) -> dict[str, Any]:
            total = 0
            with (target / "ends").open("wb") as file:
                for start in range(0, len(kept), _CHUNK_LINES):
                    lengths = text.lengths_of(kept[start : start + _CHUNK_LINES])
                    ends = total + np.cumsum(_window_counts(lengths, size, stride))
                    file.write(ends.tobytes())
                    total = ends[-1]
                sync(file)
            return {}

        cached(folder, fill)
        return Windows(text, kept, mapped(folder / "ends", np.int64), size, stride)

    def __len__(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def names(self, places: Array, epoch: int) -> Array:
        """Returns the `places` [windows] themselves, as a window's name is its number."""
        return places

    def lengths_of(self, names: Array, epoch: int) -> Array:
        """Returns the windows' lengths as [sides, windows]. The two sides are equally long."""
        _, _, lengths = self._locate(names)
        return np.stack([lengths, lengths])

    def take(self, names: Array, epoch: int) -> Batch:
        """Returns the windows as a batch, whatever the epoch. Targets that an earlier window had are `CONTEXT`."""
        line_starts, starts, lengths = self._locate(names)
        in_text = ranges(line_starts + starts, lengths)
        in_window = ranges(np.zeros_like(starts), lengths)
        is_later_window = np.repeat(starts > 0, lengths)
        inputs = np.where(is_later_window | (in_window > 0), self.text.ids[in_text - 1], BOS)
        is_overlap = is_later_window & (in_window < self.size - self.stride)
        targets = np.where(is_overlap, CONTEXT, self.text.ids[in_text].astype(int))
        return Batch(tuple(Ragged(ids, offsets(lengths)) for ids in (inputs, targets)), scramble(names))

    def _locate(self, names: Array) -> tuple[Array, Array, Array]:
        """Returns as [windows] where each one's line begins in the text, where it begins in that, and its length."""
        rows = np.searchsorted(self.ends, names, "right")
        lines = self.kept[rows]
        first_names = np.where(rows > 0, self.ends[rows - 1], 0)
        starts = (names - first_names) * self.stride
        return self.text.bounds[lines], starts, np.minimum(self.size, self.text.lengths_of(lines) - starts)
