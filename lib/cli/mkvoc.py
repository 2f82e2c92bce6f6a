"""Makes a vocabulary, and prints its size and coverage."""

from pathlib import Path

from ..data.mkvoc import VocSettings, make_voc
from ..data.voc import SPECIALS
from ..distributed.ranks import Ranks
from ..files import refuse_overwriting
from ..settings.sources import parse_flags, require


def main(argv: list[str], ranks: Ranks) -> None:
    settings = VocSettings(**parse_flags(VocSettings, argv, "mkvoc", __doc__))
    require(settings, "text", "outvoc", "n_words")
    refuse_overwriting(settings.outvoc, *settings.text)
    voc, coverage = make_voc(settings)
    voc.save(Path(settings.outvoc))
    print(f"{settings.outvoc}: {len(voc) - len(SPECIALS)} tokens, coverage {coverage:.2%}")
