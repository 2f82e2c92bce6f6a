"""Measures how likely a model finds given targets, with teacher forcing."""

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
from ..hardware import Hardware, InPartsThatFit, memory_advice
from ..layers import kernels
from ..layers.mode import Mode
from .evalset import token_scores
from .problem import SIDE_SPEC


class Predictor(Protocol):
    """Anything with weights and logits can be scored, such as a model or an ensemble."""

    weights: dict[str, tf.Variable]

    def logits(self, sides: Sequence[Side], mode: Mode) -> tf.Tensor:
        """Returns float32 logits [tokens of the last side, vocabulary]."""


class Scorer:
    """Scores examples in batches of about `batch_len` tokens.

    All ranks must call it with the same examples, and they divide the work between them.
    With `training`, the model has the dropout that the examples' keys give it in the training step.
    """

    def __init__(
        self, model: Predictor, hardware: Hardware, ranks: Ranks, batch_len: int, training: bool = False
    ) -> None:
        self.model = model
        self.hardware = hardware
        self.ranks = ranks
        self.batch_len = batch_len
        self.training = training
        self._traced = cache(self._trace)

    def tokens(self, examples: Batch, with_ranks: bool = True) -> Array:
        """Returns [2, target tokens]: each token's log-probability, and its place among the model's predictions.

        A place counts the tokens that the model preferred, so 0 is best. Without places, there is only the first row.
        """
        batch_indices = by_size(examples.sizes, self.batch_len)
        target = examples.sides[-1]
        score_sides = self._traced(len(examples.sides), with_ranks)

        def score_batch(indices: Array) -> Array:
            batch = examples.take(indices)
            scores = score_sides(tf.nest.map_structure(tf.constant, lay_out(batch, BucketShapes())))
            real_tokens = len(batch.sides[-1].ids)
            return scores.numpy()[:, :real_tokens]

        scores = np.zeros((2 if with_ranks else 1, len(target.ids)))
        with memory_advice("the length of the longest line"):
            all_batch_scores = self.ranks.share(InPartsThatFit(score_batch), batch_indices, self.hardware.lanes)
            for indices, parts in zip(batch_indices, all_batch_scores):
                scores[:, ranges(target.bounds[indices], target.lengths_of(indices))] = np.hstack(parts)
        return scores

    def log_probs(self, examples: Batch) -> Array:
        """Returns the log-probability [examples] of each whole target."""
        token_log_probs = self.tokens(examples, with_ranks=False)[0]
        return np.add.reduceat(token_log_probs, examples.sides[-1].bounds[:-1])

    def summary(self, examples: Batch) -> dict[str, float]:
        """Returns the loss, the perplexity and the accuracies over all the examples, by name."""
        log_probs, places = self.tokens(examples)
        target = examples.sides[-1]
        is_token_right = (places < 1) & (target.ids != UNK)
        is_sentence_right = np.logical_and.reduceat(is_token_right, target.bounds[:-1])
        return token_scores(target.ids, log_probs, places) | {"sentence_accuracy": float(is_sentence_right.mean())}

    def _trace(self, side_count: int, with_ranks: bool) -> Any:
        function = tf.function(partial(self._scores, with_ranks), autograph=False)
        return function.get_concrete_function((SIDE_SPEC,) * side_count)

    def _scores(self, with_ranks: bool, sides: tuple[Side, ...]) -> tf.Tensor:
        """Computes the rows of `tokens` for one batch, including its padding."""
        mode = Mode(self.model.weights.values(), self.hardware.precision, self.training)
        logits = self.model.logits(sides, mode)
        label_logits = tf.gather(logits, tf.maximum(sides[-1].ids, 0), batch_dims=1)
        rows = [label_logits - kernels.log_sum_exp(logits)[:, 0]]
        if with_ranks:
            rows.append(tf.reduce_sum(tf.cast(logits > label_logits[:, None], tf.float32), 1))
        return tf.stack(rows)
