"""The endless stream of batches, which depends on the seed and the position and on nothing else."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..settings.training import BatchSettings
from .batching import MAKERS, group_by_cost
from .examples import Examples
from .ragged import Array, Batch
from .shuffle import ShuffleIterator, random_keys

_MIN_BUFFER = 1024


class Position(NamedTuple):
    """All that resuming needs. Both counts are examples since the epoch began."""

    epoch: int = 0
    buffer_start: int = 0
    taken: int = 0


class CostBufferIterator:
    """Forms batches a buffer at a time. A buffer owes nothing to the one before, so any can be sought."""

    def __init__(self, examples: Examples, order: ShuffleIterator, settings: BatchSettings, seed: int) -> None:
        self.examples, self.order, self.settings, self.seed = examples, order, settings, seed

    def epochs_at(self, position: Position) -> float:
        return position.epoch + position.taken / len(self.examples)

    def batches(self, position: Position) -> Iterator[tuple[Batch, Position]]:
        """The batches from `position` on, each with the position after it."""
        epoch, start, skip = position if position.taken < len(self.examples) else Position(position.epoch + 1)
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._buffer, epoch, start)
            while True:
                buffer = coming.result()
                end = start + sum(map(len, buffer))
                following = Position(epoch, end, end) if end < len(self.examples) else Position(epoch + 1)
                coming = ahead.submit(self._buffer, following.epoch, following.buffer_start)
                epoch_key, taken = random_keys(1, self.seed, epoch), start
                for names in buffer:
                    taken += len(names)
                    if taken > skip:
                        batch = self.examples.take(names)
                        after = following if taken == end else Position(epoch, start, taken)
                        yield Batch(batch.sides, batch.keys ^ epoch_key), after
                skip = skip if following.epoch == epoch else 0
                epoch, start, _ = following

    def _buffer(self, epoch: int, start: int) -> list[Array]:
        """The examples' names for each batch in the buffer that begins `start` examples into the epoch."""
        settings, maker = self.settings, MAKERS[self.settings.batch_maker]
        shuffled = settings.batch_shuffle_len if "batch_shuffle_len" in maker.own_settings else 0
        wanted, window = max(settings.cost_buffer_len, shuffled, _MIN_BUFFER), maker.window(settings)
        rng = np.random.default_rng([self.seed, epoch, start])
        batches: list[Array] = []
        costs: list[int] = []
        carried = np.zeros(0, np.int64)
        while start < len(self.examples) and len(batches) < wanted:
            names = np.concatenate([carried, self.examples.names(self.order.window(epoch, start, window), epoch)])
            lengths = self.examples.lengths_of(names)
            cuts = maker.cut(lengths, settings, start // window % 2 == 1)
            start += window
            if maker.carries and start < len(self.examples) and len(batches) + len(cuts) <= wanted:
                carried = names[cuts.pop()]
            tokens = lengths.sum(axis=0)
            for index in rng.permutation(len(cuts)) if maker.shuffles_window else range(len(cuts)):
                batches.append(names[cuts[index]])
                costs.append(tokens[cuts[index]].sum())
        order, cost = np.arange(len(batches)), np.array(costs)
        for part in _parts(order, shuffled):
            rng.shuffle(part)
        for part in _parts(order, settings.cost_buffer_len):
            part[:] = part[group_by_cost(cost[part], rng)]
        return [batches[index] for index in order]


def _parts(order: Array, size: int) -> list[Array]:
    return np.split(order, range(size, len(order), size)) if size else []
