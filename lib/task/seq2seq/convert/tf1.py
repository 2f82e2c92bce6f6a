"""Imports a Transformer that the TensorFlow 1 original trained."""

from pathlib import Path

from ....data.voc import load_voc
from ....errors import UsageError
from ....settings.sources import require
from ....train.checkpoints import Arrays
from ..spec import TranslationSpec
from .settings import Importer, ImportSettings


def _check(settings: ImportSettings) -> None:
    require(settings, "folder", "weights", "ivoc", "ovoc", "hp")


def _read(settings: ImportSettings) -> tuple[TranslationSpec, Arrays]:
    """Builds the spec from the flags, because the original's file holds only weights, and reads those."""
    vocs = {"source": load_voc(settings.ivoc), "target": load_voc(settings.ovoc)}
    spec = TranslationSpec.create(settings.model, settings.hp, vocs, typical_length=settings.typical_length)
    if spec.kind != "transformer":
        raise UsageError(f"the original had no model {settings.model}; only its Transformers can be imported")
    if "res_steps" not in settings.hp and settings.model == "transformer" and spec.hp.normalize_out:
        raise UsageError("the weights do not show the order of res_steps; give it in --hp, or give the run's --model")
    return spec, spec.read_weights(Path(settings.weights))


IMPORTER = Importer(_check, _read, fine_tuning={})
