"""Prints each pair's summed natural-log probability, EOS included."""

from dataclasses import dataclass

from ..data.text import check_readable, read_aligned
from ..distributed.ranks import Ranks
from ..files import refuse_overwriting
from ..settings.schema import setting
from ..settings.sources import parse_flags, require
from ..task.seq2seq.translator import ModelChoice, Translator
from .output import STANDARD_OUTPUT, stream


@dataclass(frozen=True)
class Flags(ModelChoice):
    src: str = setting("", "Source text.")
    dst: str = setting("", "Target text, line by line.")
    output: str = setting(STANDARD_OUTPUT, "The file to write; - is standard output.")


def main(argv: list[str], ranks: Ranks) -> None:
    given = parse_flags(Flags, argv, "score", __doc__)
    require(Flags(**given), "src", "dst")
    paths, output = [given.pop("src"), given.pop("dst")], given.pop("output", Flags.output)
    ranks.on_master(lambda: refuse_overwriting(output, *paths))
    ranks.on_master(lambda: check_readable(*paths))
    translator = Translator(given.pop("folder", ""), ranks=ranks, **given)
    done = 0

    def score(block: list[list[str]]) -> list[str]:
        nonlocal done
        scores = translator.score(block[0], block[1], first_line=done + 1)
        done += len(scores)
        return [f"{value:.6f}" for value in scores]

    stream(read_aligned(paths), score, output, ranks)
