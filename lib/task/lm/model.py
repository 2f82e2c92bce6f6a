"""A decoder-only Transformer."""

import tensorflow as tf

from ...layers.attention import GridView
from ...layers.mode import Mode
from ...layers.model import Model, Sides
from ...layers.stack import Stack
from ...layers.weights import Scope
from ...settings.model import ModelHp
from .spec import LanguageModelSpec


class CausalTransformer(Model):
    """Its sides are the tokens that it reads, and those that follow them."""

    def __init__(self, hp: ModelHp, size: int, scope: Scope) -> None:
        table = (scope / "embedding").table(size, hp.emb_size)
        self.decoder = Stack(scope / "decoder", hp, table, hp.num_layers_dec, has_source=False)
        super().__init__(hp, scope, table, size)

    @staticmethod
    def build(spec: LanguageModelSpec, seed: int = 0, prefix: str = "") -> "CausalTransformer":
        """Builds the network with new weights, whose names start with `prefix`."""
        return CausalTransformer(spec.hp, len(spec.voc), Scope(seed, prefix))

    def states(self, sides: Sides, mode: Mode) -> tf.Tensor:
        view = GridView(sides[0], self.hp.num_heads)
        x = self.decoder.embed(sides[0].ids, view, mode)
        return self.decoder(x, view, view.sight(view, mode.dtype, causal=True), mode).x
