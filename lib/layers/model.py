"""What all models share: they predict each token of their last side."""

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


def labels_of(target: Side) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids to predict, and their weights: 0 for padding and for context."""
    return tf.maximum(target.ids, 0), tf.cast((target.examples > 0) & (target.ids != CONTEXT), tf.float32)


class Model(ABC):
    def __init__(self, hp: ModelHp, scope: Scope, target_table: tf.Variable, size: int) -> None:
        self.hp, self.weights = hp, scope.weights
        narrows = hp.dwwt and hp.emb_size != hp.hid_size
        self.narrow = Dense(scope / "output/narrow", hp.hid_size, hp.emb_size, False) if narrows else None
        table = target_table if hp.dwwt else (scope / "output").table(size, hp.hid_size)
        bias = (scope / "output").bias(size) if hp.loss_bias else None
        self.output = OutputLayer(table, bias, size, hp.is_bos_banned)

    @abstractmethod
    def states(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """[target tokens, hid_size]: the last layer's output, from which each token is predicted."""

    def project(self, x: tf.Tensor, mode: Mode) -> tf.Tensor:
        """What the output layer reads, in training and in search."""
        return self.narrow(x, mode) if self.narrow else x

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Float32 [target tokens, vocabulary]."""
        return self.output.logits(self.project(self.states(sides, mode), mode), mode)

    def loss(self, sides: Sides, mode: Mode, noisy: Sides = ()) -> tf.Tensor:
        """Summed over the target's tokens. The embeddings read `noisy`, if that is given."""
        hp, labels, inputs = self.hp, labels_of(sides[-1]), noisy or sides
        x = self.project(self.states(inputs, mode), mode)
        if not hp.r_drop:
            return self.output.loss(x, *labels, hp.label_smoothing, mode)
        again = [side._replace(keys=tf.bitcast(kernels.random_bits(side.keys, 1), tf.int32)) for side in inputs]
        passes = [x, self.project(self.states(again, mode), mode)]
        return self.output.r_drop_loss(passes, *labels, hp.label_smoothing, hp.r_drop, mode)
