"""What a task is: all that differs between training a translation model, a language model or any other kind.

A task holds no state. This module, like each task's own, must import without TensorFlow.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ..data.examples import Examples
from ..data.selection import Filters, Selection
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..hardware import Hardware
from ..settings.schema import setting
from ..settings.training import Settings
from ..train.evalset import EvalSet
from ..train.tickers.base import Ticker
from ..train.tickers.dev import Measure
from .loading import WeightsChoice
from .model_set import ModelSet
from .spec import ModelSpec

if TYPE_CHECKING:
    from ..layers.model import Model
    from .problem import DefaultProblem


class EvalText(NamedTuple):
    """A dev or test set as text, before any model has encoded it."""

    name: str
    lines: list[list[str]]  # [columns, lines]
    files: Sequence[str]  # Each column's file, for messages.
    tag: str = ""  # The corpus tag that its sources get.
    classes: str = ""  # The file that gives each token a class.


class Evaluators(NamedTuple):
    """What scores a run's models on its dev and test sets."""

    loss: Measure  # Every task has a dev loss, at the interval `score-dev-every`.
    other_measures: Sequence[Measure] = ()  # The test set gets these too.
    tickers: Sequence[Ticker] = ()  # They apply the other measures to the dev sets.
    final_tickers: Sequence[Ticker] = ()  # They come after the last checkpoint, and before the test.


class LineScorer(NamedTuple):
    """What `nmt score` streams."""

    blocks: Iterator[Any]  # Only rank 0 reads these.
    score: Callable[[Any, int], Iterable[str]]  # It takes a block and its first line's number, and gives output lines.


@dataclass(frozen=True)
class SourceFlag:
    """Every task's `nmt score` and `nmt evaluate` read this file."""

    src: str = setting("", "Source text, or a language model's text.")


class Task[SpecType: ModelSpec](ABC):
    """A kind of model, with the ways to feed it, to score it while it trains, and to use it afterwards."""

    spec_type: type[SpecType]
    preset: ClassVar[str]  # The shipped config for a run that gives no hp.
    self_choosing_config: ClassVar[str] = ""  # The one for a run that gives no vocabulary either, if there is one.
    next_command: ClassVar[str] = "nmt score --folder {folder} --src FILE"  # A finished run suggests it.
    problems: ClassVar[tuple[str, ...]] = ("default", "concrete")  # The built-in values of `--problem` that suit it.
    trains_several_models: ClassVar[bool] = False
    metric_hint: ClassVar[str] = ""  # It is added to the refusal of a best-metric that is not measured.
    score_flags: ClassVar[type]  # The record of the flags that `nmt score` takes for this task.
    evaluate_flags: ClassVar[type]

    # Rank 0 calls these before TensorFlow is loaded.

    @abstractmethod
    def check(self, settings: Settings, models: ModelSet[SpecType]) -> None:
        """Refuses a run that lacks files which the task needs, or has settings that it has no use for."""

    def filters(self, spec: SpecType, requested: Filters) -> Filters:
        """Returns the filters that choose the training lines, given those that the settings ask for."""
        return requested

    @abstractmethod
    def examples(self, spec: SpecType, selection: Selection) -> Examples:
        """Makes the training examples of one corpus's chosen lines."""

    def model_sides(self, text_sides: Sequence[int]) -> Sequence[int]:
        """Returns which sides of an example a model takes, given the sides of the corpus that hold its text."""
        return text_sides

    @abstractmethod
    def eval_set(self, spec: SpecType, text: EvalText, translates: bool) -> EvalSet:
        """Encodes a dev or test set for a model, and lists its scores. `translates` is what the settings ask for."""

    # All ranks call these, with TensorFlow loaded.

    @abstractmethod
    def build(self, spec: SpecType, seed: int = 0, prefix: str = "") -> Model:
        """Builds the network with new weights, whose names start with `prefix`."""

    def problem_class(self, name: str) -> type[DefaultProblem]:
        """Returns the class of one of its `problems`."""
        from .problem import DefaultProblem
        from .pruning import ConcreteProblem

        return ConcreteProblem if name == "concrete" else DefaultProblem

    @abstractmethod
    def evaluators(
        self,
        models: ModelSet[SpecType],
        networks: Mapping[str, Any],
        dev_sets: Sequence[EvalSet],
        settings: Settings,
        hardware: Hardware,
        ranks: Ranks,
    ) -> Evaluators:
        """Returns what scores the `networks`, which are the built `models` by name."""

    # The commands call these on all ranks, for a run folder that holds a model of this task.

    @abstractmethod
    def line_scorer(self, flags: Mapping[str, Any], ranks: Ranks) -> LineScorer:
        """Checks the files and loads the model for `nmt score`, given some of `score_flags`."""

    @abstractmethod
    def evaluate(self, flags: Mapping[str, Any], ranks: Ranks) -> dict[str, Any]:
        """Returns what `nmt evaluate` prints, given some of `evaluate_flags`."""

    def check_translation_input(self, choice: WeightsChoice, path: str) -> None:
        """Refuses a file that `nmt translate` could not translate with the chosen model. Only rank 0 calls this."""
        raise UsageError(f"{choice.folder} holds {self.spec_type.DESCRIPTION}, which only scores text")
