"""Tickers that end a run."""

import signal
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from ...console import log
from ...settings.span import Span
from ..health import diverged
from ..run import Run
from .base import MetricWatcher, Ticker, saved

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class Stopper(Ticker):
    """Stops the run for a `reason`. It also looks before the first update, so that a finished run stays finished."""

    is_final = True  # If not, it only interrupts the run, and the same command resumes that.

    def reason(self, run: Run) -> str | None:
        """Returns why the run must stop now, or None."""
        raise NotImplementedError

    def on_started(self, run: Run) -> None:
        """Stops a run that has nothing left to do."""
        self.after_train_batch(run)

    def after_train_batch(self, run: Run) -> None:
        """Stops the run if there is a reason."""
        if reason := self.reason(run):
            run.stop(reason, self.is_final)


class GlobalStepStopper(Stopper):
    """Finishes the run at its limit of updates or of epochs."""

    def reason(self, run: Run) -> str | None:
        """Names the updates and the epochs, once a limit is reached."""
        if run.limits.share(run.clock.step, run.clock.epochs) >= 1:
            return f"reached {run.clock.step} updates and {run.clock.epochs:.2f} epochs"
        return None


@dataclass
class LearningRateStopper(Stopper):
    """Finishes the run once the rate has fallen to `lowest`, but neither in the warm-up nor before `not_before`."""

    lowest: float
    not_before: Span

    def reason(self, run: Run) -> str | None:
        """Names the next update's rate, if that is too low."""
        if run.schedule.is_warming_up(run.clock) or self.not_before.count(run.clock) < 1:
            return None
        rate = run.rate_scale * run.schedule.rate(run.clock, run.clock_at(run.clock.step + 1, run.clock.epochs))
        return f"the learning rate fell to {rate:.3g}" if rate <= self.lowest else None


@dataclass
class PatienceStopper(MetricWatcher, Stopper):
    """Stops the run once `patience` dev scores in a row bring no new best."""

    patience: int
    misses: int = saved(0)

    def after_score(self, run: Run, is_best: bool) -> None:
        """Counts the dev runs since the last best."""
        self.misses = 0 if is_best else self.misses + 1

    def reason(self, run: Run) -> str | None:
        """Names the metric, once the patience is out."""
        return f"no better {self.metric.tag} in {self.misses} dev runs" if self.misses >= self.patience else None


@dataclass
class TimeLimitStopper(Stopper):
    """Ends the launch at a deadline, ready to resume."""

    deadline: float  # On the monotonic clock.
    is_final = False

    def reason(self, run: Run) -> str | None:
        """Says so once the deadline has passed."""
        return "the time limit was reached" if time.monotonic() >= self.deadline else None


@dataclass
class SignalStopper(Stopper):
    """A signal ends the launch at the next update. A second Ctrl-C ends it at once."""

    received: str | None = None
    _handlers: dict[signal.Signals, Any] = field(default_factory=dict)
    is_final = False

    def on_started(self, run: Run) -> None:
        """Takes the signals over, but leaves SIGHUP ignored under nohup. Only the main thread may."""
        if threading.current_thread() is threading.main_thread():
            is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            numbers = [number for number in STOP_SIGNALS if not (is_nohup and number == signal.SIGHUP)]
            self._handlers = {number: signal.signal(number, self._note) for number in numbers}

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and self.received == "SIGINT":
            raise KeyboardInterrupt
        self.received = signal.Signals(number).name

    def reason(self, run: Run) -> str | None:
        """Names the signal that has come, if any has."""
        return self.received and f"received {self.received}"

    def close(self, run: Run) -> None:
        """Puts the program's own signal handlers back."""
        for number, handler in self._handlers.items():
            signal.signal(number, handler)


@dataclass
class DivergenceGuard(Ticker):
    """Keeps `run.health` up to date, and fails the run if the step keeps skipping updates that are not finite."""

    limit: int
    skipped_in_a_row: int = 0

    def before_checkpoint(self, run: Run) -> None:
        """Notes a checkpoint for the next loss to judge."""
        run.health.unjudged_steps = sorted({*run.health.unjudged_steps, run.clock.step})

    def on_record(self, run: Run, values: dict[str, float]) -> None:
        """Judges the update's loss."""
        if "Train/loss" not in values:
            return
        is_skipped = bool(values["Train/skipped"])
        was_diverged = run.health.is_diverged
        run.health.observe(run.clock.step, values["Train/loss"], is_skipped)
        if run.health.is_diverged and not was_diverged:
            log.warning("The loss jumped; if it stays high, resume with a lower learning rate")
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if is_skipped else 0
        if is_skipped:
            log.warning("Skipped update %d: its loss or gradient is not finite", run.clock.step)
        if self.skipped_in_a_row >= self.limit:
            raise diverged(f"{self.skipped_in_a_row} updates in a row were not finite")

    def close(self, run: Run) -> None:
        """Judges the last update's loss, which a failure leaves unread. It may vouch for the checkpoint before it."""
        if "Train/loss" in (values := run.read_record()):
            run.health.observe(run.clock.step, values["Train/loss"], bool(values["Train/skipped"]))
