"""Writes the mean of a run's newest checkpoints, for use with --checkpoint FILE."""

from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from ..task.averaging import AverageSettings, average
from .output import report


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt average`."""
    settings = AverageSettings(**parse_flags(AverageSettings, argv, "average", __doc__))
    steps = ", ".join(map(str, average(settings)))
    report(f"{settings.output}: the mean of steps {steps}", settings.output)
