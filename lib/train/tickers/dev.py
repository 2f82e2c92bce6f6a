"""Tickers that score the dev and test sets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...settings.span import Span
from ..checkpoints import read_arrays
from ..evalset import EvalSet
from ..health import diverged
from ..run import Run
from .base import DevRun, Ticker, saved
from .score_lines import log_scores

# A measure gives the scores of one set by their names, with the weights that the model holds. All ranks call it.
Measure = Callable[[Run, EvalSet], dict[str, float]]


def _measure(run: Run, measure: Measure, sets: Sequence[EvalSet]) -> dict[str, float]:
    return {f"{eval_set.name}/{name}": value for eval_set in sets for name, value in measure(run, eval_set).items()}


@dataclass
class DevTicker(Ticker):
    """Measures the moving average, or else the weights: at each interval, and when the run is finished."""

    measure: Measure
    sets: Sequence[EvalSet]
    interval: Span
    initially: bool
    measure_loss: Measure | None = None  # It breaks ties, where `measure` does not give the loss.
    last_step: int = saved(-1)
    is_slow = False  # A checkpoint is written before each dev run of a slow one.

    def on_started(self, run: Run) -> None:
        """Makes the initial dev run, or one in which the last launch died."""
        if self.initially and self.last_step < 0:
            self._run(run, is_scheduled=True)
        self.after_train_batch(run)

    def after_train_batch(self, run: Run) -> None:
        """Makes a dev run if one is due."""
        if run.is_due(self.interval) and self.last_step != run.clock.step:
            self._run(run, is_scheduled=True)

    def after_decisions(self, run: Run) -> None:
        """Makes a last dev run if the run has finished between two intervals."""
        if run.is_finished and self.last_step != run.clock.step:
            self._run(run, is_scheduled=False)

    def _run(self, run: Run, is_scheduled: bool) -> None:
        # The first dev run may keep its weights as the best, and those must never be all that a folder has.
        if run.clock.step and (self.is_slow or self.last_step <= 0):
            run.notify("before_slow_work")
        self.last_step = run.clock.step
        with run.step.using_weights():
            scores = _measure(run, self.measure, self.sets)
            if any(map(math.isnan, scores.values())):
                raise diverged(f"the dev scores of step {self.last_step} are not finite")
            losses = {eval_set.name: self._loss(run, eval_set, scores) for eval_set in self.sets}
            run.report(DevRun(scores, is_scheduled, losses))

    def _loss(self, run: Run, eval_set: EvalSet, scores: dict[str, float]) -> float:
        known = run.record | scores
        tag = f"{eval_set.name}/loss"
        return known[tag] if tag in known else (self.measure_loss or self.measure)(run, eval_set)["loss"]


class DevLossTicker(DevTicker):
    """Measures the dev sets' loss, perplexity and accuracies."""


@dataclass
class FinalTest(Ticker):
    """Scores the test set with the best weights, once the run is finished."""

    measures: Sequence[Measure]
    sets: Sequence[EvalSet]

    def on_finished(self, run: Run) -> None:
        """Logs each measure of the test set."""
        if not run.is_finished:
            return
        with run.step.using_weights(run.ranks.on_master(lambda: read_arrays(run.folder.checkpoints.find())[0])):
            for measure in self.measures:
                scores = _measure(run, measure, self.sets)
                run.log(scores)
                log_scores(scores, run.settings.best_metric)
