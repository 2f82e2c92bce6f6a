"""Dev and test sets, and the names of their scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.ragged import Batch
from ..data.voc import Voc
from ..errors import UsageError, unknown
from ..files import fingerprint
from .tickers.base import Metric

MAX_SCORED_TOKENS = 4096  # Attention's memory grows with the square of a sentence's length.
LOSS_SCORES = ("loss", "perplexity", "accuracy", "top5_accuracy", "known_accuracy", "sentence_accuracy")
_MINIMISED = ("loss", "perplexity")


def encode_for_scoring(lines: Sequence[Sequence[str]], vocs: Sequence[Voc], name: str, first: int = 1) -> Batch:
    batch = Batch.of(*(voc.encode(side) for voc, side in zip(vocs, lines)))
    if len(too_long := np.flatnonzero(batch.sizes > MAX_SCORED_TOKENS)):
        raise UsageError(
            f"{name}, line {first + too_long[0]}, has over {MAX_SCORED_TOKENS} tokens; split it into sentences"
        )
    return batch


@dataclass(frozen=True)
class EvalSet:
    name: str
    lines: list[list[str]]  # Of each side.
    batch: Batch


def dev_name(index: int) -> str:
    return f"Dev{index or ''}"


def find_metric(tag: str, direction: str, sets: Sequence[EvalSet], scores: Sequence[str], setting: str) -> Metric:
    """`tag` is such as `Dev1/BLEU`; a bare `BLEU` is the first dev set's."""
    known = {f"{part.name}/{score}": part for part in sets for score in scores}
    tag = tag if "/" in tag else f"Dev/{tag}"
    if tag not in known:
        raise unknown(f"{setting} (BLEU and chrF need --translate-dev):", tag, known)
    is_maximised = not tag.endswith(_MINIMISED) if direction == "auto" else direction == "max"
    return Metric(tag, is_maximised, fingerprint(known[tag].lines))
