"""Translation by maximum likelihood."""

import tensorflow as tf

from ....data.packing import Side
from ....data.voc import EOS, SPECIALS, UNK
from ....layers import kernels
from ....layers.mode import Mode
from ....train.problem import Problem
from ..hp import ProblemOptions
from ..models.transformer import Transformer


class DefaultProblem(Problem):
    def __init__(self, model: Transformer, options: ProblemOptions) -> None:
        super().__init__(model.weights)
        self.model, self.options = model, options
        self.state["most_tokens"] = tf.Variable(0.0, trainable=False)

    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        source, target = sides
        model, options = self.model, self.options
        x = model(
            self._drop_words(source, options.inp_word_dropout, model.source_size, salt=1),
            self._drop_words(target, options.out_word_dropout, model.target_size, salt=2),
            mode,
        )
        is_real = tf.cast(target.examples > 0, tf.float32)
        loss = model.output.loss(x, target.ids, is_real, model.hp.label_smoothing, mode)
        return {"loss": loss, "tokens": tf.reduce_sum(is_real)}

    def logits(self, sides: tuple[Side, ...], mode: Mode) -> tf.Tensor:
        return self.model.logits(sides[0], sides[1], mode)

    def divisor(self, tokens: tf.Tensor) -> tf.Tensor:
        divisor = tf.ones([]) if self.options.sum_loss else tokens
        if self.options.use_small_batch_multiplier:
            most = self.state["most_tokens"]
            divisor *= most.assign(tf.maximum(most, tokens)) / tokens
        return divisor

    def _drop_words(self, side: Side, rate: float, voc_size: int, salt: int) -> Side:
        if not rate:
            return side
        other = UNK
        if self.options.word_dropout_method == "random_word":
            bits = tf.bitcast(kernels.random_bits(side.keys, salt << 16), tf.int32)
            other = len(SPECIALS) + bits % (voc_size - len(SPECIALS))
        is_dropped = kernels.is_dropped(side.keys, salt, rate) & (side.ids != EOS)
        return side._replace(ids=tf.where(is_dropped, other, side.ids))
