"""Exports a model for CTranslate2, with all that tickmt needs to translate from it. This needs no TensorFlow."""

from pathlib import Path

from ....errors import UsageError
from ...description import write_description
from ...loading import LoadedWeights
from ...redacting import without_paths
from ..models.ctranslate2_model import max_positions, write_model
from ..spec import TranslationSpec
from .settings import Exporter, ExportSettings
from .tokenizer_files import write_tokenizer_files


def _check(settings: ExportSettings) -> None:
    if settings.precision not in ("auto", "float32"):
        raise UsageError("CTranslate2 takes its precision when it loads the model; remove --precision")


def _write(loaded: LoadedWeights[TranslationSpec], folder: Path, settings: ExportSettings) -> None:
    loaded = loaded.without_gates()  # The description must be of the model that is written.
    write_model(loaded, folder, settings.int8)
    write_tokenizer_files(loaded.spec, folder)
    spec = without_paths(loaded.spec)
    write_description(settings, spec, folder, "ctranslate2", max_positions=max_positions(spec))


EXPORTER: Exporter = Exporter(_check, _write)
