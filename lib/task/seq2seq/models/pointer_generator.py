"""A Transformer that can also copy from its source (Singer and Kann, 2020)."""

from typing import Any, NamedTuple

import tensorflow as tf

from ....data.packing import Side
from ....errors import UsageError
from ....layers.basic import Dense
from ....layers.mode import Mode
from ....layers.model import Sides, labels_of
from ....layers.stack import StackOutput
from ....layers.weights import Scope
from ..spec import TranslationSpec
from .tags import TagFinder
from .transformer import Transformer, mean_attention

_FLOOR = 1e-30  # This keeps logarithms finite.
_TRAINING_FLOOR = 1e-9  # This also keeps their gradients small.
_TAG = -1  # This stands for a token of the corpus tag among the source's ids.


class _Pointer(NamedTuple):
    """What each target token may copy, and how much it would rather generate."""

    gate_logit: Any  # [tokens, 1]: the log-odds of generating.
    ids: Any  # [tokens, source length]: the source's tokens, as ids of the target vocabulary.
    probs: Any  # [tokens, source length]: the probability of copying each, if the token is copied.


class PointerGenerator(Transformer):
    """A gate g mixes the vocabulary's distribution with the last layer's attention to the source.

        p(word) = g * generated(word) + (1 - g) * copied(word)

    Here copied(word) is the attention to all the source's tokens that are this word. Attention to a symbol that the
    target vocabulary lacks goes to _UNK_, which the translation pipeline replaces by that symbol.
    A corpus tag is never copied: the attention is normalised over the rest of the source.
    """

    def __init__(self, spec: TranslationSpec, scope: Scope) -> None:
        if spec.hp.r_drop:
            raise UsageError("the pointer-generator has no R-Drop; remove hp r_drop")
        if spec.kind != "pointer_generator" and not spec.hp.replace:
            raise UsageError(f"{spec.kind} needs hp replace, or it would write _UNK_ for the symbols that it copies")
        super().__init__(spec, scope)
        # The gate reads the attention's context, the decoder's output and the decoder's input.
        self.gate = Dense(scope / "gate", 3 * self.hp.hid_size, 1, bias=True)
        self.source_to_target_ids = spec.target.ids_of(spec.source)
        self.tag_finder = TagFinder(spec)

    def source_ids(self, source: Side) -> tf.Tensor:
        """Returns the grid of ids [rows, length], with `_TAG` in the place of each token of a corpus tag."""
        sentence_starts = tf.range(tf.size(source.ids)) - source.positions
        is_tag = source.positions < self.tag_finder.lengths(source.ids, sentence_starts)
        return tf.gather(tf.where(is_tag, _TAG, source.ids), source.grid)

    def loss(self, sides: Sides, mode: Mode, noisy: Sides = ()) -> tf.Tensor:
        """Returns the loss summed over the target's tokens, without forming the mixed distribution.

            -log p = -log(generated + copied * (1 - g) / g) - log g

        The output layer computes the first term, with log(copied) - logit(g) as the label's bonus. Label smoothing
        applies to the generator's part.
        """
        labels, weights = labels_of(sides[-1])
        source_ids = self.source_ids(sides[0])
        embeddings, output = self.decode(noisy or sides, mode)
        pointer = self._pointer(embeddings, output, source_ids, sides[-1].cells, mode)
        copied = tf.reduce_sum(tf.where(pointer.ids == labels[:, None], pointer.probs, 0.0), 1)
        bonus = tf.math.log(copied + _TRAINING_FLOOR) - pointer.gate_logit[:, 0]
        output_layer = self.output.with_sample(sides[-1].sample)
        loss = output_layer.loss(self.project(output.x, mode), labels, weights, self.hp.label_smoothing, mode, bonus)
        gate_losses = tf.nn.softplus(-pointer.gate_logit[:, 0])  # This is -log g.
        return loss + tf.reduce_sum(weights * gate_losses)

    def logits(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns the mixed distribution's log-probabilities [target tokens, vocabulary], in float32."""
        source_ids = self.source_ids(sides[0])
        embeddings, output = self.decode(sides, mode)
        return self.predict(embeddings, output, source_ids, sides[-1].cells, mode)

    def predict(
        self, embeddings: tf.Tensor, output: StackOutput, source_ids: tf.Tensor, cells: tf.Tensor, mode: Mode
    ) -> tf.Tensor:
        """Returns the mixed distribution's log-probabilities [tokens, vocabulary], which serve as logits."""
        pointer = self._pointer(embeddings, output, source_ids, cells, mode)
        gate = tf.sigmoid(pointer.gate_logit)
        generated = gate * tf.nn.softmax(super().predict(embeddings, output, source_ids, cells, mode))
        tokens = tf.zeros_like(pointer.ids) + tf.range(tf.size(cells))[:, None]
        token_and_id = tf.stack([tokens, pointer.ids], 2)
        copied = tf.sigmoid(-pointer.gate_logit) * pointer.probs
        return tf.math.log(tf.tensor_scatter_nd_add(generated, token_and_id, copied) + _FLOOR)

    def _pointer(
        self, embeddings: tf.Tensor, output: StackOutput, source_ids: tf.Tensor, cells: tf.Tensor, mode: Mode
    ) -> _Pointer:
        """Computes the gate and the copying distribution, from the arguments of `predict`."""
        gate_logit = tf.cast(self.gate(tf.concat([output.context, output.x, embeddings], 1), mode), tf.float32)
        attention = mean_attention(output)
        probs = tf.gather(tf.reshape(attention, [-1, tf.shape(attention)[2]]), cells)
        rows = cells // tf.shape(attention)[1]
        if self.tag_finder.tags:
            probs = tf.where(tf.gather(source_ids, rows) == _TAG, 0.0, probs)
            probs /= tf.maximum(tf.reduce_sum(probs, 1, keepdims=True), _TRAINING_FLOOR)
        target_ids = tf.gather(self.source_to_target_ids, tf.maximum(source_ids, 0))
        return _Pointer(gate_logit, tf.gather(target_ids, rows), probs)
