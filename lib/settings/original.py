"""Holds what exists only so that the scripts of Yandex's TensorFlow 1 `nmt.py`, "the original", run unchanged."""

from dataclasses import dataclass
from typing import Any, Literal

from .schema import setting

_PACKAGE = "lib.task.seq2seq."
# Each of the original's model classes stands for one of our models, with the hyperparameters that it defaulted to.
MODEL_ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    f"{_PACKAGE}models.transformer.Model": ("transformer", {}),
    f"{_PACKAGE}models.transformer_head_gates.Model": ("transformer", {"res_steps": "nlda"}),
    f"{_PACKAGE}models.transformer_lrp.Model": ("transformer", {}),
}
PROBLEM_ALIASES = {
    f"{_PACKAGE}problems.default.DefaultProblem": "default",
    f"{_PACKAGE}problems.mrt.MRTProblem": "mrt",
}
PROBLEM_DEFAULTS = {"score": "token_bleu"}  # The original's problem classes have these options, unless given others.

REFUSED_FLAGS = dict.fromkeys(
    ("unk_num", "t2t_batches", "t2t_batches_start", "align"), "had no effect with the original's models"
)
REFUSED_HP = dict.fromkeys(("concrete_heads", "alive_heads"), "is not supported: heads cannot be pruned")


def is_original_class(name: str) -> bool:
    """Tells whether a class's dotted name lies in the original's package, which is never imported."""
    return name.startswith(_PACKAGE)


@dataclass(frozen=True)
class IdleHp:
    """These hyperparameters are accepted, and have no effect."""

    translator: Literal["ingraph"] = setting("ingraph", "Search always runs in the graph.")


@dataclass(frozen=True)
class IdleOptimizerOptions:
    """These optimizer options are accepted, and have no effect."""

    average_grads: bool = setting(True, "Has no effect: gradients are always a mean over tokens.")
