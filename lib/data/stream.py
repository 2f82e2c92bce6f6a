"""The endless stream of batches, which depends on the seed and the position and on nothing else."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..settings.training import BatchSettings, Settings
from .batching import MAKERS, group_by_cost
from .ragged import Array, Batch, Ragged
from .selection import Selection
from .shuffle import BlockShuffleIterator, ShuffleIterator, random_keys, scramble

_MIN_BUFFER = 1024


class Position(NamedTuple):
    """All that resuming needs. Both counts are examples since the epoch began."""

    epoch: int = 0
    buffer_start: int = 0
    taken: int = 0


class CostBufferIterator:
    """Forms batches a buffer at a time. A buffer owes nothing to the one before, so any can be sought."""

    def __init__(
        self, sides: tuple[Ragged, ...], kept: Array, order: ShuffleIterator, settings: BatchSettings, seed: int
    ) -> None:
        self.sides, self.kept, self.order, self.settings, self.seed = sides, kept, order, settings, seed

    @staticmethod
    def over(selection: Selection, settings: Settings) -> "CostBufferIterator":
        corpus, size = selection.corpus, len(selection.kept)
        order = ShuffleIterator(size, settings.seed)
        if settings.train_paste:
            block = max(1, settings.part_size * len(corpus) // corpus.facts["bytes"])
            order = BlockShuffleIterator(size, settings.reader_seed, block, settings.part_parallel)
        return CostBufferIterator(corpus.sides, selection.kept, order, settings, settings.seed)

    def epochs_at(self, position: Position) -> float:
        return position.epoch + position.taken / len(self.kept)

    def batches(self, position: Position) -> Iterator[tuple[Batch, Position]]:
        """The batches from `position` on, each with the position after it."""
        epoch, start, skip = position if position.taken < len(self.kept) else Position(position.epoch + 1)
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._buffer, epoch, start)
            while True:
                buffer = coming.result()
                end = start + sum(map(len, buffer))
                following = Position(epoch, end, end) if end < len(self.kept) else Position(epoch + 1)
                coming = ahead.submit(self._buffer, following.epoch, following.buffer_start)
                epoch_key, taken = random_keys(1, self.seed, epoch), start
                for lines in buffer:
                    taken += len(lines)
                    if taken > skip:
                        batch = Batch(tuple(side.take(lines) for side in self.sides), scramble(lines) ^ epoch_key)
                        yield batch, following if taken == end else Position(epoch, start, taken)
                skip = skip if following.epoch == epoch else 0
                epoch, start, _ = following

    def _buffer(self, epoch: int, start: int) -> list[Array]:
        """The line indices of the batches in the buffer that begins `start` examples into the epoch."""
        settings, maker = self.settings, MAKERS[self.settings.batch_maker]
        shuffled = settings.batch_shuffle_len if "batch_shuffle_len" in maker.own_settings else 0
        wanted, window = max(settings.cost_buffer_len, shuffled, _MIN_BUFFER), maker.window(settings)
        chance = np.random.default_rng([self.seed, epoch, start])
        batches: list[Array] = []
        costs: list[int] = []
        carried = np.zeros(0, np.int64)
        while start < len(self.kept) and len(batches) < wanted:
            lines = np.concatenate([carried, self.kept[self.order.window(epoch, start, window)]])
            lengths = np.stack([side.lengths_of(lines) for side in self.sides])
            cuts = maker.cut(lengths, settings, start // window % 2 == 1)
            start += window
            if maker.carries and start < len(self.kept) and len(batches) + len(cuts) <= wanted:
                carried = lines[cuts.pop()]
            tokens = lengths.sum(axis=0)
            for index in chance.permutation(len(cuts)) if maker.shuffles_window else range(len(cuts)):
                batches.append(lines[cuts[index]])
                costs.append(tokens[cuts[index]].sum())
        order, cost = np.arange(len(batches)), np.array(costs)
        for part in _parts(order, shuffled):
            chance.shuffle(part)
        for part in _parts(order, settings.cost_buffer_len):
            part[:] = part[group_by_cost(cost[part], chance)]
        return [batches[index] for index in order]


def _parts(order: Array, size: int) -> list[Array]:
    return np.split(order, range(size, len(order), size)) if size else []
