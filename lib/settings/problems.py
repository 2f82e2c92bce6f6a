"""Lists the built-in values of `--problem`, with what each means for a run's other settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import schema
from .heads import PruningOptions
from .original import PROBLEM_ALIASES
from .risk import RiskOptions


@dataclass(frozen=True)
class ProblemKind:
    """What is known of a problem before TensorFlow is loaded. A task gives its class."""

    own_options: tuple[str, ...] = ()  # The keys of `problem-opts` that no other problem reads.
    idle_hp: tuple[str, ...] = ()  # Its loss does without these, which a model may have from its earlier training.
    settings: Mapping[str, Any] = field(default_factory=dict)  # These lie beneath any config's.
    config: str = ""  # The shipped config for a command that has `--init-from`, and names no config.
    is_inherited: bool = True  # A run that starts from this one's model has the same problem, unless it names another.
    needs_trained_model: bool = False
    trains_several_models: bool = True


PROBLEMS = {
    "default": ProblemKind(),
    "concrete": ProblemKind(own_options=tuple(schema.fields(PruningOptions)), config="prune", is_inherited=False),
    "mrt": ProblemKind(
        own_options=tuple(schema.fields(RiskOptions)),
        idle_hp=("label_smoothing", "r_drop"),
        # It can make a model worse, so the starting weights are scored too, and stay the best until they are beaten.
        settings={"translate_dev": True, "translate_dev_initial": True, "score_dev_initial": True},
        config="mrt",
        is_inherited=False,
        needs_trained_model=True,
        trains_several_models=False,
    ),
}


def short_name(problem: str) -> str:
    """Returns our name for one of the original's problem classes, and any other value of `--problem` as it is."""
    return PROBLEM_ALIASES.get(problem, problem)


def problem_kind(settings: Mapping[str, Any]) -> ProblemKind:
    """Returns the kind of the problem that the settings name. A user's class is of the default kind."""
    return PROBLEMS.get(short_name(settings.get("problem", "default")), PROBLEMS["default"])
