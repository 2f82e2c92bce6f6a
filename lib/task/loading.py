"""Which weights to use: the settings that choose them, and reading them from run folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..errors import UsageError, unknown
from ..settings import schema
from ..settings.schema import setting
from ..settings.sources import require
from ..settings.training import HardwareSettings
from ..train.checkpoints import Arrays, check_fit
from ..train.folder import RunFolder
from .cast import Cast
from .kinds import is_users
from .seq2seq.hp import BATCH_SIZE, SearchSettings
from .seq2seq.jobs import TOKENS_PER_SENTENCE
from .spec import Spec

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class WeightsChoice:
    """Model"""

    folder: str = setting("", "The run folder.")
    checkpoint: str = setting("", "best, latest, final, a step or a file; by default best, or else latest.")
    model_name: str = setting("", "Which of a run's --models, if not the first.")
    model: str = setting("", "The model's class, if it is your own. A run folder imports nothing unasked.")


@dataclass(frozen=True)
class ModelChoice(HardwareSettings, WeightsChoice):
    batch_size: int = setting(BATCH_SIZE, "Sentences at a time.", least=1)

    @property
    def batch_len(self) -> int:
        """The budget of a batch that is scored."""
        return TOKENS_PER_SENTENCE * self.batch_size


@dataclass(frozen=True)
class Trained(Generic[S]):
    """A model as it was read, before TensorFlow is loaded."""

    spec: S
    path: Path
    weights: Arrays

    def build(self) -> Any:
        from ..layers.weights import assign

        model = self.spec.build()
        check_fit(self.weights, model.weights, self.path)
        assign(model.weights, self.weights)
        return model


def read_trained(choice: WeightsChoice, wanted: type[S], given: Mapping[str, Any], is_first: bool = True) -> Trained[S]:
    """The search settings among `given` take the place of the run's own.

    The later members of an ensemble need not have the model's name or class that the first has.
    """
    require(choice, "folder")
    folder = RunFolder(choice.folder)
    cast = Cast.load(folder)
    member = cast.find(choice.model_name) if choice.model_name and (is_first or cast.lead.name) else cast.lead
    if not member:
        raise unknown(f"model of {folder.path}:", choice.model_name, (m.name for m in cast.members if m.name))
    spec = member.spec
    if not isinstance(spec, wanted):
        held = "a translation model" if spec.TRANSLATES else "a language model, which only scores text"
        raise UsageError(f"{folder.path} holds {held}")
    if is_users(spec.kind):
        if not choice.model:
            raise UsageError(f"{folder.path} was trained with {spec.kind}; if you trust that code, give it as --model")
        spec = replace(spec, kind=choice.model)
    elif is_first and choice.model not in ("", spec.kind):
        raise UsageError(f"{folder.path} holds a {spec.kind}; remove --model")
    changes = {name: value for name, value in given.items() if name in schema.fields(SearchSettings)}
    spec, path = replace(spec, hp=replace(spec.hp, **changes)), folder.checkpoints.find(choice.checkpoint)
    return Trained(spec, path, spec.read_weights(path, member.prefix))


def read_members(
    choice: WeightsChoice, others: Sequence[str], wanted: type[S], given: Mapping[str, Any]
) -> list[Trained[S]]:
    """The chosen model, and then the others of its ensemble: run folders, or files of weights for the same model."""
    members = [read_trained(choice, wanted, given)]
    name = choice.checkpoint if choice.checkpoint in ("best", "latest", "final") else ""
    for other in others:
        folder, checkpoint = (choice.folder, other) if Path(other).is_file() else (other, name)
        members.append(read_trained(replace(choice, folder=folder, checkpoint=checkpoint), wanted, given, False))
        ours, theirs = ({role: voc.fingerprint for role, voc in m.spec.vocs.items()} for m in (members[0], members[-1]))
        if role := next((role for role in ours | theirs if ours.get(role) != theirs.get(role)), ""):
            raise UsageError(f"{other} has another {role} vocabulary than {choice.folder}; an ensemble needs one")
    return members
