"""Fits an update into memory, by cutting its batches into micro-batches whose gradients are added up.

The update keeps its examples, and dropout depends only on each example's key. So the weights change only by rounding.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, SupportsFloat

from ..console import log
from ..data.batching import MAKERS
from ..data.packing import FewShapes, TightShapes, lay_out
from ..data.ragged import Batch
from ..errors import TickmtError
from ..settings.training import BatchSettings
from .problem import ExampleMaker
from .step import BatchTooLargeError, LaneBatches, Step
from .tickers.base import Ticker, saved

_MIN_LANE_TOKENS = 128
_UNEVENNESS = 1.125  # A micro-batch has whole examples, so its shape leaves room for more than an even share.


class LaidOutBatch(NamedTuple):
    """A batch, with the arrays that it gave when it was cut into so many `splits`, or 0 if it has not been."""

    batch: Batch
    splits: int
    micro_batches: list[LaneBatches]


@dataclass
class MicroBatcher(Ticker):
    """Lays batches out for the `step`, and calls that. Each time that any rank's memory runs out, all halve them.

    It is a ticker so that checkpoints keep the number of splits, on which the rounding depends.
    """

    step: Step
    settings: BatchSettings
    splits: int = saved(1)
    conditions: str = saved("")  # The hardware and the batches for which that number was found.

    def __post_init__(self) -> None:
        self.began = 0.0  # When the last update began, on the monotonic clock.
        self._ranks = self.step.reducer.ranks
        self._maker = self.step.problem.example_maker(self.step.hardware)
        sizes = f"batches of {self.settings.batch_len} tokens or {self.settings.batch_size} examples"
        self.conditions = self._ranks.broadcast(f"{self.step.hardware}; {sizes}")

    def restore_state(self, state: dict[str, Any]) -> None:
        """Takes the checkpoint's number of splits, unless whole batches may fit now."""
        if state.get("conditions") == self.conditions and state["splits"] > 1:
            self.splits = state["splits"]
            log.info("Each batch is still cut into %d, to fit in memory", self.splits)

    def lay_out(self, batch: Batch) -> LaidOutBatch:
        """Readies a batch of the corpus for `update`, as far as can be done ahead of need. Any thread may call this."""
        return LaidOutBatch(batch, 0, []) if self._maker else self._cut(batch)

    def _cut(self, batch: Batch) -> LaidOutBatch:
        """Cuts a batch into micro-batches, and lays out each lane's share of each."""
        splits = self.splits
        shapes = self._shapes(splits)
        micro_batches = batch.split(splits) if splits > 1 else [batch]
        return LaidOutBatch(batch, splits, [self._lay_out_for_lanes(micro, shapes) for micro in micro_batches])

    def update(self, batches: Sequence[LaidOutBatch], rate: float, average_rate: float) -> dict[str, SupportsFloat]:
        """Makes one update from this rank's `batches`, and returns the step's results. All ranks call it."""
        self.began = time.monotonic()
        if self._maker and batches:
            batches = self._made_by(self._maker, batches)
        while True:
            # Batches are laid out ahead of need, so some may date from before the last halving.
            batches = [laid if laid.splits == self.splits else self._cut(laid.batch) for laid in batches]
            with suppress(BatchTooLargeError):
                return self.step([micro for laid in batches for micro in laid.micro_batches], rate, average_rate)
            self._halve(batches)

    def _made_by(self, maker: ExampleMaker, batches: Sequence[LaidOutBatch]) -> list[LaidOutBatch]:
        """Returns the examples that the problem makes of the corpus's `batches`, in batches of the maker's size."""
        examples = maker([laid.batch for laid in batches])
        tokens = max(len(side.ids) for side in examples.sides)
        return [self._cut(batch) for batch in examples.split(math.ceil(_UNEVENNESS * tokens / maker.batch_len))]

    def _halve(self, batches: Sequence[LaidOutBatch]) -> None:
        """Doubles the number of splits, or fails if every rank already takes one example at a time."""
        can_halve = any(len(laid.batch) > self.splits for laid in batches)
        if not any(self._ranks.allgather(can_halve)):
            error = TickmtError("out of memory even for one example; lower --max-srclen, --max-dstlen or hid_size")
            error.on_all_ranks = True
            raise error
        self.splits *= 2
        log.warning("Out of memory; each batch is now cut into %d, which gives the same update", self.splits)

    def _shapes(self, splits: int) -> TightShapes:
        if self.step.hardware.compile != "step":
            return TightShapes()
        budget = self.settings.batch_len if MAKERS[self.settings.batch_maker].has_budget else 0
        if self._maker:
            budget = self._maker.batch_len
        return FewShapes(min(budget, int(_UNEVENNESS * budget / splits)))

    def _lay_out_for_lanes(self, batch: Batch, shapes: TightShapes) -> LaneBatches:
        """Splits a micro-batch between the lanes, which compute their gradients side by side, and lays each out."""
        busy_lanes = min(self.step.hardware.lanes, len(batch.sides[-1].ids) // _MIN_LANE_TOKENS or 1)
        return [lay_out(lane_batch, shapes) for lane_batch in batch.split(busy_lanes)]
