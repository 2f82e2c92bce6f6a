"""Rank 0 deals each update's batches round-robin, ahead of need."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from ..data.ragged import Batch
from ..data.stream import CostBufferIterator, Position
from .ranks import Ranks

_AHEAD = 2


class Update(NamedTuple):
    batches: list[Any]  # This rank's.
    tokens: int  # Real target tokens over all ranks.
    position: Position  # After the update.
    epochs: float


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
        self.ranks, self.lay_out, self.targets = ranks, lay_out, targets
        self._former, self._arranger = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._hands = self._deal(stream, position, size) if stream else iter(lambda: None, True)
        self._formed: deque[Future[list[Update] | None]] = deque()
        self._ready: deque[Future[Update]] = deque()

    def __iter__(self) -> "RoundRobinIterator":
        return self

    def __next__(self) -> Update:
        while len(self._ready) <= _AHEAD:
            while len(self._formed) <= _AHEAD:
                self._formed.append(self._former.submit(next, self._hands))
            update = self.ranks.scatter(self._formed.popleft().result())
            self._ready.append(self._arranger.submit(self._arrange, update))
        return self._ready.popleft().result()

    def _arrange(self, update: Update) -> Update:
        return update._replace(batches=[self.lay_out(batch) for batch in update.batches])

    def _deal(self, stream: CostBufferIterator, position: Position, size: int) -> Iterator[list[Update]]:
        batches: list[Batch] = []
        for batch, after in stream.batches(position):
            batches.append(batch)
            if len(batches) == size or not after.taken:
                tokens = sum(batch.tokens(self.targets) for batch in batches)
                hands = (batches[rank :: self.ranks.size] for rank in range(self.ranks.size))
                yield [Update(hand, tokens, after, stream.epochs_at(after)) for hand in hands]
                batches = []
