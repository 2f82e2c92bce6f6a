"""The risk of one sentence's candidate translations, and its gradient.

Candidate i has the cost c[i], and the log-probability l[i], which is divided by its length n[i] if `mean_over_seq` is
set. Otherwise let n[i] be 1. Then

    w = softmax(alpha * l / n)
    risk = sum(w * c)
    d risk / d l[i] = alpha * w[i] * (c[i] - risk) / n[i]

So the risk's gradient for the weights is a sum of each candidate's own gradient times a number. Once those numbers are
known, the candidates need not meet in one batch.
"""

from typing import NamedTuple

import numpy as np

from ....data.ragged import Array
from ....settings.risk import RiskOptions


class SentenceRisk(NamedTuple):
    """What one sentence adds to the loss."""

    risk: float
    expected_score: float  # The candidates' mean score under the same weights.
    gradient: Array  # [candidates]: the risk's gradient for each log-probability.


def sentence_risk(log_probs: Array, lengths: Array, scores: Array, options: RiskOptions) -> SentenceRisk:
    """Applies the formulas to distinct candidates. All arrays are [candidates], and scores run from 0 to 1."""
    sharpness = options.alpha / lengths if options.mean_over_seq else options.alpha
    logits = sharpness * log_probs
    weights = np.exp(logits - logits.max())
    weights /= weights.sum()
    costs = 1 - scores if options.loss_type == "one_minus_bleu" else -scores
    risk = float(weights @ costs)
    return SentenceRisk(risk, float(weights @ scores), sharpness * weights * (costs - risk))
