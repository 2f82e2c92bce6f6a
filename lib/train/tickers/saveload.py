"""Tickers that write checkpoints and average them."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...console import log
from ...layers.weights import assign, values_of
from ...settings.span import Span
from ...settings.training import SaveSettings
from ..checkpoints import Checkpoints, read_label
from ..resume import take_snapshot, weights_to_use
from ..run import Run
from .base import DevRun, Metric, Standing, Ticker, saved

_MAX_AVERAGED = 1000


def _needs(run: Run) -> list[int]:
    """Returns the steps whose checkpoints some ticker needs."""
    return sorted({need for ticker in run.tickers for need in ticker.needed_checkpoints()})


@dataclass
class SaveLoad(Ticker):
    """Saves at each interval, when a ticker asks, and at every stop. Training waits only for a copy in memory.

    It also writes temporary checkpoints, which go once nothing needs them: before slow work, and for a rollback.
    It runs on rank 0, after the tickers whose state it saves.
    """

    settings: SaveSettings
    interval_steps: list[int] = saved([])  # Only these are averaged, so that interruptions change nothing.
    saved_at: float = field(default_factory=time.monotonic)
    saved_step: int | None = None

    def after_train_batch(self, run: Run) -> None:
        """Raises any error of a background write, and asks for a checkpoint if one is due."""
        run.folder.checkpoints.wait(allowed=math.inf)
        minutes = self.settings.checkpoint_every_minutes
        is_overdue = bool(minutes) and time.monotonic() - self.saved_at >= 60 * minutes
        fixes_plan = bool(run.settings.budget) and run.clock.step == 1  # Another launch would time other updates.
        run.wants_checkpoint |= is_overdue or fixes_plan or run.is_due(self.settings.checkpoint_every_steps)

    def before_slow_work(self, run: Run) -> None:
        """Writes a temporary checkpoint, unless this step has one."""
        if self.saved_step != run.clock.step and not run.folder.checkpoints.model(run.clock.step).exists():
            self._save(run, is_temporary=True)

    def after_decisions(self, run: Run) -> None:
        """Writes the checkpoint that the ranks have agreed on, or a temporary one that a ticker needs."""
        if run.wants_checkpoint or run.ending:
            self._save(run, is_temporary=False)
        elif run.clock.step in _needs(run):
            self.before_slow_work(run)

    def _save(self, run: Run, is_temporary: bool) -> None:
        checkpoints = run.folder.checkpoints
        step = run.clock.step
        if run.is_due(self.settings.checkpoint_every_steps):
            self.interval_steps = sorted({*self.interval_steps, step})[-_MAX_AVERAGED:]
            is_temporary = False
        run.notify("before_checkpoint")
        snapshot = take_snapshot(run)
        needs = _needs(run)
        spared = run.health.needed_steps if run.health.is_diverged or not run.is_finished else []
        self.saved_at = time.monotonic()
        self.saved_step = step

        def write() -> None:
            checkpoints.write(step, snapshot, needs, is_temporary)
            checkpoints.write_weights("latest", weights_to_use(snapshot), step=step)
            checkpoints.prune(self.settings.keep_checkpoints_max, spared)

        checkpoints.in_background(write)

    def needed_checkpoints(self) -> Iterable[int]:
        """Returns the steps that the final average would take."""
        count = self.settings.average_checkpoints
        return self.interval_steps[-count:] if count > 1 else ()

    def on_finished(self, run: Run) -> None:
        """Waits for the last checkpoint, and writes a finished run's final weights and average."""
        checkpoints = run.folder.checkpoints
        step = run.clock.step
        checkpoints.wait()
        log.info("Saved %s", checkpoints.model(step))
        if run.is_finished:
            checkpoints.write_weights("final", values_of(run.step.weights), step=step)
            if (count := self.settings.average_checkpoints) > 1:
                steps = sorted({*self.interval_steps, step} & {*checkpoints.steps()})[-count:]
                checkpoints.write_weights("latest", checkpoints.mean(steps), step=step, mean_of=steps)
                log.info("model-latest.npz is the mean of steps %s", steps)

    def close(self, run: Run) -> None:
        """Waits for the background writes."""
        run.folder.checkpoints.wait()


@dataclass
class BestWeights(Ticker):
    """Keeps the best weights that dev runs have scored. Scores live in the files, so the two never disagree."""

    metric: Metric
    keep: int
    prefers_latest: bool = False  # If so, the weights that were scored last count as the best.

    def on_started(self, run: Run) -> None:
        """Says how the best weights are chosen."""
        if self.prefers_latest:
            log.info("The weights of the last dev run count as the best, whatever their %s", self.metric.tag)
        else:
            log.info("The best weights are chosen by %s", self.metric.tag)

    def after_dev_run(self, run: Run, dev: DevRun) -> None:
        """Writes the scored weights if they are the best, or among the `keep` best."""
        if not (standing := self.metric.standing(dev)):
            return
        checkpoints = run.folder.checkpoints
        step = run.clock.step
        weights = values_of(run.step.weights)
        label = {"step": step, "metric": str(self.metric), **standing._asdict()}

        def write() -> None:
            self._change_metric(checkpoints)
            best = self._standing(checkpoints, checkpoints.model("best"))
            if self.prefers_latest or self.metric.beats(standing, best):
                checkpoints.write_weights("best", weights, **label)
            if self.keep:
                new = checkpoints.model(f"best-{step}")
                older = {
                    path: self._standing(checkpoints, path) for path in checkpoints.numbered("model-best").values()
                }
                rivals = {path: self.metric.sort_key(x) for path, x in (older | {new: standing}).items() if x}
                losers = sorted(rivals, key=rivals.__getitem__)[self.keep :]
                if new not in losers:
                    checkpoints.write_weights(f"best-{step}", weights, **label)
                for path in losers:
                    path.unlink(missing_ok=True)

        checkpoints.in_background(write)

    def _change_metric(self, checkpoints: Checkpoints) -> None:
        """Sets aside weights that were best by another measure, and brings back any that were best by this one."""
        best = checkpoints.model("best")
        if self._standing(checkpoints, best):
            return
        formers = sorted(checkpoints.path.glob("model-former-best-*.npz"))
        own = next((path for path in formers if self._standing(checkpoints, path)), None)
        if best.exists():
            name = f"former-best-{read_label(best).get('step')}"
            while checkpoints.model(name).exists():
                name += "-again"
            log.warning("New metric or dev set; model-best.npz is now model-%s.npz", name)
            best.rename(checkpoints.model(name))
        if own:
            own.rename(best)

    def _standing(self, checkpoints: Checkpoints, path: Path) -> Standing | None:
        label = read_label(path)
        is_comparable = label.get("metric") == str(self.metric) and checkpoints.is_ours(path)
        return Standing(label["score"], label.get("loss")) if is_comparable else None


@dataclass
class AverageCheckpoints(Ticker):
    """Every so many checkpoints, training goes on from the mean of the last few.

    Only those at the step interval count, so that interruptions do not change the result.
    """

    interval: Span
    every: int
    last: int
    steps: list[int] = saved([])
    since_mean: int = saved(0)

    def after_train_batch(self, run: Run) -> None:
        """Notes each checkpoint at the step interval."""
        if run.is_due(self.interval):
            self.steps = [*self.steps, run.clock.step][-self.last :]
            self.since_mean += 1

    def before_train_batch(self, run: Run) -> None:
        """Puts the mean in the place of the weights, if that is due."""
        if self.since_mean >= self.every:
            assign(run.step.weights, run.ranks.on_master(lambda: run.folder.checkpoints.mean(self.steps)))
            self.since_mean = 0
            log.info("Going on from the mean of steps %s", self.steps)

    def needed_checkpoints(self) -> Iterable[int]:
        """Returns the steps that the next mean will take."""
        return self.steps
