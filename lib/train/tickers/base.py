"""A ticker is one job that is done as training goes."""

import dataclasses
import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..run import Run


def saved(first: Any) -> Any:
    """Returns a dataclass field that checkpoints carry, and that starts as `first`. Its values must be JSON."""
    return dataclasses.field(default_factory=lambda: deepcopy(first), init=False, metadata={"saved": True})


@dataclass(frozen=True)
class DevRun:
    """The scores of a dev run, by tags such as `Dev/loss`. While tickers hear of it, the model holds those weights."""

    scores: dict[str, float]
    is_scheduled: bool  # The extra run at the end must not change how a lengthened run goes on.
    losses: dict[str, float] = dataclasses.field(default_factory=dict)  # By the set's name. They break ties.


class Standing(NamedTuple):
    """How well some weights did by a metric."""

    score: float
    loss: float | None = None


@dataclass(frozen=True)
class Metric:
    """A dev score by which weights are compared. Of equal scores, the one with the lower dev loss is the better."""

    tag: str
    is_maximised: bool
    dev_set: str  # Names the text, since scores on other text do not compare.

    def __str__(self) -> str:
        return f"{'max' if self.is_maximised else 'min'} {self.tag} on {self.dev_set}"

    def standing(self, dev: DevRun) -> Standing | None:
        """Returns the result of a dev run, unless that measured something else."""
        if self.tag not in dev.scores:
            return None
        return Standing(dev.scores[self.tag], dev.losses.get(self.tag.partition("/")[0]))

    def sort_key(self, standing: Standing) -> tuple[float, float]:
        """Returns a key that is lower for better weights."""
        loss = math.inf if standing.loss is None else standing.loss
        return -standing.score if self.is_maximised else standing.score, loss

    def beats(self, standing: Standing, best: Standing | None) -> bool:
        """Tells whether a result is better than the `best` so far, if there is one."""
        return best is None or self.sort_key(standing) < self.sort_key(best)


class Ticker:
    """The loop calls these hooks on every rank, roughly in this order. A subclass overrides those that it needs."""

    def on_started(self, run: "Run") -> None:
        """Is called once in each launch, after any checkpoint has been loaded."""

    def before_train_batch(self, run: "Run") -> None:
        """Is called before each update."""

    def on_record(self, run: "Run", values: dict[str, float]) -> None:
        """Gets all that step `run.clock.step` logged. It comes one update late, so that no GPU waits for it."""

    def after_train_batch(self, run: "Run") -> None:
        """Is called after each update."""

    def on_summary(self, run: "Run", summary: Any) -> None:
        """Gets a TensorBoard `Summary` message with text or a picture, on rank 0 only."""

    def after_dev_run(self, run: "Run", dev: DevRun) -> None:
        """Gets the scores of each dev run."""

    def after_decisions(self, run: "Run") -> None:
        """Is called once the ranks have agreed on `run.ending` and `run.wants_checkpoint`."""

    def before_slow_work(self, run: "Run") -> None:
        """Is called before work that a signal cannot interrupt, such as some dev runs."""

    def before_checkpoint(self, run: "Run") -> None:
        """Is called on rank 0, just before the tickers' state is saved."""

    def on_finished(self, run: "Run") -> None:
        """Is called at the end of the launch, whether the run is finished or interrupted."""

    def close(self, run: "Run") -> None:
        """Is called last of all, also after a failure."""

    def needed_checkpoints(self) -> Iterable[int]:
        """Returns the steps that must not be pruned. If the present one is among them, it is saved."""
        return ()

    @property
    def key(self) -> str:
        """The name of its state in a checkpoint."""
        return type(self).__name__

    def saved_state(self) -> dict[str, Any]:
        """Returns a copy of the `saved` fields."""
        fields: Iterable[dataclasses.Field[Any]] = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        return {field.name: deepcopy(getattr(self, field.name)) for field in fields if "saved" in field.metadata}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Sets those `saved` fields that `state` has."""
        vars(self).update({name: state[name] for name in self.saved_state() if name in state})


@dataclass
class MetricWatcher(Ticker):
    """Follows one metric through the scheduled dev runs. It starts afresh if the metric or its text changes."""

    metric: Metric
    _: dataclasses.KW_ONLY
    best: float | None = saved(None)
    best_loss: float | None = saved(None)

    @property
    def key(self) -> str:
        """The name of its state, which includes the metric so that another one starts afresh."""
        return f"{super().key}: {self.metric}"

    def after_dev_run(self, run: "Run", dev: DevRun) -> None:
        """Compares a scheduled dev run with the best so far."""
        if dev.is_scheduled and (standing := self.metric.standing(dev)):
            is_best = self.metric.beats(standing, None if self.best is None else Standing(self.best, self.best_loss))
            if is_best:
                self.best, self.best_loss = standing
            self.after_score(run, is_best)

    def after_score(self, run: "Run", is_best: bool) -> None:
        """Is told after each score of the metric whether that was the best so far."""
        raise NotImplementedError
