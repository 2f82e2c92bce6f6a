"""Scores candidate translations against their reference, from 0 to 1."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import sacrebleu

from ....data.ragged import Array
from ....data.voc import EOS, Voc
from ..metrics import Scoring

_BLEU_ORDER = 4
_MATCHES_FOR_NONE = 0.1  # An order of n-grams without a match counts as having so many.
# An unknown token becomes another character on each side, so that writing _UNK_ earns nothing.
_UNKNOWN_IN_CANDIDATE = "\ufffd"
_UNKNOWN_IN_REFERENCE = "\ufffc"


def score_candidates(name: str, voc: Voc, reference: Sequence[int], candidates: Sequence[Sequence[int]]) -> Array:
    """Returns the score called `name` for each of the `candidates`, as [candidates]. All sentences are ids."""
    if name == "token_bleu":
        return _token_bleu(reference, candidates)
    text = voc.decode(reference, [_UNKNOWN_IN_REFERENCE] * len(reference))
    # A metric that is given its reference counts the n-grams of that only once.
    metric: sacrebleu.metrics.base.Metric
    if name == "chrF":
        metric = sacrebleu.CHRF(references=[[text]])
    else:
        tokenizer = Scoring.suiting([text]).tokenizer
        metric = sacrebleu.BLEU(force=True, tokenize=tokenizer, effective_order=True, references=[[text]])
    outputs = (voc.decode(ids, [_UNKNOWN_IN_CANDIDATE] * len(ids)) for ids in candidates)
    return np.array([metric.corpus_score([output], None).score / 100 for output in outputs])


def _token_bleu(reference: Sequence[int], candidates: Sequence[Sequence[int]]) -> Array:
    """Returns sentence BLEU on the ids before EOS, with the smoothing that NLTK calls method 1.

    With c candidate tokens, r reference tokens and m[n] matching n-grams, p[n] = m[n] / max(1, c - n + 1), and

        BLEU = min(1, exp(1 - r / c)) * (p[1] * p[2] * p[3] * p[4]) ** (1 / 4)
    """
    reference = _before_eos(reference)
    orders = range(1, _BLEU_ORDER + 1)
    reference_ngrams = {order: _ngrams(reference, order) for order in orders}

    def bleu(ids: Sequence[int]) -> float:
        matches = {order: (_ngrams(ids, order) & reference_ngrams[order]).total() for order in orders}
        if not matches[1]:
            return 0.0
        precisions = [(matches[order] or _MATCHES_FOR_NONE) / max(1, len(ids) - order + 1) for order in orders]
        brevity_penalty = min(1.0, math.exp(1 - len(reference) / len(ids)))
        return brevity_penalty * math.prod(precisions) ** (1 / _BLEU_ORDER)

    return np.array([bleu(_before_eos(ids)) for ids in candidates])


def _before_eos(ids: Sequence[int]) -> Sequence[int]:
    return ids[:-1] if ids[-1] == EOS else ids


def _ngrams(ids: Sequence[int], order: int) -> Counter[tuple[int, ...]]:
    return Counter(zip(*(ids[start:] for start in range(order))))
