"""Makes a vocabulary, and prints its size and coverage."""

from ..data.mkvoc import VocSettings, write_voc
from ..data.voc import SPECIALS
from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from .output import report


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt mkvoc`."""
    settings = VocSettings(**parse_flags(VocSettings, argv, "mkvoc", __doc__))
    voc, coverage = write_voc(settings)
    report(f"{settings.outvoc}: {len(voc) - len(SPECIALS)} tokens, coverage {coverage:.2%}", settings.outvoc)
