"""Tickers that tell how the run is going."""

import time
from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

import tensorflow as tf

from ...console import log, progress_bar
from ...settings.span import Span
from ..run import Run
from .base import DevRun, Ticker, saved
from .score_lines import log_scores

_LINE_SECONDS = 30
_PROFILED_UPDATES = range(5, 10)


class _Mark(NamedTuple):
    """How far the run had got at some moment."""

    seconds: float
    tokens: int
    share: float

    @staticmethod
    def now(run: Run) -> _Mark:
        return _Mark(time.monotonic(), run.tokens, run.limits.share(run.clock.step, run.clock.epochs))

    def speed_since(self, earlier: _Mark) -> float:
        return (self.tokens - earlier.tokens) / max(self.seconds - earlier.seconds, 1e-9)


@dataclass
class TimeTicker(Ticker):
    """Logs real target tokens a second, by the wall clock and over all ranks."""

    interval: Span

    def on_started(self, run: Run) -> None:
        """Starts the first interval."""
        self._last = _Mark.now(run)

    def after_train_batch(self, run: Run) -> None:
        """Logs the speed at the end of each interval."""
        if run.is_due(self.interval):
            now = _Mark.now(run)
            run.log({"Time/tokens_per_second": now.speed_since(self._last)})
            self._last = now


@dataclass
class Progress(Ticker):
    """Shows a bar on a terminal, and logs a plain line now and then."""

    best_metric: str  # The tag of the dev score that is shown, or empty.
    marks: deque[_Mark] = field(default_factory=lambda: deque(maxlen=50))
    dev_score: str = saved("")
    next_line: float = 0

    def __post_init__(self) -> None:
        self._bar = progress_bar()
        self._first: _Mark | None = None

    def on_started(self, run: Run) -> None:
        """Shows the bar."""
        self._task = self._bar.add_task("compiling", total=1 if run.settings.has_limit else None)
        self._first_step = run.clock.step
        self._bar.start()

    def after_dev_run(self, run: Run, dev: DevRun) -> None:
        """Logs the main scores, and keeps that of the best-metric for the bar."""
        log_scores(dev.scores, self.best_metric, run.clock.step)
        if self.best_metric in dev.scores:
            self.dev_score = f"dev {self.best_metric.partition('/')[2]} {dev.scores[self.best_metric]:.3g}"

    def on_record(self, run: Run, values: dict[str, float]) -> None:
        """Updates the bar with the loss, the speed and the time that is left."""
        if run.clock.step == self._first_step:  # This record is from the last launch.
            return
        now = _Mark.now(run)
        self.marks.append(now)
        self._first = self._first or now
        items = [f"step {run.clock.step}", f"loss {values['Train/loss']:.2f}"]
        if now.share > self._first.share:
            items += [f"{now.speed_since(self.marks[0]):,.0f} tok/s", self.dev_score]
            if run.settings.has_limit:
                left = max(0, 1 - now.share) * (now.seconds - self._first.seconds) / (now.share - self._first.share)
                items.append(f"{timedelta(seconds=round(left))} left")
        items.append(f"epoch {run.clock.epochs:.1f}")
        text = " | ".join(filter(None, items))
        self._bar.update(self._task, description=text, completed=now.share)
        if now.seconds >= self.next_line:
            self.next_line = now.seconds + _LINE_SECONDS
            log.info("%s", text, extra={"in_bar": True})

    def close(self, run: Run) -> None:
        """Removes the bar."""
        if not self._bar.disable:
            self._bar.stop()


@dataclass
class Profiler(Ticker):
    """Records five updates, once the first few have been compiled, for TensorBoard's profile tab."""

    level: int
    updates: int = 0

    def before_train_batch(self, run: Run) -> None:
        """Starts and stops the recording."""
        self.updates += 1
        if self.updates == _PROFILED_UPDATES.start:
            options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=self.level)
            tf.profiler.experimental.start(str(run.folder.path / "summary"), options)
        elif self.updates == _PROFILED_UPDATES.stop:
            tf.profiler.experimental.stop()

    def close(self, run: Run) -> None:
        """Stops a recording that the end of the run cut short."""
        if self.updates in _PROFILED_UPDATES:
            tf.profiler.experimental.stop()
