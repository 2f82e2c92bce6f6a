"""Checks and encodes a corpus, so that GPUs need not wait for that. Takes the flags of nmt train."""

from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from ..settings.training import Settings
from ..task.configure import configure
from ..task.planner import prepare_and_choose


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt prepare`."""
    prepared = prepare_and_choose(configure(parse_flags(Settings, argv, "prepare", __doc__)))
    print(f"{len(prepared.stream.examples)} examples are ready")
