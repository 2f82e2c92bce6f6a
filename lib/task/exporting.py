"""`nmt export`: writes a trained model into a folder of its own, to hand on or to serve."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..atomic import atomic_folder
from ..errors import UsageError
from ..settings import schema
from ..settings.sources import require
from .loading import load_weights
from .seq2seq.convert import ctranslate2, savedmodel
from .seq2seq.convert.settings import ExportSettings
from .seq2seq.spec import TranslationSpec

EXPORTERS = {"ctranslate2": ctranslate2.EXPORTER, "savedmodel": savedmodel.EXPORTER}


def export(flags: Mapping[str, Any]) -> None:
    """Writes the chosen model into a new folder."""
    given = schema.check(ExportSettings, flags)
    settings = ExportSettings(**given)
    require(settings, "folder", "format", "output")
    exporter = EXPORTERS[given["format"]]
    exporter.check(settings)
    output = Path(settings.output)
    is_empty_folder = output.is_dir() and not any(output.iterdir())
    if output.exists() and not is_empty_folder:
        raise UsageError(f"{output} exists already; choose a new folder")
    loaded = load_weights(settings, TranslationSpec, given)
    with atomic_folder(output) as folder:  # A server must never load half of it.
        exporter.write(loaded, folder, settings)
