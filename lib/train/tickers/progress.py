"""Tickers that tell how the run is going."""

import re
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

_LINE_SECONDS = 30
_SHOWN = re.compile(r"[^/]+/(?!known|top|tokens)[^/]+")  # The rest is in metrics.jsonl.


class _Mark(NamedTuple):
    seconds: float
    tokens: int
    share: float

    @staticmethod
    def now(run: Run) -> "_Mark":
        return _Mark(time.monotonic(), run.tokens, run.limits.share(run.clock.step, run.clock.epochs))

    def speed_since(self, earlier: "_Mark") -> float:
        return (self.tokens - earlier.tokens) / max(self.seconds - earlier.seconds, 1e-9)


@dataclass
class TimeTicker(Ticker):
    """Logs real target tokens a second, by the wall clock and over all ranks."""

    interval: Span

    def on_started(self, run: Run) -> None:
        self._last = _Mark.now(run)

    def after_train_batch(self, run: Run) -> None:
        if run.is_due(self.interval):
            now = _Mark.now(run)
            run.log({"Time/tokens_per_second": now.speed_since(self._last)})
            self._last = now


@dataclass
class Progress(Ticker):
    """A bar on a terminal, and a plain line now and then for logs."""

    best_metric: str  # The tag of the dev score that is shown, or empty.
    marks: deque[_Mark] = field(default_factory=lambda: deque(maxlen=50))
    dev_score: str = saved("")
    next_line: float = 0

    def __post_init__(self) -> None:
        self._bar = progress_bar()
        self._first: _Mark | None = None

    def on_started(self, run: Run) -> None:
        self._task = self._bar.add_task("compiling", total=1 if run.settings.has_limit else None)
        self._first_step = run.clock.step
        self._bar.start()

    def after_dev_run(self, run: Run, dev: DevRun) -> None:
        shown = {tag: value for tag, value in dev.scores.items() if _SHOWN.fullmatch(tag)}
        log.info("step %d | %s", run.clock.step, " | ".join(f"{tag} {value:.4g}" for tag, value in shown.items()))
        if self.best_metric in dev.scores:
            self.dev_score = f"dev {self.best_metric.partition('/')[2]} {dev.scores[self.best_metric]:.3g}"

    def on_record(self, run: Run, values: dict[str, float]) -> None:
        if run.clock.step == self._first_step:  # Not this launch's work.
            return
        now = _Mark.now(run)
        self.marks.append(now)
        self._first = self._first or now
        parts = [f"step {run.clock.step}", f"loss {values['Train/loss']:.2f}"]
        if now.share > self._first.share:
            parts += [f"{now.speed_since(self.marks[0]):,.0f} tok/s", self.dev_score]
            if run.settings.has_limit:
                left = max(0, 1 - now.share) * (now.seconds - self._first.seconds) / (now.share - self._first.share)
                parts.append(f"{timedelta(seconds=round(left))} left")
        parts.append(f"epoch {run.clock.epochs:.1f}")
        text = " | ".join(filter(None, parts))
        self._bar.update(self._task, description=text, completed=now.share)
        if now.seconds >= self.next_line:
            self.next_line = now.seconds + _LINE_SECONDS
            log.info("%s", text, extra={"in_bar": True})

    def close(self, run: Run) -> None:
        if not self._bar.disable:
            self._bar.stop()


@dataclass
class Profiler(Ticker):
    """Records five updates, once the first few have been compiled, for TensorBoard's profile tab."""

    level: int
    updates: int = 0

    def before_train_batch(self, run: Run) -> None:
        self.updates += 1
        if self.updates == 5:
            options = tf.profiler.experimental.ProfilerOptions(host_tracer_level=self.level)
            tf.profiler.experimental.start(str(run.folder.path / "summary"), options)
        elif self.updates == 10:
            tf.profiler.experimental.stop()

    def close(self, run: Run) -> None:
        if 5 <= self.updates < 10:
            tf.profiler.experimental.stop()
