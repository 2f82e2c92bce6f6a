"""Translates and scores a test set, and prints the results as one JSON object. A language model takes --src alone."""

import json
import sys

from ..distributed.ranks import Ranks
from ..task.seq2seq.everyday.scores import table
from .task_flags import parse_task_flags


def main(argv: list[str], ranks: Ranks) -> None:
    """Runs `nmt evaluate`."""
    task, given = parse_task_flags(lambda task: [task.evaluate_flags], argv, "evaluate", __doc__, ranks)
    results = task.evaluate(given, ranks)
    if ranks.is_master:
        print(json.dumps(results), flush=True)
        if "everyday" in results:
            print(table(results["everyday"], results["main_metric"]), file=sys.stderr)
