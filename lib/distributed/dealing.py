"""Deals each update's batches from rank 0 to all ranks, round-robin and ahead of need."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import Any, NamedTuple

from ..data.ragged import Batch
from ..data.stream import CostBufferIterator, Position
from .ranks import Ranks

_UPDATES_AHEAD = 2


class Update(NamedTuple):
    """What one rank needs for one update of the weights."""

    batches: list[Any]  # These are this rank's own, as `lay_out` returned them.
    tokens: int  # This counts the real target tokens over all ranks.
    position: Position  # The stream goes on from here after the update.
    epochs: float  # So many have passed after the update.


class RoundRobinIterator:
    """An endless iterator of updates. Only rank 0 has a `stream`; each rank lays its own batches out.

    An update has `size` batches, or fewer at the end of an epoch. Threads form and lay out batches, but
    messages go through the caller's thread, so that none is ever left waiting in MPI.
    """

    def __init__(
        self,
        ranks: Ranks,
        stream: CostBufferIterator | None,
        position: Position,
        size: int,
        lay_out: Callable[[Batch], Any],
        targets: Sequence[int] = (-1,),
    ) -> None:
        self.ranks = ranks
        self.lay_out = lay_out
        self.targets = targets
        self._forming_thread = ThreadPoolExecutor(1)
        self._layout_thread = ThreadPoolExecutor(1)
        self._dealt = self._deal(stream, position, size) if stream else repeat(None)
        self._formed: deque[Future[list[Update] | None]] = deque()
        self._ready: deque[Future[Update]] = deque()

    def __iter__(self) -> RoundRobinIterator:
        return self

    def __next__(self) -> Update:
        while len(self._ready) <= _UPDATES_AHEAD:
            while len(self._formed) <= _UPDATES_AHEAD:
                self._formed.append(self._forming_thread.submit(next, self._dealt))
            update = self.ranks.scatter(self._formed.popleft().result())
            self._ready.append(self._layout_thread.submit(self._laid_out, update))
        return self._ready.popleft().result()

    def _laid_out(self, update: Update) -> Update:
        return update._replace(batches=[self.lay_out(batch) for batch in update.batches])

    def _deal(self, stream: CostBufferIterator, position: Position, size: int) -> Iterator[list[Update]]:
        """Yields for each update a list with every rank's `Update`, whose batches are not yet laid out."""
        batches: list[Batch] = []
        for batch, after in stream.batches(position):
            batches.append(batch)
            ends_epoch = after.taken == 0
            if len(batches) == size or ends_epoch:
                tokens = sum(batch.tokens(self.targets) for batch in batches)
                by_rank = (batches[rank :: self.ranks.size] for rank in range(self.ranks.size))
                yield [Update(own, tokens, after, stream.epochs_at(after)) for own in by_rank]
                batches = []
