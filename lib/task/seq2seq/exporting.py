"""Writes a trained model for programs that do not have tickmt."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ... import hardware
from ...data.voc import MarianVoc, SubwordVoc
from ...errors import UsageError
from ...files import atomic_folder, write_text
from ...settings import schema
from ...settings.schema import setting
from ...settings.sources import require
from ...settings.training import HardwareSettings
from ..loading import Trained, WeightsChoice, read_trained
from .ct2.convert import check_convertible, convert, token_names
from .hp import SearchSettings
from .spec import ModelSpec


@dataclass(frozen=True)
class ExportSettings(SearchSettings, WeightsChoice):
    """Search settings that are not given are the run's own. Only a SavedModel holds them."""

    format: Literal["ctranslate2", "savedmodel"] | None = setting(None, "What to write.")
    output: str = setting("", "The folder to make.")
    int8: bool = setting(False, "ctranslate2: store 8-bit weights.")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = setting(
        "auto", "savedmodel: type of the arithmetic; auto is float32, which suits any server."
    )


def export(given: Mapping[str, Any]) -> None:
    given = schema.check(ExportSettings, given)
    settings = ExportSettings(**given)
    require(settings, "folder", "format", "output")
    output, is_saved_model = Path(settings.output), settings.format == "savedmodel"
    if is_saved_model and settings.int8:
        raise UsageError("--int8 needs --format ctranslate2")
    if not is_saved_model and settings.precision not in ("auto", "float32"):
        raise UsageError("CTranslate2 takes its precision when it loads the model; remove --precision")
    if not is_saved_model and (idle := [name for name in schema.fields(SearchSettings) if name in given]):
        raise UsageError(f"a CTranslate2 model holds no search settings; remove --{schema.dashed(idle[0])}")
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise UsageError(f"{output} exists already; choose a new folder")
    trained = read_trained(settings, ModelSpec, given)
    if not is_saved_model:
        check_convertible(trained.spec)
    with atomic_folder(output) as folder:  # A server must never load half of it.
        if is_saved_model:
            _save_model(trained, folder, "float32" if settings.precision == "auto" else settings.precision)
        else:
            convert(trained, folder, settings.int8)
        names = dict(zip(ModelSpec.ROLES, token_names(trained.spec)))
        for side, voc in trained.spec.vocs.items():
            table = {"type": voc.kind, "joiner": voc.joiner, "tokens": names.get(side, voc.tokens)}
            write_text(folder / f"{side}.json", json.dumps(table, indent=0) + "\n")
            if isinstance(voc, SubwordVoc | MarianVoc):
                (folder / f"{side}.spm").write_bytes(voc.model)


def _save_model(trained: Trained[ModelSpec], folder: Path, precision: str) -> None:
    """Works on the CPU, but starts TensorFlow as training would, because the same program may go on to that."""
    hardware.start(HardwareSettings())
    import tensorflow as tf

    from .savedmodel import save

    with tf.device("/cpu:0"):
        save(trained, folder, precision)
