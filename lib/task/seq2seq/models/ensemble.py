"""Several models as one: a token's probability is the mean of theirs."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ....layers.attention import LiveHypotheses
from ....layers.mode import Mode
from ....layers.model import Sides
from .transformer import Transformer


class Ensemble:
    """It has the methods of a Transformer that search and scoring use. The members share their vocabularies."""

    def __init__(self, members: Sequence[Transformer]) -> None:
        self.members = members
        self.weights = {f"{n}/{name}": x for n, member in enumerate(members) for name, x in member.weights.items()}

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        return _mean([member.logits(sides, mode) for member in self.members])

    def start(self, sources: Sides, hypotheses: int, mode: Mode, room: int = 0) -> tuple[Any, Any]:
        caches, pasts = zip(*(member.start(sources, hypotheses, mode, room) for member in self.members))
        return caches, pasts

    def step(
        self, ids: tf.Tensor, position: tf.Tensor, cache: Any, past: Any, live: LiveHypotheses, mode: Mode
    ) -> tuple[tf.Tensor, Any, tf.Tensor]:
        steps = (model.step(ids, position, c, p, live, mode) for model, c, p in zip(self.members, cache, past))
        logits, pasts, attention = zip(*steps)
        return _mean(logits), pasts, tf.add_n(attention) / len(attention)


def _mean(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    log_probs = [tf.nn.log_softmax(x) for x in logits]
    top = tf.reduce_max(log_probs, 0)
    return tf.math.log(tf.add_n([tf.exp(x - top) for x in log_probs])) + top - math.log(len(logits))
