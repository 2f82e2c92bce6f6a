"""Lowers the learning rate when the dev score stalls."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...console import log
from ...settings.span import Clock, Span
from ..resume import restore_arrays
from ..run import Run
from .base import MetricWatcher, saved


@dataclass
class DecayLearningRate(MetricWatcher):
    """Divides the rate by `factor` once the metric has had no new best for as long as `wait`.

    If it `rolls_back`, training then also goes back to the best weights and their optimizer state.
    """

    wait: Span
    factor: float
    rolls_back: bool
    best_step: int | None = saved(None)
    waiting_since: list[float] = saved([0, 0.0, 0.0])  # The fields of a `Clock`.
    must_roll_back: bool = saved(False)

    def after_score(self, run: Run, is_best: bool) -> None:
        """Notes a new best, or lowers the rate if the wait is over."""
        if is_best:
            self.best_step = run.clock.step if self.rolls_back else None
        elif self._has_waited_enough(run):
            run.rate_scale /= self.factor
            self.must_roll_back = self.rolls_back
            log.info("No better %s: the learning rate is now %.3g of the schedule's", self.metric.tag, run.rate_scale)
        else:
            return
        self.waiting_since = list(run.clock)

    def _has_waited_enough(self, run: Run) -> bool:
        waits = self.wait.count(run.clock) - self.wait.count(Clock._make(self.waiting_since))
        return round(waits, 9) >= 1

    def before_train_batch(self, run: Run) -> None:
        """Goes back if that is due. It waits until now, so that the step's checkpoint holds what that trained."""
        if self.must_roll_back and (step := self.best_step) is not None:
            restore_arrays(run.step, run.ranks.on_master(lambda: run.folder.checkpoints.load(step)))
            log.info("Went back to the weights and optimizer state of step %d", step)
        self.must_roll_back = False

    def needed_checkpoints(self) -> Iterable[int]:
        """Returns the step to go back to."""
        return () if self.best_step is None else (self.best_step,)
