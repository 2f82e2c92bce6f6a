"""Exports a model for CTranslate2. This needs no TensorFlow."""

from collections.abc import Collection
from pathlib import Path

from ....errors import UsageError
from ....settings import schema
from ...loading import LoadedWeights
from ..models.ctranslate2_model import write_model
from ..spec import TranslationSpec
from .settings import Exporter, ExportSettings


def _check(settings: ExportSettings, given: Collection[str]) -> None:
    if settings.precision not in ("auto", "float32"):
        raise UsageError("CTranslate2 takes its precision when it loads the model; remove --precision")
    for name in TranslationSpec.INFERENCE_HP:
        if name in given:
            raise UsageError(f"a CTranslate2 model holds no search settings; remove --{schema.dashed(name)}")


def _write(loaded: LoadedWeights[TranslationSpec], folder: Path, settings: ExportSettings) -> None:
    write_model(loaded, folder, settings.int8)


EXPORTER: Exporter = Exporter(_check, _write)
