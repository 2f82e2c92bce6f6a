"""The network of a language model, which is a decoder-only Transformer."""

import tensorflow as tf

from ...layers.mode import Mode
from ...layers.model import Model, Sides
from ...layers.stack import Stack
from ...layers.views import GridView
from ...layers.weights import Scope
from ...settings.model import ModelHp
from .spec import LanguageModelSpec


class CausalTransformer(Model):
    """Predicts each token from those before it. Its sides are the tokens that it reads, and those that follow them."""

    def __init__(self, hp: ModelHp, voc_size: int, scope: Scope) -> None:
        table = (scope / "embedding").table(voc_size, hp.emb_size)
        self.decoder = Stack(scope / "decoder", hp, table, hp.num_layers_dec, has_source=False)
        super().__init__(hp, scope, table, voc_size)

    @staticmethod
    def build(spec: LanguageModelSpec, seed: int = 0, prefix: str = "") -> CausalTransformer:
        """Builds the network with new weights, whose names start with `prefix`."""
        return CausalTransformer(spec.hp, len(spec.voc), Scope(seed, prefix))

    def states(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns the last layer's output [tokens, hid_size], from which each next token is predicted."""
        view = GridView(sides[0], self.hp.num_heads)
        x = self.decoder.embed(sides[0].ids, view, mode)
        causal_mask = view.mask(view, mode.dtype, causal=True)
        return self.decoder(x, view, causal_mask, mode).x
