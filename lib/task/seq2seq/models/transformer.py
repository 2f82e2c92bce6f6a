"""The Transformer. Training, scoring and cached decoding run the same layers."""

from typing import Any, NamedTuple

import tensorflow as tf

from ....data.packing import Side
from ....layers.attention import AttentionMask, BeamView, GridView, KeyValues, LiveHypotheses, StepView
from ....layers.mode import Mode
from ....layers.model import Model, Sides
from ....layers.stack import Output, Source, Stack
from ....layers.weights import Scope
from ..spec import TranslationSpec


class SourceCache(NamedTuple):
    """What decoding keeps for each sentence, along the first axis."""

    memories: list[KeyValues]
    bias: Any
    ids: Any  # [sentences, source length]


class Transformer(Model):
    """Its sides are the source, the source's factors and the target."""

    def __init__(self, spec: TranslationSpec, scope: Scope) -> None:
        hp, source_size, target_size = spec.hp, len(spec.source), len(spec.target)
        if hp.share_emb:
            source = target = (scope / "embedding").table(max(source_size, target_size), hp.emb_size)
        else:
            source = (scope / "encoder/embedding").table(source_size, hp.emb_size)
            target = (scope / "decoder/embedding").table(target_size, hp.emb_size)
        self.encoder = Stack(scope / "encoder", hp, source, hp.num_layers_enc, False, list(map(len, spec.factors)))
        self.decoder = Stack(scope / "decoder", hp, target, hp.num_layers_dec, True)
        super().__init__(hp, scope, target, target_size)

    def states(self, sides: Sides, mode: Mode) -> tf.Tensor:
        return self.decode(sides, mode)[1].x

    def decode(self, sides: Sides, mode: Mode) -> tuple[tf.Tensor, Output]:
        """What the decoder reads for each target token, and what it makes of that."""
        (source_view, memories), target = self._encode(sides[:-1], mode), sides[-1]
        view = GridView(target, self.hp.num_heads)
        previous = tf.concat([target.ids[:1], target.ids[:-1]], 0)
        x = self.decoder.embed(previous, view, mode, is_first=target.positions == 0)
        seen = Source(view, memories, view.sight(source_view, mode.dtype))
        return x, self.decoder(x, view, view.sight(view, mode.dtype, causal=True), mode, seen)

    def start(self, sources: Sides, hypotheses: int, mode: Mode, room: int = 0) -> tuple[SourceCache, list[KeyValues]]:
        """Encodes grids with one sentence in each row. Returns that, and the hypotheses' empty past, `room` long."""
        view, memories = self._encode(sources, mode)
        shape = [tf.shape(view.side.grid)[0] * hypotheses, self.hp.num_heads, room]
        past = tf.nest.map_structure(lambda x: tf.zeros([*shape, x.shape[3]], x.dtype), memories)
        return SourceCache(memories, view.real_tokens_bias(mode.dtype), self.source_ids(view.side)), past

    def source_ids(self, source: Side) -> tf.Tensor:
        """Returns the grid of ids [rows, length] that `predict` gets as its `source`."""
        return tf.gather(source.ids, source.grid)

    def step(
        self,
        ids: tf.Tensor,
        position: tf.Tensor,
        cache: SourceCache,
        past: list[KeyValues],
        live: LiveHypotheses,
        mode: Mode,
    ) -> tuple[tf.Tensor, list[KeyValues], tf.Tensor]:
        """Reads the last ids [sentences, hypotheses]. `past` has a row for each `live` one.

        Returns logits [live, vocabulary], the longer past, and the attention to the source, as a mean
        over the last layer's heads: [sentences, hypotheses, source length].
        """
        view = StepView(position, self.hp.num_heads)
        seen = Source(BeamView(view, live), cache.memories, AttentionMask(cache.bias))
        x = self.decoder.embed(live.pick(ids), view, mode, is_first=position == 0)
        output = self.decoder(x, view, view.sight(past[0], mode.dtype), mode, seen, past)
        return self.predict(x, output, cache.ids, live.cells, mode), output.memories, mean_attention(output)

    def predict(self, read: tf.Tensor, output: Output, source: tf.Tensor, cells: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Logits for tokens that lie in those `cells` of a grid, whose rows look at the rows of ids in `source`."""
        return self.output.logits(self.project(output.x, mode), mode)

    def _encode(self, sources: Sides, mode: Mode) -> tuple[GridView, list[KeyValues]]:
        view = GridView(sources[0], self.hp.num_heads)
        x = self.encoder.embed(sources[0].ids, view, mode, factors=[side.ids for side in sources[1:]])
        x = self.encoder(x, view, view.sight(view, mode.dtype), mode).x
        return view, [layer.cross.remember(x, view, mode) for layer in self.decoder.layers]


def mean_attention(output: Output) -> tf.Tensor:
    """Float32 [rows, queries, keys]."""
    return tf.reduce_mean(tf.cast(output.shares, tf.float32), 1)
