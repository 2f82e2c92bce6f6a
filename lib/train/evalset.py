"""Dev and test sets, and their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data.ragged import Array, Batch
from ..data.text_field import TextField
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
    scores: Sequence[str]  # The names of the scores that dev runs give it.
    model: str = ""
    tag: str = ""
    classes: Mapping[str, Array] = field(default_factory=dict)  # The places of each class's target tokens.
    scored_lines: Array | None = None  # The indices of the lines that count, if not all. Only they are in `batch`.
    method: str = ""  # Names any unusual way of scoring the set, since other scores do not compare with those.
    main_score: str = "loss"  # The one to go by.
    caveats: Mapping[str, str] = field(default_factory=dict)  # Why not to go by some of the others.


def encode_for_scoring(
    lines: Sequence[Sequence[str]], text_fields: Sequence[TextField], names: Sequence[str], first: int = 1
) -> Batch:
    """`names` are the columns', for errors."""
    batch = Batch.of(
        *(text_field.encode(lines[text_field.column], names[text_field.column], first) for text_field in text_fields)
    )
    for text_field, side in zip(text_fields, batch.sides):
        if len(too_long := np.flatnonzero(side.lengths > MAX_SCORED_TOKENS)):
            place = f"{names[text_field.column]}, line {first + too_long[0]}"
            raise UsageError(f"{place}, has over {MAX_SCORED_TOKENS} tokens; split it into sentences")
    return batch


def token_scores(ids: Array, log_probs: Array, places: Array) -> dict[str, float]:
    """An unknown reference token counts as a miss, except in `known_accuracy`."""
    loss, is_known = -log_probs.mean(), ids != UNK
    top1, top5 = (np.sum(is_known & (places < count)) for count in (1, 5))
    values = loss, np.exp(min(loss, 80)), top1 / len(ids), top5 / len(ids), top1 / max(1, int(is_known.sum()))
    return dict(zip(TOKEN_SCORES, map(float, values)))


def find_metric(tag: str, direction: str, sets: Sequence[EvalSet], setting: str) -> Metric:
    """`tag` is such as `Dev1/loss`; a bare `loss` is the first dev set's."""
    known = {
        f"{part.name}/{group}{score}": part
        for part in sets
        for group in ("", *(f"{label}/" for label in part.classes))
        for score in part.scores
    }
    if tag not in known and (own := f"{sets[0].name}/{tag.removeprefix('Dev/')}") in known:
        tag = own
    if tag not in known:
        raise unknown(f"{setting}:", tag, known)
    is_maximised = not tag.endswith(_MINIMISED) if direction == "auto" else direction == "max"
    part = known[tag]
    return Metric(tag, is_maximised, fingerprint([*part.lines, *filter(None, (part.tag, part.method))]))
