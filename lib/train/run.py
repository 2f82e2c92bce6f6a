"""What tickers see of a run, and what they may ask of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..data.stream import Position
from ..distributed.dealing import Update
from ..distributed.ranks import Ranks
from ..settings.span import Clock, Span
from ..settings.training import Settings
from .folder import RunFolder
from .health import Health
from .history import History
from .schedule import Schedule
from .tickers.base import DevRun, Ticker

if TYPE_CHECKING:
    from .step import Step


class Ending(NamedTuple):
    is_finished: bool  # Or else interrupted, and ready to resume.
    reason: str


class Limits(NamedTuple):
    steps: int
    epochs: float

    @staticmethod
    def of(settings: Settings) -> "Limits":
        return Limits(settings.num_batches, settings.epochs)

    def share(self, step: int, epochs: float) -> float:
        return max(step / self.steps, epochs / self.epochs if self.epochs else 0)

    def exceeds(self, other: "Limits") -> bool:
        """Tells whether either limit is higher than in `other`."""
        return self.steps > other.steps or (self.epochs or math.inf) > (other.epochs or math.inf)

    def __str__(self) -> str:
        steps = f"{self.steps} updates" if self.steps != Settings.num_batches or not self.epochs else ""
        return " or ".join(filter(None, [steps, f"{self.epochs:g} epochs" if self.epochs else ""]))


@dataclass
class Run:
    """Every rank has one, and they agree. Only rank 0 may touch `folder`."""

    settings: Settings
    ranks: Ranks
    folder: RunFolder
    step: "Step"
    schedule: Schedule
    corpus: str  # Names the training text.
    history: History
    health: Health = field(default_factory=Health)
    tickers: list[Ticker] = field(default_factory=list)
    user_tickers: dict[str, Ticker] = field(default_factory=dict)  # Some of `tickers`, by the name of their state.
    clock: Clock = Clock()
    previous: Clock = Clock()  # Before the last update.
    position: Position = Position()
    past_epochs: float = 0  # Before the data was last started afresh.
    tokens: int = 0
    rate_scale: float = 1
    record: dict[str, Any] = field(default_factory=dict)  # What this step has logged; tensors are read later.
    ending: Ending | None = None
    wants_checkpoint: bool = False

    def __post_init__(self) -> None:
        self.limits = self.horizon = Limits.of(self.settings)

    def stop(self, reason: str, is_finished: bool = True) -> None:
        """Ends the run after this update. One rank's word is enough."""
        if not self.ending or is_finished > self.ending.is_finished:
            self.ending = Ending(is_finished, reason)

    @property
    def is_finished(self) -> bool:
        return bool(self.ending and self.ending.is_finished)

    def tickers_by_key(self) -> dict[str, Ticker]:
        """Returns all tickers by the names of their states in a checkpoint."""
        users = set(map(id, self.user_tickers.values()))
        return {ticker.key: ticker for ticker in self.tickers if id(ticker) not in users} | self.user_tickers

    def is_due(self, interval: Span) -> bool:
        return interval.ends_between(self.previous, self.clock)

    def log(self, values: Mapping[str, Any]) -> None:
        """Adds scalars to this step's line in metrics.jsonl, and to TensorBoard."""
        self.record.update(values)

    def report(self, dev: DevRun) -> None:
        self.log(dev.scores)
        self.notify("after_dev_run", dev)

    def notify(self, event: str, *arguments: Any) -> None:
        for ticker in self.tickers:
            getattr(ticker, event)(self, *arguments)

    def agree(self) -> None:
        for ending, wants_checkpoint in self.ranks.allgather((self.ending, self.wants_checkpoint)):
            self.wants_checkpoint |= wants_checkpoint
            if ending:
                self.stop(ending.reason, ending.is_finished)

    def clock_after(self, update: Update) -> Clock:
        return self.clock_at(self.clock.step + 1, self.past_epochs + update.epochs)

    def clock_at(self, step: int, epochs: float) -> Clock:
        return Clock(step, epochs, self.horizon.share(step, epochs))

    def advance(self, update: Update) -> None:
        self.publish()
        self.previous, self.clock = self.clock, self.clock_after(update)
        self.position, self.tokens = update.position, self.tokens + update.tokens

    def read_record(self) -> dict[str, float]:
        return {tag: value if isinstance(value, int) else float(value) for tag, value in self.record.items()}

    def publish(self) -> None:
        """Closes this step's record."""
        if self.record:
            values, self.record = self.read_record(), {}
            self.notify("on_record", values)
