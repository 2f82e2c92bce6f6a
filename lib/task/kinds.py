"""The names that --model and --problem take."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..data.voc import Voc
from ..errors import unknown
from ..settings import schema
from ..settings.model import ModelHp
from .lm.spec import LmSpec
from .seq2seq.spec import ModelSpec
from .spec import Spec


class Kind(NamedTuple):
    name: str
    spec: type[Spec] = ModelSpec
    defaults: Mapping[str, Any] = {}  # Where its hp differ.
    preset: str = "default"  # The shipped config for a run without hp.

    def load_hp(self, hp: Mapping[str, Any]) -> ModelHp:
        return schema.load(self.spec.HP, {**self.defaults, **hp}, "hp")

    def make(self, hp: Mapping[str, Any], vocs: Mapping[str, Voc], typical_length: int = 0, **facts: Any) -> Spec:
        return self.spec(self.name, self.load_hp(hp), vocs, typical_length, **facts)


_MODELS = {
    "transformer": Kind("transformer"),
    "pointer_generator": Kind("pointer_generator", defaults={"replace": True}),
    "lm": Kind("lm", LmSpec, preset="lm"),
    "lib.task.seq2seq.models.transformer.Model": Kind("transformer"),
    "lib.task.seq2seq.models.transformer_head_gates.Model": Kind("transformer", defaults={"res_steps": "nlda"}),
}
_PROBLEMS = ("default", "lib.task.seq2seq.problems.default.DefaultProblem")


def model_kind(name: str) -> Kind:
    _check("model", name, _MODELS)
    return _MODELS.get(name) or Kind(name)


def check_problem(name: str) -> None:
    _check("problem", name, _PROBLEMS)


def _check(kind: str, name: str, known: Collection[str]) -> None:
    """A user's class has a dot in its name, and is not among the original's."""
    if name not in known and ("." not in name or name.startswith("lib.task.seq2seq.")):
        raise unknown(kind, name, known)


def is_users(name: str) -> bool:
    """Whether using it would import code."""
    return name not in _MODELS and name not in _PROBLEMS
