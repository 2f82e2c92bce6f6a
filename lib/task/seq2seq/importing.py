"""Makes a run folder from another program's model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ... import hardware
from ...data.voc import load_voc
from ...errors import UsageError
from ...settings.schema import setting
from ...settings.sources import require
from ...settings.training import HardwareSettings, Settings
from ...train.checkpoints import check_fit
from ...train.folder import RunFolder
from .hp import load_hp
from .spec import ModelSpec


@dataclass(frozen=True)
class ImportSettings:
    format: Literal["tf1"] = setting("tf1", "tf1 is the original nmt.py.")
    folder: str = setting("", "The run folder to make.")
    weights: str = setting("", "The model's .npz file.")
    ivoc: str = setting("", "Source vocabulary.")
    ovoc: str = setting("", "Target vocabulary.")
    hp: dict[str, Any] = setting({}, "The hyperparameters that it was trained with.")
    model: str = setting("transformer", "The class that it was trained with; this sets the default res_steps.")
    typical_length: int = setting(100, "Lines over twice this many tokens are translated in pieces.", least=1)


def import_model(settings: ImportSettings) -> None:
    require(settings, "folder", "weights", "ivoc", "ovoc", "hp")
    folder, hp = RunFolder(settings.folder), load_hp(settings.model, settings.hp)
    if folder.config.exists() or folder.checkpoints.path.exists():
        raise UsageError(f"{folder.path} already holds a run; choose a new folder")
    if "res_steps" not in settings.hp and settings.model == "transformer" and hp.normalize_out:
        raise UsageError("the weights do not show the order of res_steps; give it in --hp, or give the run's --model")
    spec = ModelSpec(hp, load_voc(settings.ivoc), load_voc(settings.ovoc), settings.typical_length)
    weights = spec.read_weights(Path(settings.weights))
    hardware.start(HardwareSettings(device="/cpu:0"))
    check_fit(weights, spec.build().weights, settings.weights)
    with folder.claim(spec.identity):
        folder.checkpoints.write_weights("latest", weights, step=0)
        spec.save(folder, Settings())
        folder.write_status("finished", f"imported from {settings.format}", 0)
