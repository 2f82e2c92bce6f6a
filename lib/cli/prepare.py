"""Checks, encodes and cleans a corpus, so that GPUs need not wait for that. Takes the flags of nmt train."""

from ..distributed.ranks import Ranks
from ..settings.sources import parse_flags
from ..settings.training import Settings
from ..task.preparing import PrepareFlags, prepare_text
from .output import report


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt prepare`."""
    flags = parse_flags([PrepareFlags, Settings], argv, "prepare", __doc__)
    report(f"{prepare_text(flags).examples} examples are ready", flags.get("rejected", ""))
