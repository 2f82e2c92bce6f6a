"""Prints each pair's summed natural-log probability, EOS included.

A language model takes --src alone, and adds the mean for a token after a tab.
"""

from dataclasses import dataclass

from ..distributed.output import STANDARD_OUTPUT
from ..distributed.ranks import Ranks
from ..files import refuse_overwriting
from ..settings.schema import setting
from .output import stream
from .task_flags import parse_task_flags


@dataclass(frozen=True)
class OutputFlag:
    """The command takes this flag beside those of the model's task."""

    output: str = setting(STANDARD_OUTPUT, "The file to write; - is standard output.")


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt score`."""
    task, given = parse_task_flags(lambda task: [task.score_flags, OutputFlag], argv, "score", __doc__, ranks)
    output = given.pop("output", OutputFlag.output)
    inputs = [given[name] for name in ("src", "dst") if name in given]
    ranks.on_master(lambda: refuse_overwriting(output, *inputs))
    scorer = task.line_scorer(given, ranks)
    stream(scorer.blocks, scorer.score, output, ranks)
