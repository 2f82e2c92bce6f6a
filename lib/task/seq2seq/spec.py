"""What a translation model is, apart from its weights, and how a run folder holds it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...data.voc import Voc, load_voc
from ...settings import schema
from ...settings.training import Settings
from ...train.checkpoints import Arrays, check_identity, read_arrays
from ...train.folder import RunFolder
from . import tf1
from .hp import Architecture, Hp, load_hp

if TYPE_CHECKING:
    from .models.transformer import Transformer


def voc_paths(folder: RunFolder) -> tuple[Path, Path]:
    return folder.path / "vocabulary/source.json", folder.path / "vocabulary/target.json"


@dataclass(frozen=True)
class ModelSpec:
    hp: Hp
    source: Voc
    target: Voc
    typical_length: int  # Of the training sources, in tokens.

    @staticmethod
    def load(folder: RunFolder, **hp_changes: Any) -> "ModelSpec":
        values, about = folder.read_config()
        hp = load_hp(values["model"], values["hp"] | hp_changes)
        source, target = map(load_voc, voc_paths(folder))
        return ModelSpec(hp, source, target, int(about["typical_length"]))

    def save(self, folder: RunFolder, settings: Settings) -> None:
        for voc, path in zip(self.vocs, voc_paths(folder)):
            voc.save(path)
        folder.write_config(
            replace(settings, model="transformer", hp=schema.dump(self.hp)), typical_length=self.typical_length
        )

    @property
    def vocs(self) -> tuple[Voc, Voc]:
        return self.source, self.target

    @property
    def identity(self) -> dict[str, Any]:
        """What weights are made for. Checkpoints carry it."""
        vocs = {"source vocabulary": self.source.fingerprint, "target vocabulary": self.target.fingerprint}
        return vocs | {f"hp {name}": getattr(self.hp, name) for name in schema.fields(Architecture)}

    def read_weights(self, path: Path, partly: bool = False) -> Arrays:
        """Ours or the original's. If `partly`, another model's will do, less any rows for other tokens."""
        arrays, label = read_arrays(path)
        if not partly:
            check_identity(label, self.identity, path)
        elif any(label.get("identity", {}).get(key, value) != value for key, value in list(self.identity.items())[:2]):
            arrays = {name: x for name, x in arrays.items() if not name.endswith("/table") and name != "output/bias"}
        return tf1.convert(arrays, self.hp) if tf1.is_original(arrays) else arrays

    def build(self, seed: int = 0) -> "Transformer":
        from .models.transformer import Transformer

        return Transformer(self.hp, len(self.source), len(self.target), seed)
