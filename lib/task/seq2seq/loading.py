"""Which weights to use: the settings that choose them, and reading them from run folders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import UsageError
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require
from ...train.checkpoints import Arrays, check_fit
from ...train.folder import RunFolder
from .hp import SearchSettings
from .spec import ModelSpec

if TYPE_CHECKING:
    from .models.transformer import Transformer


@dataclass(frozen=True)
class WeightsChoice:
    """Model"""

    folder: str = setting("", "The run folder.")
    checkpoint: str = setting("", "best, latest, final, a step or a file; by default best, or else latest.")


@dataclass(frozen=True)
class Trained:
    """A model as it was read, before TensorFlow is loaded."""

    spec: ModelSpec
    path: Path
    weights: Arrays

    @staticmethod
    def read(choice: WeightsChoice, given: Mapping[str, Any]) -> "Trained":
        """The search settings among `given` take the place of the run's own."""
        require(choice, "folder")
        folder, names = RunFolder(choice.folder), schema.fields(SearchSettings)
        spec = ModelSpec.load(folder, **{name: value for name, value in given.items() if name in names})
        path = folder.checkpoints.find(choice.checkpoint)
        return Trained(spec, path, spec.read_weights(path))

    def build(self) -> "Transformer":
        from ...layers.weights import assign

        model = self.spec.build()
        check_fit(self.weights, model.weights, self.path)
        assign(model.weights, self.weights)
        return model


def read_members(choice: WeightsChoice, others: Sequence[str], given: Mapping[str, Any]) -> list[Trained]:
    """The chosen model, and then the others of its ensemble: run folders, or files of weights for the same model."""
    members = [Trained.read(choice, given)]
    name = choice.checkpoint if choice.checkpoint in ("best", "latest", "final") else ""
    for other in others:
        is_file = Path(other).is_file()
        member = Trained.read(WeightsChoice(choice.folder, other) if is_file else WeightsChoice(other, name), given)
        for side, ours, theirs in zip(("source", "target"), members[0].spec.vocs, member.spec.vocs):
            if ours.fingerprint != theirs.fingerprint:
                raise UsageError(f"{other} has another {side} vocabulary than {choice.folder}; an ensemble needs one")
        members.append(member)
    return members
