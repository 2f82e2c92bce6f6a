"""Maximum likelihood, for each model of the run."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from ..data.packing import Side
from ..data.voc import EOS, SPECIALS, UNK
from ..layers import kernels
from ..layers.mode import Mode
from ..layers.model import Model, Sides, labels_of
from ..settings.model import ProblemOptions
from ..train.problem import Problem
from .cast import Cast, Member


@dataclass(frozen=True)
class Part:
    """A model in a problem."""

    model: Model
    places: Sequence[int]  # Of its sides among the batch's.
    source_size: int
    device: str = ""

    @staticmethod
    def build(member: Member, cast: Cast, seed: int, device: str) -> "Part":
        spec = member.spec
        with _on(device):
            model = spec.build(seed, member.prefix)
        return Part(model, spec.model_sides(cast.text_sides(member)), len(spec.vocs["source"]), device)

    def sides(self, batch: Sides) -> list[Side]:
        """Its own, in its own order."""
        return [batch[place] for place in self.places]


def _on(device: str) -> Any:
    return tf.device(device) if device else nullcontext()


class DefaultProblem(Problem):
    """Adds up the models' losses, and their tokens."""

    def __init__(self, parts: dict[str, Part], options: ProblemOptions) -> None:
        super().__init__({name: x for part in parts.values() for name, x in part.model.weights.items()})
        self.parts, self.options = parts, options
        self.sides = 1 + max(max(part.places) for part in parts.values())
        self.targets = [part.places[-1] for part in parts.values()]
        self.state["most_tokens"] = tf.Variable(0.0, trainable=False)

    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        losses, tokens = [], []
        for part in self.parts.values():
            source, *factors, target = own = part.sides(sides)
            with _on(part.device):
                source = self._drop_words(source, self.options.inp_word_dropout, part.source_size, salt=1)
                target = self._drop_words(target, self.options.out_word_dropout, part.model.output.size, salt=2)
                losses.append(part.model.loss(own, mode, [source, *factors, target]))
            tokens.append(tf.reduce_sum(labels_of(own[-1])[1]))
        return {"loss": tf.add_n(losses), "tokens": tf.add_n(tokens)}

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
