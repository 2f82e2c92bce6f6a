"""Makes a run folder from another program's model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ... import hardware
from ...data.voc import load_voc
from ...errors import UsageError
from ...files import removed_on_failure
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require
from ...settings.training import Settings
from ...train.checkpoints import Arrays, check_fit
from ...train.folder import RunFolder
from ..cast import Cast
from ..kinds import model_kind
from ..spec import Spec
from .marian import FINE_TUNING, read_marian


@dataclass(frozen=True)
class ImportSettings:
    format: Literal["tf1", "marian"] = setting(
        "tf1", "tf1 is the original nmt.py; marian is OPUS-MT from Hugging Face."
    )
    folder: str = setting("", "The run folder to make.")
    weights: str = setting("", "tf1: the model's .npz file. marian: its name on Hugging Face, or its folder.")
    ivoc: str = setting("", "tf1: source vocabulary.")
    ovoc: str = setting("", "tf1: target vocabulary.")
    hp: dict[str, Any] = setting({}, "tf1: the hyperparameters that it was trained with. marian: changes to its own.")
    model: str = setting("transformer", "tf1: the class that it was trained with; this sets the default res_steps.")
    typical_length: int = setting(100, "Lines over twice this many tokens are translated in pieces.", least=1)


def import_model(settings: ImportSettings) -> None:
    is_marian = settings.format == "marian"
    require(settings, "folder", "weights", *(() if is_marian else ("ivoc", "ovoc", "hp")))
    if is_marian and (settings.ivoc or settings.ovoc):
        raise UsageError("a Marian model brings its own vocabularies; remove --ivoc and --ovoc")
    folder = RunFolder(settings.folder)
    if folder.config.exists() or folder.checkpoints.path.exists():
        raise UsageError(f"{folder.path} already holds a run; choose a new folder")
    if is_marian:
        spec, weights = read_marian(settings.weights, settings.hp, settings.typical_length)
    else:
        spec, weights = _read_tf1(settings)
    with hardware.import_tensorflow().Graph().as_default():  # A graph gives the shapes without starting any device.
        check_fit(weights, spec.build().weights, settings.weights)
    new_paths = _new_paths(folder)
    with folder.claim(Cast.alone(spec).identity), removed_on_failure(*new_paths):
        folder.checkpoints.write_weights("latest", weights, step=0)
        Cast.alone(spec).save(folder, schema.load(Settings, FINE_TUNING if is_marian else {}))
        folder.write_status("finished", f"imported from {settings.format}", 0)


def _new_paths(folder: RunFolder) -> list[Path]:
    """Returns what an import will create. The folder may exist already, and hold the user's own files."""
    contents = [folder.config, folder.checkpoints.path, folder.path / "vocabulary", folder.path / "status.json"]
    return [path for path in (*contents, folder.path) if not path.exists()]


def _read_tf1(settings: ImportSettings) -> tuple[Spec, Arrays]:
    vocs = {"source": load_voc(settings.ivoc), "target": load_voc(settings.ovoc)}
    spec = model_kind(settings.model).make(settings.hp, vocs, settings.typical_length)
    if spec.kind != "transformer":
        raise UsageError(f"the original had no model {settings.model}; only its Transformers can be imported")
    if "res_steps" not in settings.hp and settings.model == "transformer" and spec.hp.normalize_out:
        raise UsageError("the weights do not show the order of res_steps; give it in --hp, or give the run's --model")
    return spec, spec.read_weights(Path(settings.weights))
