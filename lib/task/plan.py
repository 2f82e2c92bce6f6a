"""What rank 0 settles about a launch before TensorFlow is loaded."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..settings.training import Settings
from ..train.checkpoints import Snapshot, Start
from ..train.evalset import EvalSet
from ..train.history import Change, History
from ..train.tickers.base import Metric
from .model_set import ModelSet


@dataclass
class Plan:
    """Every rank gets a copy of the plan, so only rank 0 reads files."""

    corpus: str  # The training text's line count and checksum.
    dev_sets: list[EvalSet]
    test_sets: list[EvalSet]
    trained_sample: list[int]  # The lowest checksums of the training pairs.
    held_out_checksums: list[int]  # The checksums of the pairs that were split off as a dev set.
    kept_examples: str  # This tells which lines of each corpus are trained on.
    best_metric: Metric | None = None  # Both metrics are None in a run without a dev set.
    decay_metric: Metric | None = None
    origin: Snapshot | Start | None = None  # The checkpoint to resume, or else another run's weights to start from.
    history: History = field(default_factory=History)
    goes_back_to: int | None = None  # The checkpoints after this step are to be set aside.
    changes_that_need_training: list[Change] = field(default_factory=list)


class Launch(NamedTuple):
    """All that a rank needs in order to build its part of the run."""

    settings: Settings
    models: ModelSet[Any]
    plan: Plan


class Forecast(NamedTuple):
    """How long a new run is expected to be, from its first update on."""

    updates: int
    epochs: float
    seconds: float
