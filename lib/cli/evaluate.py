"""Translates and scores a test set, and prints the results as one JSON object. A language model takes --src alone."""

import json
from dataclasses import dataclass

from ..data.text import read_whole
from ..distributed.ranks import Ranks
from ..errors import UsageError
from ..settings.schema import setting
from ..settings.sources import parse_flags
from ..task.lm.language_model import LanguageModel
from ..task.lm.spec import WindowSettings
from ..task.seq2seq.translator import Translator, UseSettings
from .texts import Texts, check_texts, take_texts


@dataclass(frozen=True)
class Flags(WindowSettings, Texts, UseSettings):
    dst: list[str] = setting([], "A reference translation. Repeat it for several.")  # type: ignore[assignment]
    classes: str = setting("", "Language models: a class for each token of --src, for scores by class.")


def main(argv: list[str], ranks: Ranks) -> None:
    given = parse_flags(Flags, argv, "evaluate", __doc__)
    classes = given.pop("classes", "")
    given["dst"], *more_references = given.get("dst") or [""]
    folder, paths = take_texts(given, ranks)
    paths += more_references
    if classes and len(paths) > 1:
        raise UsageError(f"{folder} holds a translation model; remove --classes")
    ranks.on_master(lambda: check_texts(folder, paths, given))
    first, *rest = ranks.on_master(lambda: read_whole([*paths, classes] if classes else paths))
    if len(paths) == 1:
        results = LanguageModel(folder, ranks=ranks, **given).evaluate(first, rest[0] if rest else None, classes)
    else:
        results = Translator(folder, ranks=ranks, **given).evaluate(first, rest)
    if ranks.is_master:
        print(json.dumps(results))
