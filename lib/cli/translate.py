"""Translates text, one line out for each line in. Search settings default to the run's own."""

from dataclasses import dataclass

from ..data.text import STANDARD_INPUT, check_readable, read_blocks
from ..distributed.ranks import Ranks
from ..settings.schema import setting
from ..settings.sources import parse_flags
from ..task.seq2seq.translator import Translator, UseSettings
from .output import STANDARD_OUTPUT, refuse_overwriting, stream


@dataclass(frozen=True)
class Flags(UseSettings):
    input: str = setting(STANDARD_INPUT, "The text; - is standard input.")
    output: str = setting(STANDARD_OUTPUT, "The file to write; - is standard output.")


def main(argv: list[str], ranks: Ranks) -> None:
    given = parse_flags(Flags, argv, "translate", __doc__)
    source, output = given.pop("input", Flags.input), given.pop("output", Flags.output)
    ranks.on_master(lambda: refuse_overwriting(output, source))
    ranks.on_master(lambda: check_readable(source))
    translator = Translator(given.pop("folder", ""), ranks=ranks, **given)
    stream(read_blocks(source), translator.translate, output, ranks)
