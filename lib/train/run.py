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
    """Tells how a launch ended."""

    is_finished: bool  # If not, the run was interrupted and is ready to resume.
    reason: str


class Limits(NamedTuple):
    """The updates and the epochs after which a run is finished. Zero epochs means no limit."""

    steps: int
    epochs: float

    @staticmethod
    def of(settings: Settings) -> "Limits":
        """Returns the limits that the settings give."""
        return Limits(settings.num_batches, settings.epochs)

    def share(self, step: int, epochs: float) -> float:
        """Returns the part of the run that is done by then, from 0 to 1."""
        return max(step / self.steps, epochs / self.epochs if self.epochs else 0)

    def exceeds(self, other: "Limits") -> bool:
        """Tells whether either limit is higher than in `other`."""
        return self.steps > other.steps or (self.epochs or math.inf) > (other.epochs or math.inf)

    def __str__(self) -> str:
        steps = f"{self.steps} updates" if self.steps != Settings.num_batches or not self.epochs else ""
        return " or ".join(filter(None, [steps, f"{self.epochs:g} epochs" if self.epochs else ""]))


@dataclass
class Run:
    """The state of a run. Every rank has one, and they agree. Only rank 0 may touch `folder`."""

    settings: Settings
    ranks: Ranks
    folder: RunFolder
    step: "Step"
    schedule: Schedule
    corpus: str  # The training text's line count and checksum.
    history: History
    health: Health = field(default_factory=Health)
    tickers: list[Ticker] = field(default_factory=list)
    user_tickers: dict[str, Ticker] = field(default_factory=dict)  # Some of `tickers`, by the name of their state.
    clock: Clock = Clock()
    previous: Clock = Clock()  # The clock before the last update.
    position: Position = Position()
    past_epochs: float = 0  # The clock's epochs less those of the data, which differ once that is started afresh.
    tokens: int = 0  # The real target tokens so far, over all ranks.
    rate_scale: float = 1  # A factor on the schedule's rate, for tickers to change.
    record: dict[str, Any] = field(default_factory=dict)  # What this step has logged; tensors are read later.
    ending: Ending | None = None
    wants_checkpoint: bool = False

    def __post_init__(self) -> None:
        self.limits = Limits.of(self.settings)
        self.horizon = self.limits  # The schedule is laid out for this length, which a resumed run keeps.

    def stop(self, reason: str, is_finished: bool = True) -> None:
        """Ends the run after this update. One rank's word is enough."""
        if not self.ending or is_finished > self.ending.is_finished:
            self.ending = Ending(is_finished, reason)

    @property
    def is_finished(self) -> bool:
        """Whether the run has reached its end, and was not merely interrupted."""
        return bool(self.ending and self.ending.is_finished)

    def tickers_by_key(self) -> dict[str, Ticker]:
        """Returns all tickers by the names of their states in a checkpoint."""
        users = set(map(id, self.user_tickers.values()))
        return {ticker.key: ticker for ticker in self.tickers if id(ticker) not in users} | self.user_tickers

    def is_due(self, interval: Span) -> bool:
        """Tells whether the last update completed another `interval`."""
        return interval.ends_between(self.previous, self.clock)

    def log(self, values: Mapping[str, Any]) -> None:
        """Adds scalars to this step's line in metrics.jsonl, and to TensorBoard."""
        self.record.update(values)

    def report(self, dev: DevRun) -> None:
        """Logs a dev run's scores, and tells all tickers of them."""
        self.log(dev.scores)
        self.notify("after_dev_run", dev)

    def notify(self, event: str, *arguments: Any) -> None:
        """Calls the hook named `event` on each ticker, in order."""
        for ticker in self.tickers:
            getattr(ticker, event)(self, *arguments)

    def agree(self) -> None:
        """Makes any rank's wish to stop or to save that of all ranks."""
        for ending, wants_checkpoint in self.ranks.allgather((self.ending, self.wants_checkpoint)):
            self.wants_checkpoint |= wants_checkpoint
            if ending:
                self.stop(ending.reason, ending.is_finished)

    def clock_after(self, update: Update) -> Clock:
        """Returns what the clock will show once the update is made."""
        return self.clock_at(self.clock.step + 1, self.past_epochs + update.epochs)

    def clock_at(self, step: int, epochs: float) -> Clock:
        """Returns the clock at that step and that number of epochs."""
        return Clock(step, epochs, self.horizon.share(step, epochs))

    def advance(self, update: Update) -> None:
        """Closes the previous step's record, and moves the clock and the data position past the update."""
        self.publish()
        self.previous = self.clock
        self.clock = self.clock_after(update)
        self.position = update.position
        self.tokens += update.tokens

    def read_record(self) -> dict[str, float]:
        """Returns this step's record as numbers, which may mean waiting for the device."""
        return {tag: value if isinstance(value, int) else float(value) for tag, value in self.record.items()}

    def publish(self) -> None:
        """Closes this step's record, and hands it to the tickers."""
        if self.record:
            values = self.read_record()
            self.record = {}
            self.notify("on_record", values)
