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
_NO_CLASS = -1
_WINDOWS_AT_A_TIME = 1 << 12  # This bounds the memory, as a small stride multiplies the tokens that are read.


def token_classes(voc: Voc, text: Ragged, lines: Sequence[str], name: str) -> dict[str, Array]:
    """Returns the places in `text.ids` of each class's tokens. A subword has its word's class, and EOS has none.

    `lines` have a label for each word of `text`, and errors call them `name`.
    """
    class_numbers: dict[str, int] = {}
    classes: list[int] = []
    for line_number, (ids, line) in enumerate(zip(text.tolist(), lines), 1):
        words = _word_numbers(voc, ids[:-1])
        labels = line.split(" ") if line else []
        if len(labels) != (count := len(set(words))):
            raise UsageError(
                f"{name}, line {line_number}, has {len(labels)} classes for {count} tokens; give one for each"
            )
        classes += [class_numbers.setdefault(labels[word], len(class_numbers)) for word in words]
        classes.append(_NO_CLASS)
        if len(class_numbers) > MAX_CLASSES:
            raise UsageError(f"{name} has over {MAX_CLASSES} classes; is it the text itself?")
    array = np.array(classes)
    return {label: np.flatnonzero(array == number) for label, number in sorted(class_numbers.items())}


def _word_numbers(voc: Voc, ids: Sequence[int]) -> list[int]:
    """Returns the number of the word that each token belongs to. In a word vocabulary, each token is a word."""
    starts_word = [voc.kind == "word" or voc.is_word_boundary(*pair) for pair in pairwise(ids)]
    return np.cumsum([0, *starts_word]).tolist() if ids else []


class WindowScorer:
    """Scores sequences of any length, in overlapping windows. All ranks call it with the same text."""

    def __init__(
        self, model: Any, hardware: Hardware, ranks: Ranks, batch_len: int, window_and_stride: tuple[int, int]
    ) -> None:
        from ...train.scoring import Scorer

        self._scorer = Scorer(model, hardware, ranks, batch_len)
        self._window_and_stride = window_and_stride

    def tokens(self, text: Ragged, with_ranks: bool = True) -> Array:
        """Returns [2, tokens]: each token's log-probability, and its rank in the model's prediction, from 0.

        The second row is left out unless `with_ranks` is set.
        """
        windows = Windows.of(text, *self._window_and_stride)
        tables = [np.zeros((2 if with_ranks else 1, 0))]
        for start in range(0, len(windows), _WINDOWS_AT_A_TIME):
            batch = windows.take(np.arange(start, min(start + _WINDOWS_AT_A_TIME, len(windows))), epoch=0)
            is_predicted = batch.sides[-1].ids != CONTEXT
            tables.append(self._scorer.tokens(batch, with_ranks)[:, is_predicted])
        return np.concatenate(tables, axis=1)

    def summary(self, text: Ragged, classes: Mapping[str, Array]) -> dict[str, float]:
        """Returns the `LM_SCORES` of all tokens, and those of each class under names such as `noun/mrr`."""
        table = self.tokens(text)
        scores = _scores(text.ids, *table)
        for label, places in classes.items():
            scores |= {f"{label}/{name}": x for name, x in _scores(text.ids[places], *table[:, places]).items()}
        return scores


def _scores(ids: Array, log_probs: Array, token_ranks: Array) -> dict[str, float]:
    """Returns the `LM_SCORES` from three arrays [tokens]. An unknown token counts as a miss."""
    is_known = ids != UNK
    return token_scores(ids, log_probs, token_ranks) | {
        "top10_accuracy": float(np.mean(is_known & (token_ranks < 10))),
        "mrr": float(np.mean(is_known / (token_ranks + 1))),
        "tokens": len(ids),
    }
