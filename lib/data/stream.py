"""Makes the endless stream of batches, which depends on the seed and the position and on nothing else.

Three sizes nest here. A *window* is the run of shuffled examples that a batch maker sorts and cuts at one time.
A *batch* is one of those cuts. A *buffer* holds the batches of some windows, which are then reordered by cost.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..settings.training import BatchSettings
from .batching import MAKERS, group_by_cost
from .examples import Examples, take_batches
from .ragged import Array, Batch, offsets
from .shuffle import ShuffleIterator, random_keys

_MIN_BUFFER_BATCHES = 1024
# A call to augmented examples has a high fixed cost, so each covers several windows or batches.
_LENGTHS_AT_ONCE = 40_000
_TOKENS_AT_ONCE = 1 << 20


class Position(NamedTuple):
    """A point in the stream, which is all that resuming needs. Both counts are examples since the epoch began.

    After an epoch's last batch comes the position of the next epoch, so a `taken` of 0 marks that boundary.
    """

    epoch: int = 0
    buffer_start: int = 0
    taken: int = 0


class CostBufferIterator:
    """Forms batches a buffer at a time. A buffer owes nothing to the one before, so resuming rebuilds only one.

    Within a buffer, neighbouring batches cost about the same, so that the ranks of an update finish together.
    """

    def __init__(self, examples: Examples, order: ShuffleIterator, settings: BatchSettings, seed: int) -> None:
        self.examples = examples
        self.order = order
        self.settings = settings
        self.seed = seed

    def epochs_at(self, position: Position) -> float:
        """Returns how many epochs have passed at `position`, with the fraction of the current one."""
        return position.epoch + position.taken / len(self.examples)

    def batches(self, position: Position) -> Iterator[tuple[Batch, Position]]:
        """Yields the batches from `position` on, each with the position after it. A thread forms the next buffer."""
        if position.taken >= len(self.examples):
            position = Position(position.epoch + 1)
        epoch, start, already_taken = position
        with ThreadPoolExecutor(1) as ahead:
            next_buffer = ahead.submit(self._buffer, epoch, start)
            while True:
                buffer, costs = next_buffer.result()
                counts = start + np.cumsum([len(names) for names in buffer])  # Examples taken after each batch.
                end = int(counts[-1])
                following = Position(epoch, end, end) if end < len(self.examples) else Position(epoch + 1)
                next_buffer = ahead.submit(self._buffer, following.epoch, following.buffer_start)
                epoch_key = random_keys(1, self.seed, epoch)  # It gives an example other dropout in each epoch.
                first = int(np.searchsorted(counts, already_taken, "right"))
                for batch, taken in zip(self._take(buffer[first:], costs[first:], epoch), counts[first:].tolist()):
                    after = following if taken == end else Position(epoch, start, taken)
                    yield Batch(batch.sides, batch.keys ^ epoch_key, batch.values), after
                if following.epoch != epoch:
                    already_taken = 0
                epoch, start, _ = following

    def _take(self, batches: list[Array], costs: Array, epoch: int) -> Iterator[Batch]:
        """Yields the `batches`, which are given as their examples' names and their `costs` [batches]."""
        starts = np.unique(offsets(costs)[:-1] // _TOKENS_AT_ONCE, return_index=True)[1].tolist()
        for start, end in pairwise([*starts, len(batches)]):
            yield from take_batches(self.examples, batches[start:end], epoch)

    def _buffer(self, epoch: int, start: int) -> tuple[list[Array], Array]:
        """Returns the batches of the buffer that begins `start` examples into the epoch, as `_cut_windows` does."""
        settings = self.settings
        shuffles_batches = "batch_shuffle_len" in MAKERS[settings.batch_maker].own_settings
        batch_shuffle_len = settings.batch_shuffle_len if shuffles_batches else 0
        wanted = max(settings.cost_buffer_len, batch_shuffle_len, _MIN_BUFFER_BATCHES)
        rng = np.random.default_rng([self.seed, epoch, start])
        batches, costs = self._cut_windows(epoch, start, wanted, rng)
        order = np.arange(len(batches))
        for stretch in _stretches(order, batch_shuffle_len):
            rng.shuffle(stretch)
        for stretch in _stretches(order, settings.cost_buffer_len):
            stretch[:] = stretch[group_by_cost(costs[stretch], rng)]
        return [batches[index] for index in order], costs[order]

    def _cut_windows(self, epoch: int, start: int, wanted: int, rng: np.random.Generator) -> tuple[list[Array], Array]:
        """Cuts windows from `start` on, until there are `wanted` batches or the epoch ends.

        Returns the examples' names for each batch, and the costs [batches], which are the tokens on all sides.
        """
        maker = MAKERS[self.settings.batch_maker]
        window = maker.window(self.settings)
        batches: list[Array] = []
        costs: list[int] = []
        carried: list[
            tuple[Array, Array]
        ] = []  # It holds the names and lengths of the window's last batch, or nothing.
        windows = self._windows(epoch, start, window)
        while start < len(self.examples) and len(batches) < wanted:
            names, lengths = (np.concatenate(parts, axis=-1) for parts in zip(*carried, next(windows)))
            is_odd_window = start // window % 2 == 1
            cuts = maker.cut(lengths, self.settings, is_odd_window)
            start += window
            has_next_window = start < len(self.examples) and len(batches) + len(cuts) <= wanted
            if maker.carries and has_next_window:
                last = cuts.pop()
                carried = [(names[last], lengths[:, last])]
            tokens = lengths.sum(axis=0)
            for index in rng.permutation(len(cuts)) if maker.shuffles_window else range(len(cuts)):
                batches.append(names[cuts[index]])
                costs.append(tokens[cuts[index]].sum())
        return batches, np.array(costs)

    def _windows(self, epoch: int, start: int, window: int) -> Iterator[tuple[Array, Array]]:
        """Yields the names [examples] and the lengths [sides, examples] of each window from `start` on."""
        at_once = window * max(1, _LENGTHS_AT_ONCE // window)
        for first in range(start, len(self.examples), at_once):
            names = self.examples.names(self.order.window(epoch, first, at_once), epoch)
            lengths = self.examples.lengths_of(names, epoch)
            for offset in range(0, len(names), window):
                yield names[offset : offset + window], lengths[:, offset : offset + window]


def _stretches(order: Array, size: int) -> list[Array]:
    """Returns consecutive views of `order` of that size, through which it can be changed. A size of 0 gives none."""
    return np.split(order, range(size, len(order), size)) if size else []
