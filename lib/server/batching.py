"""Puts the lines of concurrent requests into shared batches.

No batch waits to be filled. A free lane takes whatever is there, so a lone request starts at once, and batches grow
with the load. All state belongs to the event loop's thread, and only the model runs in others.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from ..console import muted_log
from .refusal import Abandoned, too_large

MAX_LINE_CHARS = 100_000  # A line cannot be shared between batches, nor given up halfway.
SHORT_CHARS = 1000  # A request with more text than this is a long one.
BATCH_CHARS = 4000  # A batch takes no further line once it has this much text, which bounds the others' wait.


class Client(NamedTuple):
    """Whoever waits for an answer."""

    departure: asyncio.Future[Any]  # It is done once the client has gone.


class Batcher[Result]:
    """Calls `function`, which gives a result for each of a list of lines, on up to `lanes` batches at a time.

    Long requests have a queue and threads of their own, so a short one never waits for more than a batch of them.
    """

    def __init__(self, function: Callable[[list[str]], list[Result]], batch_size: int, lanes: int) -> None:
        self._short = _Queue(function, batch_size, lanes)
        self._long = _Queue(function, batch_size, lanes)

    async def results(self, lines: Sequence[str], client: Client) -> list[Result]:
        """Returns the result of each line. If the client goes, the rest is dropped and this raises `Abandoned`."""
        distinct = sorted(dict.fromkeys(lines), key=len)  # Lines of like length make faster batches.
        if not distinct:
            return []
        if len(distinct[-1]) > MAX_LINE_CHARS:
            raise too_large(f"a line or paragraph is longer than the limit of {MAX_LINE_CHARS:,} characters; split it")
        queue = self._long if sum(map(len, distinct)) > SHORT_CHARS else self._short
        results = await queue.results(distinct, client)
        return [results[line] for line in lines]

    def close(self) -> None:
        """Waits for the batches that are running, and ends the threads."""
        self._short.threads.shutdown()
        self._long.threads.shutdown()


class _Order:
    """One request's distinct lines, on their way through a queue."""

    def __init__(self, lines: list[str]) -> None:
        self.waiting = lines
        self.size = len(lines)
        self.results: dict[str, Any] = {}
        self.error: Exception | None = None
        self.is_over = asyncio.Event()

    def add(self, line: str, result: Any) -> None:
        """Takes the result of one line."""
        self.results[line] = result
        if len(self.results) == self.size:
            self.is_over.set()

    def fail(self, error: Exception) -> None:
        """Ends the order with an error."""
        self.error = error
        self.is_over.set()


_Batch = list[tuple[_Order, str]]


class _Queue:
    """Orders that take turns: each gives one line to the batch, and goes to the back."""

    def __init__(self, function: Callable[[list[str]], list[Any]], batch_size: int, lanes: int) -> None:
        self._function = function
        self._batch_size = batch_size
        self._lanes = lanes
        self._orders: dict[_Order, None] = {}  # A dict keeps the turns, and lets an order leave from anywhere.
        self._busy_lanes: set[asyncio.Task[None]] = set()
        self.threads = ThreadPoolExecutor(lanes)

    async def results(self, lines: list[str], client: Client) -> dict[str, Any]:
        """Returns the results by line, once all are there."""
        order = _Order(lines)

        def abandon(_: object) -> None:
            order.fail(Abandoned())

        client.departure.add_done_callback(abandon)
        self._orders[order] = None
        self._start_lane()
        try:
            await order.is_over.wait()
            if order.error:
                raise order.error
            return order.results
        finally:
            order.error = None  # Its traceback leads back here, and that cycle would keep the whole request in memory.
            self._orders.pop(order, None)
            client.departure.remove_done_callback(abandon)

    def _start_lane(self) -> None:
        if self._orders and len(self._busy_lanes) < self._lanes:
            self._busy_lanes.add(asyncio.create_task(self._work()))

    async def _work(self) -> None:
        """Runs batches until no line waits."""
        try:
            while batch := self._take_batch():
                self._start_lane()
                await self._run(batch)
        finally:
            self._busy_lanes.discard(asyncio.current_task())

    def _take_batch(self) -> _Batch:
        batch: _Batch = []
        chars = 0
        while self._orders and len(batch) < self._batch_size and chars < BATCH_CHARS:
            order = next(iter(self._orders))
            del self._orders[order]
            line = order.waiting.pop()
            batch.append((order, line))
            chars += len(line)
            if order.waiting:
                self._orders[order] = None
        return batch

    async def _run(self, batch: _Batch) -> None:
        """Hands out a batch's results. If it fails, each order tries alone, so that only the one at fault fails."""
        lines = [line for _, line in batch]
        try:
            results = await asyncio.get_running_loop().run_in_executor(self.threads, self._call, lines)
        except Exception as error:
            orders = list(dict.fromkeys(order for order, _ in batch))
            if len(orders) == 1:
                orders[0].fail(error)
                return
            for order in orders:
                await self._run([(owner, line) for owner, line in batch if owner is order])
        else:
            for (order, line), result in zip(batch, results):
                order.add(line, result)

    def _call(self, lines: list[str]) -> list[Any]:
        with muted_log():  # Warnings name lines by their place in the batch, or quote them.
            return self._function(lines)
