"""`nmt export --format tickmt`: writes a package, which is a run folder cut down to one model and its card."""

import shutil
from pathlib import Path
from typing import Any

from ..atomic import write_text
from ..errors import UsageError, refuse
from ..settings import schema
from ..settings.problems import PROBLEMS
from ..train.checkpoints import write_arrays
from ..train.folder import MODEL_CARD, RunFolder
from .description import write_description
from .loading import LoadedWeights
from .model_card import model_card
from .model_set import ModelSet
from .recipe import choice_of_pairs, inherited_settings
from .redacting import without_paths
from .seq2seq.convert.settings import Exporter, ExportSettings

_NOT_PACKAGED = ("model", "models", "hp", "problem")  # The spec gives the model, and a user's problem stays behind.
_PROBLEMS_OWN_OPTIONS = {"custom", *(name for kind in PROBLEMS.values() for name in kind.own_options)}


def _check(settings: ExportSettings) -> None:
    mistakes = {
        "--int8 needs --format ctranslate2": settings.int8,
        "a package takes its precision when it is loaded; remove --precision": settings.precision != "auto",
    }
    refuse(mistakes)


def _write(loaded: LoadedWeights[Any], folder: Path, settings: ExportSettings) -> None:
    origin = RunFolder(settings.folder)
    spec = without_paths(loaded.spec)
    names = spec.weight_names()
    if names is not None and (misfits := set(names) ^ set(loaded.weights)):
        raise UsageError(f"{loaded.path} does not fit: {min(misfits)} is missing or not expected")
    label = {"identity": ModelSet.of_one(spec).identity}
    write_arrays(RunFolder(folder).checkpoints.model("latest"), loaded.weights, label)
    write_description(settings, spec, folder, "tickmt", _training_settings(origin))
    has_packaged_weights = origin.package and loaded.path == origin.checkpoints.model("latest")
    if has_packaged_weights and (origin.path / MODEL_CARD).is_file():  # Only the run that it came from had the scores.
        shutil.copyfile(origin.path / MODEL_CARD, folder / MODEL_CARD)
    else:
        write_text(folder / MODEL_CARD, model_card(settings, loaded))


def _training_settings(origin: RunFolder) -> dict[str, Any]:
    """Returns what fine-tuning inherits, less the values for users' classes."""
    settings = {name: value for name, value in inherited_settings(origin).items() if name not in _NOT_PACKAGED}
    options = settings.get("problem_opts", {})
    settings["problem_opts"] = {name: value for name, value in options.items() if name not in _PROBLEMS_OWN_OPTIONS}
    return schema.plain(settings | choice_of_pairs(origin))


EXPORTER = Exporter(_check, _write)
