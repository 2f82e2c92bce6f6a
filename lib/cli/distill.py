"""Trains a small, fast student on a teacher's translations, and exports it. The same command resumes it."""

from ..distributed.ranks import Ranks
from ..errors import EXIT_RESUMABLE
from ..settings.sources import parse_flags
from ..settings.training import Settings
from ..task.distilling.command import distill
from ..task.distilling.comparison import table
from ..task.distilling.flags import DistillFlags


def main(argv: list[str], ranks: Ranks) -> int:
    """Runs `nmt distill`, and returns the exit status: 0 once the student is exported, or else the one to resume."""
    distilled = distill(parse_flags([DistillFlags, Settings], argv, "distill", __doc__))
    if not distilled.is_finished:
        return EXIT_RESUMABLE
    print(table(distilled.results))
    return 0
