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
_MAX_EXPONENT = 80  # A perplexity stays finite in float32.
_MINIMISED = ("loss", "perplexity")


@dataclass(frozen=True)
class EvalSet:
    """A dev or test set, encoded for one model of the run."""

    name: str
    lines: list[list[str]]  # [columns, lines], with the columns in its model's order.
    batch: Batch
    scores: Sequence[str]  # The names of the scores that dev runs give it.
    model: str = ""  # The name of the model that it is for.
    tag: str = ""  # The corpus tag that its sources get.
    classes: Mapping[str, Array] = field(default_factory=dict)  # The places of each class's target tokens.
    scored_lines: Array | None = None  # The indices of the lines that count, if not all. Only they are in `batch`.
    method: str = ""  # Names any unusual way of scoring the set, since other scores do not compare with those.
    main_score: str = "loss"  # The one to go by.
    caveats: Mapping[str, str] = field(default_factory=dict)  # Why not to go by some of the others.

    def scored_columns(self) -> list[list[str]]:
        """Returns [columns, lines] with only the lines that count, for a set that has `scored_lines`."""
        assert self.scored_lines is not None
        return [[column[index] for index in self.scored_lines] for column in self.lines]


def encode_for_scoring(
    lines: Sequence[Sequence[str]], text_fields: Sequence[TextField], names: Sequence[str], first: int = 1
) -> Batch:
    """Encodes `lines` [columns, lines] with a side for each field, and refuses a sentence that is too long to score.

    Messages call the columns by their `names`, and count lines from `first`.
    """
    batch = Batch.of(
        *(text_field.encode(lines[text_field.column], names[text_field.column], first) for text_field in text_fields)
    )
    for text_field, side in zip(text_fields, batch.sides):
        if len(too_long := np.flatnonzero(side.lengths > MAX_SCORED_TOKENS)):
            place = f"{names[text_field.column]}, line {first + too_long[0]}"
            raise UsageError(f"{place}, has over {MAX_SCORED_TOKENS} tokens; split it into sentences")
    return batch


def token_scores(ids: Array, log_probs: Array, ranks: Array) -> dict[str, float]:
    """Returns the loss and the accuracies, given each target token's id, log-probability and rank from 0 [tokens].

    An unknown reference token counts as a miss, except in `known_accuracy`.
    """
    loss = -log_probs.mean()
    is_known = ids != UNK
    first_choices = np.sum(is_known & (ranks < 1))
    scores = {
        "loss": loss,
        "perplexity": np.exp(min(loss, _MAX_EXPONENT)),
        "accuracy": first_choices / len(ids),
        "top5_accuracy": np.sum(is_known & (ranks < 5)) / len(ids),
        "known_accuracy": first_choices / max(1, int(is_known.sum())),
    }
    return {name: float(score) for name, score in scores.items()}


def find_metric(tag: str, direction: str, sets: Sequence[EvalSet], setting: str) -> Metric:
    """Returns the metric with a `tag` such as `Dev1/loss`, or refuses the `setting`. A bare name is the first set's."""
    known = {
        f"{eval_set.name}/{group}{score}": eval_set
        for eval_set in sets
        for group in ("", *(f"{label}/" for label in eval_set.classes))
        for score in eval_set.scores
    }
    if tag not in known and (own := f"{sets[0].name}/{tag.removeprefix('Dev/')}") in known:
        tag = own
    if tag not in known:
        raise unknown(f"{setting}:", tag, known)
    is_maximised = not tag.endswith(_MINIMISED) if direction == "auto" else direction == "max"
    eval_set = known[tag]
    return Metric(tag, is_maximised, fingerprint([*eval_set.lines, *filter(None, (eval_set.tag, eval_set.method))]))
