"""Chooses the words over which a batch's softmax is computed, when training does not use the whole vocabulary.

They are all the batch's labels, and a uniform sample of the other words. Each sampled word stands for the same number
of those, so its logit is raised by the logarithm of that number. The softmax's sum is then right on average
(Jean et al., 2015). The choice depends only on the batch, and is made before that is split between lanes.
"""

import math

import numpy as np

from .packing import bucket_size
from .ragged import Array, WordSample
from .voc import EOS

_LEAST_SAMPLED_SHARE = 0.2  # A sample grows if its labels would leave less of it to the other words.


def sample_words(labels: Array, keys: Array, voc_size: int, size: int) -> WordSample:
    """Returns `size` of the words, or more if the `labels` [tokens] need it. The `keys` [examples] seed the choice."""
    is_chosen = np.zeros(voc_size, bool)
    is_chosen[np.maximum(labels, 0)] = True
    is_chosen[EOS] = True  # Padding has this label.
    others = np.flatnonzero(~is_chosen)
    label_count = voc_size - len(others)
    needed = math.ceil(label_count / (1 - _LEAST_SAMPLED_SHARE))
    size = min(voc_size, size if needed <= size else bucket_size(needed))

    rng = np.random.default_rng(np.bitwise_xor.reduce(keys))
    sampled = rng.choice(others, size - label_count, replace=False)
    is_chosen[sampled] = True
    log_weights = np.zeros(voc_size, np.float32)
    log_weights[sampled] = math.log(max(1, len(others)) / max(1, len(sampled)))
    words = np.flatnonzero(is_chosen)
    return WordSample(words.astype(np.int32), log_weights[words])
