"""An ensemble uses several models as one: a token's probability is the mean of theirs."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ....layers.mode import Mode
from ....layers.model import Sides
from ....layers.views import LiveHypotheses
from .transformer import Transformer


class Ensemble:
    """An ensemble has the methods of a Transformer that search and scoring use. Its models share their vocabularies."""

    def __init__(self, models: Sequence[Transformer]) -> None:
        self.models = models
        self.weights = {
            f"{index}/{name}": weight for index, model in enumerate(models) for name, weight in model.weights.items()
        }

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns the logarithms [target tokens, vocabulary] of the models' mean probabilities."""
        return _log_mean_probs([model.logits(sides, mode) for model in self.models])

    def start(self, sources: Sides, hypotheses: int, mode: Mode, room: int = 0) -> tuple[Any, Any]:
        """Begins a search as `Transformer.start` does, and returns a cache and a past for each model."""
        caches, pasts = zip(*(model.start(sources, hypotheses, mode, room) for model in self.models))
        return caches, pasts

    def step(
        self, ids: tf.Tensor, position: tf.Tensor, caches: Any, pasts: Any, live: LiveHypotheses, mode: Mode
    ) -> tuple[tf.Tensor, Any, tf.Tensor]:
        """Takes a `Transformer.step` with each model, and averages their probabilities and their attention."""
        steps = [
            model.step(ids, position, cache, past, live, mode) for model, cache, past in zip(self.models, caches, pasts)
        ]
        logits, new_pasts, attentions = zip(*steps)
        return _log_mean_probs(logits), new_pasts, tf.add_n(attentions) / len(attentions)


def _log_mean_probs(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns log(mean(softmax(logits))) over the models, shifted by the largest term so that no sum underflows."""
    log_probs = [tf.nn.log_softmax(x) for x in logits]
    largest = tf.reduce_max(log_probs, 0)
    shifted_total = tf.add_n([tf.exp(x - largest) for x in log_probs])
    return tf.math.log(shifted_total) + largest - math.log(len(logits))
