"""Times a few updates before a run begins, and then undoes them."""

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..distributed.dealing import Update
from ..distributed.ranks import Ranks
from ..layers.weights import assign, values_of
from .microbatches import MicroBatcher

_MIN_UPDATES = 4
_STALL = 2  # An update that takes this many times the median has compiled a kernel, which later ones need not.


class Pace(NamedTuple):
    """What an update takes and achieves on average."""

    seconds: float
    tokens: float  # These are the real target tokens over all ranks, times the problem's `work_per_token`.
    epochs: float


def time_updates(batcher: MicroBatcher, updates: Iterator[Update], ranks: Ranks, seconds: float, most: int) -> Pace:
    """Makes updates for about that many `seconds` after the first, or `most` of them. All ranks call it.

    The weights and the optimizer's state are afterwards as they were before.
    """
    variables = batcher.step.weights | batcher.step.state
    before = values_of(variables)
    durations: list[float] = []
    tokens = 0.0
    is_done = False
    while not is_done:
        began = time.monotonic()
        update = next(updates)
        results = batcher.update(update.batches, rate=0.0, average_rate=0.0)
        float(results["loss"])  # Reading the loss waits for the device.
        durations.append(time.monotonic() - began)
        tokens += update.tokens * batcher.step.problem.work_per_token
        has_enough = len(durations) >= _MIN_UPDATES and sum(durations[1:]) >= seconds
        is_done = ranks.broadcast(has_enough or len(durations) >= most)
    assign(variables, before)
    settled = durations[len(durations) // 2 :]  # The first updates compile most of the kernels.
    limit = _STALL * statistics.median(settled)
    mean = statistics.fmean(duration for duration in settled if duration <= limit)
    return ranks.broadcast(Pace(mean, tokens / len(durations), update.epochs / len(durations)))
