"""Dev and test sets, and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data.ragged import Array, Batch
from ..data.reading import Reading
from ..data.voc import UNK
from ..errors import UsageError, unknown
from ..files import fingerprint
from .tickers.base import Metric

MAX_SCORED_TOKENS = 4096  # Attention's memory grows with the square of a sentence's length.
TOKEN_SCORES = ("loss", "perplexity", "accuracy", "top5_accuracy", "known_accuracy")
LOSS_SCORES = (*TOKEN_SCORES, "sentence_accuracy")
_MINIMISED = ("loss", "perplexity")


@dataclass(frozen=True)
class EvalSet:
    name: str
    lines: list[list[str]]  # Of each column, in its model's order.
    batch: Batch
    model: str = ""
    tag: str = ""
    classes: Mapping[str, Array] = field(default_factory=dict)  # The places of each class's target tokens.
    scored_lines: Array | None = None  # The indices of the lines that count, if not all. Only they are in `batch`.
    method: str = ""  # Names any unusual way of scoring the set, since other scores do not compare with those.
    main_score: str = "loss"  # The one to go by, where it is measured.


def encode_for_scoring(
    lines: Sequence[Sequence[str]], readings: Sequence[Reading], names: Sequence[str], first: int = 1
) -> Batch:
    """`names` are the columns', for errors."""
    batch = Batch.of(*(reading.encode(lines[reading.column], names[reading.column], first) for reading in readings))
    for reading, side in zip(readings, batch.sides):
        if len(too_long := np.flatnonzero(side.lengths > MAX_SCORED_TOKENS)):
            place = f"{names[reading.column]}, line {first + too_long[0]}"
            raise UsageError(f"{place}, has over {MAX_SCORED_TOKENS} tokens; split it into sentences")
    return batch


def token_scores(ids: Array, log_probs: Array, places: Array) -> dict[str, float]:
    """An unknown reference token counts as a miss, except in `known_accuracy`."""
    loss, is_known = -log_probs.mean(), ids != UNK
    top1, top5 = (np.sum(is_known & (places < count)) for count in (1, 5))
    values = loss, np.exp(min(loss, 80)), top1 / len(ids), top5 / len(ids), top1 / max(1, int(is_known.sum()))
    return dict(zip(TOKEN_SCORES, map(float, values)))


def find_metric(
    tag: str, direction: str, sets: Sequence[EvalSet], scores: Mapping[str, Sequence[str]], setting: str
) -> Metric:
    """`tag` is such as `Dev1/BLEU`; a bare `BLEU` is the first dev set's. `scores` are each model's."""
    known = {
        f"{part.name}/{group}{score}": part
        for part in sets
        for group in ("", *(f"{label}/" for label in part.classes))
        for score in scores[part.model]
    }
    if tag not in known and (own := f"{sets[0].name}/{tag.removeprefix('Dev/')}") in known:
        tag = own
    if tag not in known:
        raise unknown(f"{setting} (BLEU and chrF need --translate-dev):", tag, known)
    is_maximised = not tag.endswith(_MINIMISED) if direction == "auto" else direction == "max"
    part = known[tag]
    return Metric(tag, is_maximised, fingerprint([*part.lines, *filter(None, (part.tag, part.method))]))
