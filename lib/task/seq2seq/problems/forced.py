"""The probability of given translations, under a model that is not being trained."""

import tensorflow as tf

from ....data.packing import Side
from ....layers.mode import Mode
from ....train.problem import Problem
from ..models.ensemble import Ensemble
from ..models.transformer import Transformer


class ForcedProblem(Problem):
    def __init__(self, model: Transformer | Ensemble) -> None:
        super().__init__(model.weights)
        self.model = model

    def loss(self, sides: tuple[Side, ...], mode: Mode) -> dict[str, tf.Tensor]:
        raise NotImplementedError("an ensemble is not trained")

    def logits(self, sides: tuple[Side, ...], mode: Mode) -> tf.Tensor:
        return self.model.logits(sides[0], sides[1], mode)
