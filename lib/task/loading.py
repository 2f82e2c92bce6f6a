"""Reads a trained model, as the flags --folder, --checkpoint and --model-name choose it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UsageError, unknown
from ..plugins import is_users_class
from ..settings.schema import setting
from ..settings.sources import require
from ..settings.training import HardwareSettings
from ..train.checkpoints import Arrays, check_fit
from ..train.folder import RunFolder
from .gate_weights import fold_gates
from .model_set import ModelSet, NamedModel
from .spec import ModelSpec

if TYPE_CHECKING:
    from ..layers.model import Model

BATCH_SIZE = 64  # A trained model takes this many sentences at a time.
TOKENS_PER_SENTENCE = 32  # A batch of sentences that are longer than this has fewer of them.


@dataclass(frozen=True)
class WeightsChoice:
    """These flags choose a trained model's weights."""

    folder: str = setting("", "The run folder, an exported model, or hf://OWNER/NAME.")
    checkpoint: str = setting("", "best, latest, final, a step or a file; by default best, or else latest.")
    model_name: str = setting("", "Which of a run's --models, if not the first.")
    model: str = setting("", "The model's class, if it is your own. A run folder imports nothing unasked.")


@dataclass(frozen=True)
class InferenceSettings(HardwareSettings, WeightsChoice):
    """Every command that runs a trained model takes these flags."""

    batch_size: int = setting(BATCH_SIZE, "Sentences at a time.", least=1)

    @property
    def batch_len(self) -> int:
        """The most tokens in a batch that is scored."""
        return TOKENS_PER_SENTENCE * self.batch_size


@dataclass(frozen=True)
class LoadedWeights[SpecType: ModelSpec]:
    """The weights from the file at `path` as NumPy arrays, with the spec of the network that they belong in."""

    spec: SpecType
    path: Path
    weights: Arrays

    def put_into[Network: Model](self, network: Network) -> Network:
        """Gives a newly built network these weights, or refuses if they do not fit it."""
        from ..layers.weights import assign

        check_fit(self.weights, network.weights, self.path)
        assign(network.weights, self.weights)
        return network

    def without_gates(self) -> LoadedWeights[SpecType]:
        """Returns a model that gives the same results, with any gates of its heads folded into their layers."""
        hp = self.spec.hp
        if missing := [name for name in hp.gate_names if name not in self.weights]:
            raise UsageError(f"{self.path} does not fit: {missing[0]} is missing")
        spec = replace(self.spec, hp=replace(hp, concrete_heads=[], alive_heads={}))
        return LoadedWeights(spec, self.path, fold_gates(self.weights, hp))


@dataclass(frozen=True)
class ExportedModel[SpecType: ModelSpec]:
    """A model in CTranslate2's format, which CTranslate2 itself reads from the folder at `path`."""

    spec: SpecType
    path: Path
    max_positions: int


def read_spec[SpecType: ModelSpec](choice: WeightsChoice, spec_type: type[SpecType]) -> SpecType:
    """Reads the chosen model's spec without its weights. A wrong name is left for `load_weights` to refuse."""
    require(choice, "folder")
    models = ModelSet.load(RunFolder(choice.folder), spec_type)
    return (models.find(choice.model_name) or models.first).spec


def load_weights[SpecType: ModelSpec](
    choice: WeightsChoice, spec_type: type[SpecType], given: Mapping[str, Any], is_first: bool = True
) -> LoadedWeights[SpecType]:
    """Reads the chosen weights. The inference hp among the `given` flags take the place of the run's own.

    The later members of an ensemble, for which `is_first` is false, need not have the first one's name or class.
    """
    require(choice, "folder")
    folder = RunFolder(choice.folder)
    folder.check_has_weights()
    model = _chosen_model(choice, spec_type, given, is_first)
    path = folder.checkpoints.find(choice.checkpoint)
    return LoadedWeights(model.spec, path, model.spec.read_weights(path, model.prefix))


def open_export[SpecType: ModelSpec](
    choice: WeightsChoice, spec_type: type[SpecType], given: Mapping[str, Any]
) -> ExportedModel[SpecType]:
    """Reads all of a CTranslate2 export but its weights. The `given` flags count as in `load_weights`."""
    if choice.checkpoint:
        raise UsageError(f"{choice.folder} is a CTranslate2 export, which has no checkpoints; remove --checkpoint")
    folder = RunFolder(choice.folder)
    package = folder.package
    assert package and package.max_positions
    return ExportedModel(_chosen_model(choice, spec_type, given).spec, folder.path, package.max_positions)


def _chosen_model[SpecType: ModelSpec](
    choice: WeightsChoice, spec_type: type[SpecType], given: Mapping[str, Any], is_first: bool = True
) -> NamedModel[SpecType]:
    """Returns the model with the `given` inference hp. A user's class is never the folder's, but that of --model."""
    folder = RunFolder(choice.folder)
    models = ModelSet.load(folder, spec_type)
    is_named = choice.model_name and (is_first or models.first.name)
    model = models.find(choice.model_name) if is_named else models.first
    if not model:
        names = [other.name for other in models.models if other.name]
        raise unknown(f"model of {folder}:", choice.model_name, names)
    spec = model.spec
    if is_users_class(spec.kind):
        if not choice.model:
            raise UsageError(f"{folder} was trained with {spec.kind}; if you trust that code, give it as --model")
        spec = replace(spec, kind=choice.model)
    elif is_first and choice.model not in ("", spec.kind):
        raise UsageError(f"{folder} holds a {spec.kind}; remove --model")
    overrides = {name: value for name, value in given.items() if name in spec_type.INFERENCE_HP}
    return replace(model, spec=replace(spec, hp=replace(spec.hp, **overrides)))


def load_ensemble[SpecType: ModelSpec](
    choice: WeightsChoice, others: Sequence[str], spec_type: type[SpecType], given: Mapping[str, Any]
) -> list[LoadedWeights[SpecType]]:
    """Reads the chosen weights and then the `others`, which are run folders or files of weights for the same model."""
    first = load_weights(choice, spec_type, given)
    members = [first]
    common_checkpoint = choice.checkpoint if choice.checkpoint in ("best", "latest", "final") else ""
    for other in others:
        if Path(other).is_file():
            other_choice = replace(choice, checkpoint=other)
        else:
            other_choice = replace(choice, folder=other, checkpoint=common_checkpoint)
        members.append(load_weights(other_choice, spec_type, given, is_first=False))
        if role := _differing_vocabulary(first.spec, members[-1].spec):
            raise UsageError(f"{other} has another {role} vocabulary than {choice.folder}; an ensemble needs one")
    return members


def _differing_vocabulary(first: ModelSpec, second: ModelSpec) -> str | None:
    ours = {role: voc.fingerprint for role, voc in first.vocs.items()}
    theirs = {role: voc.fingerprint for role, voc in second.vocs.items()}
    return next((role for role in ours | theirs if ours.get(role) != theirs.get(role)), None)
