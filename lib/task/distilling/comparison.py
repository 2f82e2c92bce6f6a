"""Scores and times the teacher and the student on the dev set, and lays the results out as a table."""

import time
from collections.abc import Mapping
from typing import Any

from ...data.voc import Voc
from ...train.evalset import EvalSet
from ..seq2seq.metrics import Scoring
from ..seq2seq.translator import Translator

_WARM_UP_LINES = 8
_COLUMNS = {"bleu": ("BLEU", ".1f"), "chrf": ("chrF", ".1f"), "megabytes": ("MB", ",.1f")}
_COLUMNS |= {"sentences_per_second": ("Sentences/s", ",.1f"), "search": ("Search", "")}


def measure(translator: Translator, dev_set: EvalSet, target: Voc) -> dict[str, float]:
    """Returns BLEU, chrF and the speed of translating, from text to text."""
    assert dev_set.scored_lines is not None
    sources, references = ([lines[index] for index in dev_set.scored_lines] for lines in dev_set.lines)
    translator.translate(sources[:_WARM_UP_LINES])
    started = time.perf_counter()
    outputs = translator.translate(sources)
    seconds = time.perf_counter() - started
    references = [target.rejoin(line) for line in references]
    scores, _ = Scoring.suiting(references).score(outputs, [references])
    return {name.lower(): score for name, score in scores.items()} | {"sentences_per_second": len(sources) / seconds}


def describe_search(beam_size: int, engine: str) -> str:
    """Returns how a model translates, in a few words."""
    return f"{'greedy' if beam_size == 1 else f'beam {beam_size}'}, {engine}"


def table(results: Mapping[str, Mapping[str, Any]]) -> str:
    """Returns a row for each model, with the numbers aligned on the right."""
    rows = [["", *(title for title, _ in _COLUMNS.values())]]
    for name, result in results.items():
        rows.append([name.capitalize(), *(format(result[key], style) for key, (_, style) in _COLUMNS.items())])
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for name, *numbers, search in rows:
        lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), search]))
    return "\n".join(lines)
