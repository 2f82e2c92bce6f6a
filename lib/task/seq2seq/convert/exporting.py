"""`nmt export`: writes a trained model for programs that do not have tickmt."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....atomic import atomic_folder, write_text
from ....data.voc import MarianVoc, SubwordVoc
from ....errors import UsageError
from ....settings import schema
from ....settings.sources import require
from ...loading import load_weights
from ..models.ctranslate2_model import token_names
from ..spec import TranslationSpec
from . import ctranslate2, savedmodel
from .settings import ExportSettings

EXPORTERS = {"ctranslate2": ctranslate2.EXPORTER, "savedmodel": savedmodel.EXPORTER}


def export(flags: Mapping[str, Any]) -> None:
    """Writes the chosen model and its tokenizer files into a new folder."""
    given = schema.check(ExportSettings, flags)
    settings = ExportSettings(**given)
    require(settings, "folder", "format", "output")
    exporter = EXPORTERS[given["format"]]
    exporter.check(settings, given)
    output = Path(settings.output)
    is_empty_folder = output.is_dir() and not any(output.iterdir())
    if output.exists() and not is_empty_folder:
        raise UsageError(f"{output} exists already; choose a new folder")
    loaded = load_weights(settings, TranslationSpec, given)
    with atomic_folder(output) as folder:  # A server must never load half of it.
        exporter.write(loaded, folder, settings)
        _write_tokenizer_files(loaded.spec, folder)


def _write_tokenizer_files(spec: TranslationSpec, folder: Path) -> None:
    """Writes each vocabulary's tokens as ROLE.json, and any SentencePiece model as ROLE.spm."""
    names = dict(zip(spec.ROLES, token_names(spec)))
    for role, voc in spec.vocs.items():
        table = {"type": voc.kind, "joiner": voc.joiner, "tokens": names.get(role, voc.tokens)}
        write_text(folder / f"{role}.json", json.dumps(table, indent=0) + "\n")
        if isinstance(voc, SubwordVoc | MarianVoc):
            (folder / f"{role}.spm").write_bytes(voc.model)
