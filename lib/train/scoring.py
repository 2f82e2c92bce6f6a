"""How likely a model finds given targets."""

import numpy as np
import tensorflow as tf

from ..data.batching import by_size
from ..data.packing import Side, TightShapes, lay_out
from ..data.ragged import Array, Batch
from ..data.voc import UNK
from ..distributed.ranks import Ranks
from ..hardware import Hardware, memory_advice
from ..layers.mode import Mode
from .evalset import LOSS_SCORES
from .problem import SIDE_SPEC, Problem


class Scorer:
    """All ranks call it with the same examples, and share the work."""

    def __init__(self, problem: Problem, hardware: Hardware, ranks: Ranks, batch_len: int) -> None:
        self.problem, self.hardware, self.ranks, self.batch_len = problem, hardware, ranks, batch_len
        self._predict = tf.function(self._scores, input_signature=[(SIDE_SPEC,) * problem.sides], autograph=False)

    def sums(self, examples: Batch) -> dict[str, Array]:
        """For each example: its log-probability, and how many of its tokens are known, top 1 and top 5."""
        cuts = by_size(examples.sizes, self.batch_len)
        predict = self._predict.get_concrete_function()

        def score(index: Array) -> Array:
            batch = examples.take(index)
            target = batch.sides[-1]
            results = predict(tf.nest.map_structure(tf.constant, lay_out(batch, TightShapes())))
            log_probs, places = (result.numpy()[: len(target.ids)] for result in results)
            known = target.ids != UNK
            columns = np.stack([log_probs, known, known & (places < 1), known & (places < 5)], 1)
            return np.add.reduceat(columns.astype(np.float64), target.bounds[:-1])

        table = np.zeros((len(examples), 4))
        with memory_advice("--dev-batch-len in training, or else --batch-size"):
            for index, rows in zip(cuts, self.ranks.share(score, cuts, self.hardware.lanes)):
                table[index] = rows
        return dict(zip(("log_prob", "known", "top1", "top5"), table.T))

    def summary(self, examples: Batch) -> dict[str, float]:
        """An unknown reference token counts as a miss, except in `known_accuracy`."""
        sums, lengths = self.sums(examples), examples.sides[-1].lengths
        loss, top1, top5 = (sums[name].sum() / lengths.sum() for name in ("log_prob", "top1", "top5"))
        known, whole = sums["top1"].sum() / sums["known"].sum(), np.mean(sums["top1"] == lengths)
        return dict(zip(LOSS_SCORES, map(float, (-loss, np.exp(min(-loss, 80)), top1, top5, known, whole))))

    def _scores(self, sides: tuple[Side, ...]) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self.problem.logits(sides, Mode(self.problem.weights.values(), self.hardware.precision))
        right = tf.gather(logits, sides[-1].ids, batch_dims=1)
        places = tf.reduce_sum(tf.cast(logits > right[:, None], tf.float32), 1)
        return right - tf.reduce_logsumexp(logits, 1), places
