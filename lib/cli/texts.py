"""The text that score and evaluate read: two files for a translation model, or one for a language model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..data.text import check_readable, is_regular_file, read_blocks
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..settings import schema
from ..settings.schema import setting
from ..settings.sources import require
from ..task.cast import Cast, holds_language_model
from ..task.lm.language_model import LmSettings
from ..task.loading import WeightsChoice
from ..task.seq2seq.spec import ModelSpec
from ..task.seq2seq.translator import UseSettings
from ..task.spec import Spec
from ..train.evalset import encode_for_scoring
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


def read_spec(folder: str, model_name: str) -> Spec:
    """Reads the chosen model's vocabularies and settings without its weights. Loading it refuses a wrong name."""
    require(WeightsChoice(folder), "folder")
    cast = Cast.load(RunFolder(folder))
    return (cast.find(model_name) or cast.lead).spec


def check_texts(folder: str, paths: Sequence[str], given: Mapping[str, Any]) -> None:
    """Refuses files that cannot be scored, without TensorFlow: for their length, bytes, factors or long sentences.

    `paths` are the source and then any targets, and `given` are the model's flags. Pipes are left unread.
    """
    check_readable(*paths)
    spec = read_spec(folder, given.get("model_name", ""))
    # A language model has no factors, and scores a line of any length.
    readings = spec.readings_for(given.get("tag", "")) if isinstance(spec, ModelSpec) else []
    for place, path in enumerate(paths):
        column = min(place, 1)
        own = [replace(reading, column=0) for reading in readings if reading.column == column]
        first = 1
        for lines in read_blocks(path) if is_regular_file(path) else ():
            if own:
                encode_for_scoring([lines], own, [path], first)
            first += len(lines)
