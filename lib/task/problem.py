"""The default problem: maximum likelihood, summed over the models of the run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.packing import Side
from ..data.ragged import Batch, WordSample
from ..data.shuffle import scramble
from ..data.voc import EOS, SPECIALS, UNK
from ..data.word_sample import sample_words
from ..layers import kernels
from ..layers.mode import Mode
from ..layers.model import Model, Sides, labels_of
from ..settings.heads import GATE_WEIGHT
from ..settings.model import ProblemOptions
from ..train.problem import Problem
from .spec import ModelSpec

_SOURCE_SALT = 1  # A salt sets one use of the tokens' dropout keys apart from the others.
_TARGET_SALT = 2
_KEY_RANGE = 2**31  # A key is an int32.
_SAMPLE_SPEC = WordSample(tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.float32))


@dataclass(frozen=True)
class ProblemPart:
    """One network's part in a problem: which sides of a batch it takes, and on which device."""

    model: Model
    side_indices: Sequence[int]
    source_voc_size: int
    device: str = ""
    spec: ModelSpec | None = None

    def sides(self, batch: Sides) -> list[Side]:
        """Picks this network's sides from those of a batch: its source, any factors, and its target."""
        return [batch[index] for index in self.side_indices]


def on_device(device: str) -> AbstractContextManager[Any]:
    """Places new operations and variables on that device, or on the usual one if the name is empty."""
    return tf.device(device) if device else nullcontext()


class DefaultProblem(Problem):
    """Adds up the losses and the target tokens of the `parts`, which are the run's networks by name."""

    has_gate_noise = True  # Without it, learnt gates have in training the values that they have in search.

    def __init__(self, parts: dict[str, ProblemPart], options: ProblemOptions) -> None:
        super().__init__({name: weight for part in parts.values() for name, weight in part.model.weights.items()})
        self.parts = parts
        self.options = options
        self.sides = 1 + max(max(part.side_indices) for part in parts.values())
        self.targets = [part.side_indices[-1] for part in parts.values()]
        self.state["most_tokens"] = tf.Variable(0.0, trainable=False)
        voc_sizes = {part.side_indices[-1]: part.model.output.size for part in parts.values()}
        # Each side with a sampled softmax draws its words by these shares. A run replaces them with its corpus's.
        self.word_shares = {side: np.ones(size) for side, size in voc_sizes.items() if 0 < options.softmax_words < size}
        self.gate_names = [name for name in self.weights if name.endswith(GATE_WEIGHT)]
        self._needs_key = self.has_gate_noise and bool(self.gate_names)

    @property
    def batch_spec(self) -> tuple[Side, ...]:
        """The signature of a batch of any size, with the samples and the key that `prepare` adds."""
        key_spec = tf.TensorSpec([], tf.int32) if self._needs_key else ()
        return tuple(
            side._replace(sample=_SAMPLE_SPEC if index in self.word_shares else (), batch_key=key_spec)
            for index, side in enumerate(super().batch_spec)
        )

    def prepare(self, batch: Batch) -> Batch:
        """Chooses the words of each target's softmax, if the option `softmax_words` is less than its vocabulary.

        If there are learnt gates, the batch also gets the key of their noise.
        """
        samples = {
            side: sample_words(batch.sides[side].ids, batch.keys, shares, self.options.softmax_words)
            for side, shares in self.word_shares.items()
        }
        key = int(scramble(batch.keys).sum() % _KEY_RANGE) if self._needs_key else None
        return replace(batch, samples=samples, key=key)

    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        """Returns the batch's summed `loss` and its number of target `tokens`, as float32 scalars."""
        losses = []
        tokens = []
        for part in self.parts.values():
            clean = part.sides(sides)
            with on_device(part.device):
                losses.append(part.model.loss(clean, mode, self.after_word_dropout(part, clean)))
            _, label_weights = labels_of(clean[-1])
            tokens.append(tf.reduce_sum(label_weights))
        return {"loss": tf.add_n(losses), "tokens": tf.add_n(tokens)}

    def divisor(self, tokens: tf.Tensor) -> tf.Tensor:
        """Returns what the summed gradient of an update with that many target `tokens` is divided by."""
        divisor = tf.ones([]) if self.options.sum_loss else tokens
        if self.options.use_small_batch_multiplier:
            most_tokens = self.state["most_tokens"]
            divisor *= most_tokens.assign(tf.maximum(most_tokens, tokens)) / tokens
        return divisor

    def after_word_dropout(self, part: ProblemPart, sides: Sides) -> list[Side]:
        """Returns one network's `sides` as its embeddings read them in training."""
        source, *factors, target = sides
        source = self._drop_words(source, self.options.inp_word_dropout, part.source_voc_size, _SOURCE_SALT)
        target = self._drop_words(target, self.options.out_word_dropout, part.model.output.size, _TARGET_SALT)
        return [source, *factors, target]

    def _drop_words(self, side: Side, rate: float, voc_size: int, salt: int) -> Side:
        if not rate:
            return side
        replacement = UNK
        if self.options.word_dropout_method == "random_word":
            bits = tf.bitcast(kernels.random_bits(side.keys, salt << 16), tf.int32)
            replacement = len(SPECIALS) + bits % (voc_size - len(SPECIALS))
        is_dropped = kernels.is_dropped(side.keys, salt, rate) & (side.ids != EOS)
        return side._replace(ids=tf.where(is_dropped, replacement, side.ids))
