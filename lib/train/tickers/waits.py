"""Tells what the ranks wait for, and what to do about it."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...console import log
from ...settings.span import Span
from ..microbatches import MicroBatcher
from ..run import Run
from .base import Ticker

_LARGE_SHARE = 0.2  # From this share of the time on, a wait is worth some advice.
_MIN_UPDATES = 20  # In a shorter interval, one stall could decide the share.
_ADVICE = {
    "network": "the network; raise --update-batches, or check the link with mpirun nmt doctor",
    "data": "data; give rank 0 more CPU cores, or put --cache-dir on a faster disk",
    "slowest_rank": "the slowest rank, mostly rank {rank}; check its host, and give all ranks equal work with "
    "--batch-maker packed and an --update-batches that is a multiple of their number",
}


class RankTimes(NamedTuple):
    """How many seconds one rank spent on an update."""

    total: float
    data: float  # It waited so long for its batches.
    transfers: float  # It waited so long for tensors from the other ranks.
    afterwards: float  # So long passed from the end of its tickers' work until all ranks were ready for the next.


def split_waits(times: list[RankTimes]) -> dict[str, float]:
    """Returns the seconds that the mean rank waited in an update, by cause, from each rank's `times`.

    The rank that comes last waits only for the network. Whatever the others wait beyond that, they wait for it.
    """
    _, data, transfers, afterwards = np.array(times).T
    for_slowest = transfers - transfers.min() + afterwards - afterwards.min()
    return {"network": float(transfers.min()), "data": float(data.mean()), "slowest_rank": float(for_slowest.mean())}


@dataclass
class WaitTicker(Ticker):
    """Logs the share of the time that goes on waiting for the network, for data and for the slowest rank.

    It must be the last ticker, so that its hooks enclose nothing but the update.
    """

    interval: Span
    batcher: MicroBatcher

    def on_started(self, run: Run) -> None:
        """Starts the first interval."""
        self._updates = 0
        self._began = self._ended = 0.0  # These two and the next two describe the previous update.
        self._data_seconds = self._transfer_seconds = 0.0
        self._advised: set[str] = set()
        self._start_interval(run)

    def before_train_batch(self, run: Run) -> None:
        """Waits for all ranks, and adds up their times of the previous update. The first compiles, and is left out."""
        if self._updates > 1:
            run.ranks.allgather(None)
            now = time.monotonic()
            own = RankTimes(now - self._began, self._data_seconds, self._transfer_seconds, now - self._ended)
            times = run.ranks.allgather(own)
            self._timed_updates += 1
            self._seconds += own.total
            self._idle_seconds += [rank.transfers + rank.afterwards for rank in times]
            for cause, seconds in split_waits(times).items():
                self._waits[cause] += seconds
        self._began = time.monotonic()

    def after_train_batch(self, run: Run) -> None:
        """Logs the shares at the end of each interval."""
        self._updates += 1
        self._data_seconds = max(0.0, self.batcher.began - self._began)
        self._transfer_seconds = run.step.seconds_waited
        if run.is_due(self.interval):
            causes = list(_ADVICE) if run.ranks.size > 1 else ["data"]
            shares = {cause: self._waits[cause] / (self._seconds or 1) for cause in causes}
            run.log({f"Time/waiting_for_{cause}": share for cause, share in shares.items()})
            self._advise(shares)
            self._start_interval(run)
        self._ended = time.monotonic()

    def _advise(self, shares: dict[str, float]) -> None:
        """Warns of each large share, once in a launch."""
        for cause, share in shares.items():
            if share >= _LARGE_SHARE and self._timed_updates >= _MIN_UPDATES and cause not in self._advised:
                self._advised.add(cause)
                advice = _ADVICE[cause].format(rank=self._idle_seconds.argmin())
                log.warning("%.0f%% of the time goes on waiting for %s", 100 * share, advice)

    def _start_interval(self, run: Run) -> None:
        self._timed_updates = 0
        self._seconds = 0.0
        self._waits = dict.fromkeys(_ADVICE, 0.0)
        self._idle_seconds = np.zeros(run.ranks.size)
