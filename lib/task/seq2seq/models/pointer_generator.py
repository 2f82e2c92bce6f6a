"""A Transformer that can also copy from its source (Singer and Kann, 2020)."""

import tensorflow as tf

from ....data.packing import Side
from ....errors import UsageError
from ....layers.basic import Dense
from ....layers.mode import Mode
from ....layers.model import Sides, labels_of
from ....layers.stack import Output
from ....layers.weights import Scope
from ..spec import TranslationSpec
from .tags import TagFinder
from .transformer import Transformer, mean_attention

_FLOOR = 1e-30  # Keeps logarithms finite.
_TRAINING_FLOOR = 1e-9  # And their gradients small.
_TAG = -1  # Stands for a token of the corpus tag among the source's ids.


class PointerGenerator(Transformer):
    """A gate mixes the vocabulary's distribution with the last layer's attention to the source.

    Attention to a symbol that the target vocabulary lacks goes to _UNK_, which the decoder replaces by that symbol.
    A corpus tag is never copied: the attention is normalised over the rest of the source.
    """

    def __init__(self, spec: TranslationSpec, scope: Scope) -> None:
        if spec.hp.r_drop:
            raise UsageError("the pointer-generator has no R-Drop; remove hp r_drop")
        if spec.kind != "pointer_generator" and not spec.hp.replace:
            raise UsageError(f"{spec.kind} needs hp replace, or it would write _UNK_ for the symbols that it copies")
        super().__init__(spec, scope)
        self.gate = Dense(scope / "gate", 3 * self.hp.hid_size, 1, bias=True)
        self.as_target = spec.target.ids_of(spec.source)
        self.tag_finder = TagFinder(spec)

    def source_ids(self, source: Side) -> tf.Tensor:
        """Returns the grid of ids [rows, length], with `_TAG` in the place of each token of a corpus tag."""
        starts = tf.range(tf.size(source.ids)) - source.positions
        is_tag = source.positions < self.tag_finder.lengths(source.ids, starts)
        return tf.gather(tf.where(is_tag, _TAG, source.ids), source.grid)

    def loss(self, sides: Sides, mode: Mode, noisy: Sides = ()) -> tf.Tensor:
        """With p = gate x (generated + copied x (1 - gate) / gate). Smoothing applies to the generator's part."""
        labels, weights = labels_of(sides[-1])
        source = self.source_ids(sides[0])
        read, output = self.decode(noisy or sides, mode)
        gate, ids, shares = self._pointer(read, output, source, sides[-1].cells, mode)
        copied = tf.reduce_sum(tf.where(ids == labels[:, None], shares, 0.0), 1)
        bonus = tf.math.log(copied + _TRAINING_FLOOR) - gate[:, 0]
        loss = self.output.loss(self.project(output.x, mode), labels, weights, self.hp.label_smoothing, mode, bonus)
        return loss + tf.reduce_sum(weights * tf.nn.softplus(-gate[:, 0]))

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        source = self.source_ids(sides[0])
        return self.predict(*self.decode(sides, mode), source, sides[-1].cells, mode)

    def predict(self, read: tf.Tensor, output: Output, source: tf.Tensor, cells: tf.Tensor, mode: Mode) -> tf.Tensor:
        gate, ids, shares = self._pointer(read, output, source, cells, mode)
        generated = tf.sigmoid(gate) * tf.nn.softmax(super().predict(read, output, source, cells, mode))
        places = tf.stack([tf.zeros_like(ids) + tf.range(tf.size(cells))[:, None], ids], 2)
        return tf.math.log(tf.tensor_scatter_nd_add(generated, places, tf.sigmoid(-gate) * shares) + _FLOOR)

    def _pointer(
        self, read: tf.Tensor, output: Output, source: tf.Tensor, cells: tf.Tensor, mode: Mode
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The gate's logit [tokens, 1]; and [tokens, source length]: the target ids on offer, and their shares."""
        gate = tf.cast(self.gate(tf.concat([output.context, output.x, read], 1), mode), tf.float32)
        attention = mean_attention(output)
        shares = tf.gather(tf.reshape(attention, [-1, tf.shape(attention)[2]]), cells)
        rows = cells // tf.shape(attention)[1]
        if self.tag_finder.tags:
            shares = tf.where(tf.gather(source, rows) == _TAG, 0.0, shares)
            shares /= tf.maximum(tf.reduce_sum(shares, 1, keepdims=True), _TRAINING_FLOOR)
        return gate, tf.gather(tf.gather(self.as_target, tf.maximum(source, 0)), rows), shares
