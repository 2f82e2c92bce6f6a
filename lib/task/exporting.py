"""`nmt export`: writes a trained model into a folder of its own, to hand on or to serve."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..atomic import atomic_folder
from ..errors import UsageError
from ..settings import schema
from ..settings.sources import require
from ..train.folder import RunFolder
from . import packaging
from .loading import load_weights
from .redacting import without_training_text
from .registry import task_of_folder
from .seq2seq.convert import ctranslate2, savedmodel
from .seq2seq.convert.settings import ExportSettings
from .seq2seq.spec import TranslationSpec

EXPORTERS = {"tickmt": packaging.EXPORTER, "ctranslate2": ctranslate2.EXPORTER, "savedmodel": savedmodel.EXPORTER}


def export(flags: Mapping[str, Any]) -> None:
    """Writes the chosen model into a new folder."""
    given = schema.check(ExportSettings, flags)
    settings = ExportSettings(**given)
    require(settings, "folder", "output")
    if not settings.format:
        raise UsageError(f"missing --format; choose from {', '.join(EXPORTERS)}")
    exporter = EXPORTERS[settings.format]
    exporter.check(settings)
    output = Path(settings.output)
    is_empty_folder = output.is_dir() and not any(output.iterdir())
    if output.exists() and not is_empty_folder:
        raise UsageError(f"{output} exists already; choose a new folder")
    loaded = load_weights(settings, _spec_type(settings, given), given)
    loaded = replace(loaded, spec=without_training_text(loaded.spec))
    with atomic_folder(output) as folder:  # A server must never load half of it.
        exporter.write(loaded, folder, settings)


def _spec_type(settings: ExportSettings, given: Mapping[str, Any]) -> type[Any]:
    """Returns the type of model to read. A package holds any, and the other formats only translation models."""
    if settings.format != "tickmt":
        return TranslationSpec
    spec_type = task_of_folder(RunFolder(settings.folder)).spec_type
    for name in TranslationSpec.INFERENCE_HP:
        if name in given and name not in spec_type.INFERENCE_HP:
            raise UsageError(f"{settings.folder} holds {spec_type.DESCRIPTION}; remove --{schema.dashed(name)}")
    return spec_type
