"""The names that --model and --problem take."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..data.voc import Voc
from ..errors import unknown
from ..plugins import names_a_class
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

    def make(
        self, hp: Mapping[str, Any], vocs: Mapping[str, Voc], typical_length: int = 0, tags: tuple[str, ...] = ("",)
    ) -> Spec:
        return self.spec(self.name, self.load_hp(hp), vocs, typical_length, tags)


_MODELS = {
    "transformer": Kind("transformer"),
    "pointer_generator": Kind("pointer_generator", defaults={"replace": True}),
    "lm": Kind("lm", LmSpec, preset="lm"),
    "lib.task.seq2seq.models.transformer.Model": Kind("transformer"),
    "lib.task.seq2seq.models.transformer_head_gates.Model": Kind("transformer", defaults={"res_steps": "nlda"}),
}
_PROBLEMS = ("default", "lib.task.seq2seq.problems.default.DefaultProblem")


def model_kind(name: str) -> Kind:
    if name not in _MODELS and not names_a_class(name):
        raise unknown("model", name, (name for name in _MODELS if not names_a_class(name)))
    return _MODELS.get(name) or Kind(name)


def check_problem(name: str) -> None:
    if name not in _PROBLEMS and not names_a_class(name):
        raise unknown("problem", name, _PROBLEMS[:1])


def is_users(name: str) -> bool:
    """Whether using it would import code."""
    return name not in _MODELS and name not in _PROBLEMS
