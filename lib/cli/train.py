"""Trains a model. The same command resumes the run. Intervals are updates, or such as '2 epochs' or '8%'."""

from ..distributed.ranks import Ranks
from ..errors import EXIT_RESUMABLE, UsageError
from ..settings.sources import parse_flags
from ..settings.training import Settings
from ..task.configure import configure
from ..task.recipe import names_vocabulary
from ..task.training import train


def main(argv: list[str], ranks: Ranks) -> int:
    """Runs `nmt train`, and returns the exit status: 0 for a finished run, or else the one that asks to resume."""
    given = parse_flags(Settings, argv, "train", __doc__)
    if names_vocabulary(given) and not (given.get("config") or given.get("end_of_params")):
        raise UsageError(
            "with --ivoc, give --config default, or else --end-of-params to show that the command is whole"
        )
    ending = train(ranks.on_master(lambda: configure(given)), ranks)
    return 0 if ending.is_finished else EXIT_RESUMABLE
