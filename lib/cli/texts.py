"""The text that score and evaluate read: two files for a translation model, or one for a language model."""

from dataclasses import dataclass
from typing import Any

from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..settings import schema
from ..settings.schema import setting
from ..settings.sources import require
from ..task.cast import holds_language_model
from ..task.lm.language_model import LmSettings
from ..task.loading import WeightsChoice
from ..task.seq2seq.translator import UseSettings
from ..train.folder import RunFolder


@dataclass(frozen=True)
class Texts:
    src: str = setting("", "Source text, or a language model's text.")
    dst: str = setting("", "Target text, line by line.")


def take_texts(given: dict[str, Any], ranks: Ranks) -> tuple[str, list[str]]:
    """Takes the folder and the files out of `given`, and refuses the flags that are for the other kind of model."""
    folder, texts = given.pop("folder", ""), Texts(given.pop("src", ""), given.pop("dst", ""))
    require(WeightsChoice(folder), "folder")
    is_lm = ranks.on_master(lambda: holds_language_model(RunFolder(folder)))
    require(texts, "src", *(() if is_lm else ("dst",)))
    strays = [name for name in given if name not in schema.fields(LmSettings if is_lm else UseSettings)]
    if strays := strays + ["dst"] * (is_lm and bool(texts.dst)):
        kind = "language" if is_lm else "translation"
        raise UsageError(f"{folder} holds a {kind} model; remove --{schema.dashed(strays[0])}")
    return folder, [texts.src] if is_lm else [texts.src, texts.dst]
