"""A language model's scores, over all tokens and for each class of them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ...data.ragged import CONTEXT, Array, Ragged
from ...data.voc import UNK, Voc
from ...distributed.ranks import Ranks
from ...errors import UsageError
from ...hardware import Hardware
from ...train.evalset import TOKEN_SCORES, token_scores
from .windows import Windows

LM_SCORES = (*TOKEN_SCORES, "top10_accuracy", "mrr", "tokens")
MAX_CLASSES = 200
_WINDOWS = 1 << 12  # At a time, as a small stride multiplies the tokens that are read.


def token_classes(voc: Voc, text: Ragged, lines: Sequence[str], name: str) -> dict[str, Array]:
    """The places in `text` of each class's tokens. A subword has its word's class, and EOS has none."""
    numbers: dict[str, int] = {}
    classes: list[int] = []
    for number, (ids, line) in enumerate(zip(text.tolist(), lines), 1):
        starts = (voc.kind == "word" or voc.is_word_boundary(*pair) for pair in pairwise(ids[:-1]))
        words, labels = np.cumsum([0, *starts])[: len(ids) - 1].tolist(), line.split(" ") if line else []
        if len(labels) != (count := len(set(words))):
            raise UsageError(f"{name}, line {number}, has {len(labels)} classes for {count} tokens; give one for each")
        classes += [*(numbers.setdefault(labels[word], len(numbers)) for word in words), -1]
        if len(numbers) > MAX_CLASSES:
            raise UsageError(f"{name} has over {MAX_CLASSES} classes; is it the text itself?")
    array = np.array(classes)
    return {label: np.flatnonzero(array == index) for label, index in sorted(numbers.items())}


class WindowScorer:
    """Scores sequences of any length. All ranks call it with the same text."""

    def __init__(self, model: Any, hardware: Hardware, ranks: Ranks, batch_len: int, spacing: tuple[int, int]) -> None:
        from ...train.scoring import Scorer

        self._scorer, self._spacing = Scorer(model, hardware, ranks, batch_len), spacing

    def tokens(self, text: Ragged, with_places: bool = True) -> Array:
        """As `Scorer.tokens`."""
        windows, parts = Windows.of(text, *self._spacing), [np.zeros((1 + with_places, 0))]
        for start in range(0, len(windows), _WINDOWS):
            batch = windows.take(np.arange(start, min(start + _WINDOWS, len(windows))), epoch=0)
            parts.append(self._scorer.tokens(batch, with_places)[:, batch.sides[-1].ids != CONTEXT])
        return np.concatenate(parts, axis=1)

    def summary(self, text: Ragged, classes: Mapping[str, Array]) -> dict[str, float]:
        """A class's scores are named such as `noun/mrr`."""
        found = self.tokens(text)
        scores = _scores(text.ids, *found)
        for label, places in classes.items():
            scores |= {f"{label}/{name}": x for name, x in _scores(text.ids[places], *found[:, places]).items()}
        return scores


def _scores(ids: Array, log_probs: Array, places: Array) -> dict[str, float]:
    is_known = ids != UNK
    more = float(np.mean(is_known & (places < 10))), float(np.mean(is_known / (places + 1))), len(ids)
    return dict(zip(LM_SCORES, (*token_scores(ids, log_probs, places).values(), *more)))
