"""Chooses the words over which a batch's softmax is computed, when training does not use the whole vocabulary.

They are all the batch's labels, and a random sample of the other words, in which frequent ones are likelier. A word
that had a chance of 1 in n stands for n words, so its logit is raised by log n. The softmax's sum is then right on
average (Jean et al., 2015). A batch always gets the same choice, which is made before it is split between lanes.
"""

import math

import numpy as np

from .packing import bucket_size
from .ragged import Array, WordSample
from .voc import EOS

_LEAST_SAMPLED_SHARE = 0.2  # A sample grows if its labels would leave less of it to the other words.
_EVEN_SHARE = 0.1  # Label smoothing gives about so much of a model's probability to all words alike.


def word_shares(targets: Array, voc_size: int) -> Array:
    """Returns about how much probability a model gives each word on average, if it trains on `targets` [tokens]."""
    counts = np.bincount(targets, minlength=voc_size)
    return (1 - _EVEN_SHARE) * counts / counts.sum() + _EVEN_SHARE / voc_size


def sample_words(labels: Array, keys: Array, shares: Array, size: int) -> WordSample:
    """Returns `size` of the words, or more if the `labels` [tokens] need it.

    The other words are drawn by their `shares` [vocabulary], and the `keys` [examples] seed that draw.
    """
    voc_size = len(shares)
    is_chosen = np.zeros(voc_size, bool)
    is_chosen[np.maximum(labels, 0)] = True
    is_chosen[EOS] = True  # Padding has this label.
    others = np.flatnonzero(~is_chosen)
    label_count = voc_size - len(others)
    needed = math.ceil(label_count / (1 - _LEAST_SAMPLED_SHARE))
    size = min(voc_size, size if needed <= size else bucket_size(needed))

    rng = np.random.default_rng(np.bitwise_xor.reduce(keys))
    drawn, probabilities = _priority_sample(shares[others], size - label_count, rng)
    sampled = others[drawn]
    is_chosen[sampled] = True
    log_weights = np.zeros(voc_size, np.float32)
    log_weights[sampled] = -np.log(probabilities)
    words = np.flatnonzero(is_chosen)
    return WordSample(words.astype(np.int32), log_weights[words])


def _priority_sample(shares: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draws `count` different indices of `shares`, and returns them with their inclusion probabilities.

    This is priority sampling (Duffield et al., 2007). Each index gets the score uniform(0, 1) / share, and the lowest
    scores are drawn. The next lowest is the threshold, and an index stays below it with probability share * threshold.
    """
    scores = np.append(rng.random(len(shares)) / shares, np.inf)  # Infinity is the threshold if all are drawn.
    order = np.argpartition(scores, count)
    drawn = order[:count]
    threshold = scores[order[count]]
    return drawn, np.minimum(1, shares[drawn] * threshold)
