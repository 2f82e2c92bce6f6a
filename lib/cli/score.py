"""Prints each pair's summed natural-log probability, EOS included.

A language model takes --src alone, and adds the mean for a token after a tab.
"""

from dataclasses import dataclass

from ..data.text import read_aligned, read_blocks
from ..distributed.ranks import Ranks
from ..files import refuse_overwriting
from ..settings.schema import setting
from ..settings.sources import parse_flags
from ..task.lm.language_model import LanguageModel
from ..task.lm.spec import WindowSettings
from ..task.seq2seq.translator import ScoreSettings, Translator
from .output import STANDARD_OUTPUT, stream
from .texts import Texts, check_texts, take_texts


@dataclass(frozen=True)
class Flags(WindowSettings, Texts, ScoreSettings):
    output: str = setting(STANDARD_OUTPUT, "The file to write; - is standard output.")


def main(argv: list[str], ranks: Ranks) -> None:
    given = parse_flags(Flags, argv, "score", __doc__)
    output = given.pop("output", Flags.output)
    folder, paths = take_texts(given, ranks)
    ranks.on_master(lambda: refuse_overwriting(output, *paths))
    ranks.on_master(lambda: check_texts(folder, paths, given))
    if len(paths) == 1:
        model = LanguageModel(folder, ranks=ranks, **given)

        def score_lines(lines: list[str], first: int) -> list[str]:
            return [f"{total:.6f}\t{mean:.6f}" for total, mean in model.score(lines)]

        stream(read_blocks(paths[0]), score_lines, output, ranks)
    else:
        translator = Translator(folder, ranks=ranks, **given)

        def score_pairs(block: list[list[str]], first: int) -> list[str]:
            return [f"{value:.6f}" for value in translator.score(block[0], block[1], first)]

        stream(read_aligned(paths, keep_blank_end=True), score_pairs, output, ranks)
