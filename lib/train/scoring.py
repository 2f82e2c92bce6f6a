"""How likely a model finds given targets."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from ..data.batching import by_size
from ..data.packing import BucketShapes, Side, lay_out
from ..data.ragged import Array, Batch, ranges
from ..data.voc import UNK
from ..distributed.ranks import Ranks
from ..hardware import Hardware, memory_advice
from ..layers import kernels
from ..layers.mode import Mode
from .evalset import token_scores
from .problem import SIDE_SPEC


class Predictor(Protocol):
    weights: dict[str, tf.Variable]

    def logits(self, sides: Sequence[Side], mode: Mode) -> tf.Tensor:
        """Float32 [tokens of the last side, vocabulary]."""


class Scorer:
    """All ranks call it with the same examples, and share the work."""

    def __init__(self, model: Predictor, hardware: Hardware, ranks: Ranks, batch_len: int) -> None:
        self.model, self.hardware, self.ranks, self.batch_len = model, hardware, ranks, batch_len
        self._traced = cache(self._trace)

    def tokens(self, examples: Batch, with_places: bool = True) -> Array:
        """Rows over the target tokens: their log-probabilities, and how many other tokens the model preferred."""
        cuts, target = by_size(examples.sizes, self.batch_len), examples.sides[-1]
        predict = self._traced(len(examples.sides), with_places)

        def score(index: Array) -> Array:
            batch = examples.take(index)
            results = predict(tf.nest.map_structure(tf.constant, lay_out(batch, BucketShapes())))
            return results.numpy()[:, : len(batch.sides[-1].ids)]

        table = np.zeros((1 + with_places, len(target.ids)))
        with memory_advice("--dev-batch-len in training, or else --batch-size"):
            for index, columns in zip(cuts, self.ranks.share(score, cuts, self.hardware.lanes)):
                table[:, ranges(target.bounds[index], target.lengths_of(index))] = columns
        return table

    def log_probs(self, examples: Batch) -> Array:
        """Each example's."""
        return np.add.reduceat(self.tokens(examples, with_places=False)[0], examples.sides[-1].bounds[:-1])

    def summary(self, examples: Batch) -> dict[str, float]:
        (log_probs, places), target = self.tokens(examples), examples.sides[-1]
        is_whole = np.logical_and.reduceat((places < 1) & (target.ids != UNK), target.bounds[:-1])
        return token_scores(target.ids, log_probs, places) | {"sentence_accuracy": float(is_whole.mean())}

    def _trace(self, sides: int, with_places: bool) -> Any:
        return tf.function(partial(self._scores, with_places), autograph=False).get_concrete_function(
            (SIDE_SPEC,) * sides
        )

    def _scores(self, with_places: bool, sides: tuple[Side, ...]) -> tf.Tensor:
        logits = self.model.logits(sides, Mode(self.model.weights.values(), self.hardware.precision))
        right = tf.gather(logits, tf.maximum(sides[-1].ids, 0), batch_dims=1)
        places = [tf.reduce_sum(tf.cast(logits > right[:, None], tf.float32), 1)] if with_places else []
        return tf.stack([right - kernels.log_sum_exp(logits)[:, 0], *places])
