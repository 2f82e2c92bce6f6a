"""Translates and scores a test set, and prints the results as one JSON object."""

import json
from dataclasses import dataclass

from ..data.text import read_whole
from ..distributed.ranks import Ranks
from ..settings.schema import setting
from ..settings.sources import parse_flags, require
from ..task.seq2seq.translator import Translator, UseSettings


@dataclass(frozen=True)
class Flags(UseSettings):
    src: str = setting("", "Source text.")
    dst: str = setting("", "Reference text, line by line.")


def main(argv: list[str], ranks: Ranks) -> None:
    given = parse_flags(Flags, argv, "evaluate", __doc__)
    require(Flags(**given), "src", "dst")
    paths = [given.pop("src"), given.pop("dst")]
    lines = ranks.on_master(lambda: read_whole(paths))
    results = Translator(given.pop("folder", ""), ranks=ranks, **given).evaluate(*lines)
    if ranks.is_master:
        print(json.dumps(results))
