"""The base of all networks, each of which predicts every token of its last side."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import tensorflow as tf

from ..data.packing import Side
from ..data.ragged import CONTEXT
from ..settings.model import ModelHp
from . import kernels
from .basic import Dense
from .loss import OutputLayer
from .mode import Mode
from .weights import Scope

Sides = Sequence[Side]
_SECOND_PASS_SALT = 1


def labels_of(target: Side) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the ids [tokens] to predict, and their weights [tokens]: 0 for padding and for context, else 1."""
    labels = tf.maximum(target.ids, 0)
    is_predicted = (target.examples > 0) & (target.ids != CONTEXT)
    return labels, tf.cast(is_predicted, tf.float32)


class Model(ABC):
    """A subclass computes a state for each target token, and this class turns the states into logits and a loss."""

    def __init__(self, hp: ModelHp, scope: Scope, target_table: tf.Variable, voc_size: int) -> None:
        """Builds the output layer. With hp `dwwt`, its weights are the `target_table` [vocabulary, emb_size]."""
        self.hp = hp
        self.weights = scope.weights
        narrows = hp.dwwt and hp.emb_size != hp.hid_size
        self.narrow = Dense(scope / "output/narrow", hp.hid_size, hp.emb_size, bias=False) if narrows else None
        table = target_table if hp.dwwt else (scope / "output").table(voc_size, hp.hid_size)
        bias = (scope / "output").bias(voc_size) if hp.loss_bias else None
        self.output = OutputLayer(table, bias, voc_size, hp.is_bos_banned)

    @abstractmethod
    def states(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns the last layer's output [target tokens, hid_size], from which each token is predicted."""

    def project(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Maps states `x` [tokens, hid_size] to what the output layer reads, both in training and in search."""
        return self.narrow(x, mode) if self.narrow else x

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns float32 logits [target tokens, vocabulary], each given the true tokens before it."""
        return self.output.logits(self.project(self.states(sides, mode), mode), mode)

    def loss(self, sides: Sides, mode: Mode, noisy: Sides = ()) -> tf.Tensor:
        """Returns the loss summed over the target's tokens.

        The labels come from `sides`. The embeddings read `noisy`, the same sides after word dropout, if it is given.
        """
        hp = self.hp
        labels, weights = labels_of(sides[-1])
        inputs = noisy or sides
        x = self.project(self.states(inputs, mode), mode)
        output = self.output.with_sample(sides[-1].sample)
        if not hp.r_drop:
            return output.loss(x, labels, weights, hp.label_smoothing, mode)
        second_inputs = [_with_other_dropout(side) for side in inputs]
        second_x = self.project(self.states(second_inputs, mode), mode)
        return output.r_drop_loss([x, second_x], labels, weights, hp.label_smoothing, hp.r_drop, mode)


def _with_other_dropout(side: Side) -> Side:
    """Returns the side with new dropout keys, for R-Drop's second pass."""
    return side._replace(keys=tf.bitcast(kernels.random_bits(side.keys, _SECOND_PASS_SALT), tf.int32))
