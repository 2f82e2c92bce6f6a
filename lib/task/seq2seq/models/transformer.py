"""The Transformer (Vaswani et al., 2017). Training, scoring and cached decoding run the same layers."""

from typing import Any, NamedTuple

import tensorflow as tf

from ....data.packing import Side
from ....layers.attention import KeyValues
from ....layers.mode import Mode
from ....layers.model import Model, Sides
from ....layers.stack import EncodedSource, Stack, StackOutput
from ....layers.views import AttentionMask, BeamView, GridView, LiveHypotheses, StepView
from ....layers.weights import Scope
from ..spec import TranslationSpec


class SourceCache(NamedTuple):
    """A search keeps this of each encoded sentence. The sentences lie along the first axis of every tensor."""

    key_values: list[KeyValues]  # Each decoder layer's, as [sentences, heads, source length, depth].
    padding_bias: Any  # [sentences, 1, 1, source length]
    ids: Any  # [sentences, source length]


class Transformer(Model):
    """An encoder and a decoder. Its sides are the source, any factors of the source, and the target.

    Training and scoring take whole targets through `decode`. A search calls `start` once, and `step` for each token.
    """

    def __init__(self, spec: TranslationSpec, scope: Scope) -> None:
        hp = spec.hp
        source_size = len(spec.source)
        target_size = len(spec.target)
        if hp.share_emb:
            source_table = target_table = (scope / "embedding").table(max(source_size, target_size), hp.emb_size)
        else:
            source_table = (scope / "encoder/embedding").table(source_size, hp.emb_size)
            target_table = (scope / "decoder/embedding").table(target_size, hp.emb_size)
        factor_sizes = [len(voc) for voc in spec.factors]
        self.encoder = Stack(
            scope / "encoder", hp, source_table, hp.num_layers_enc, has_source=False, factor_sizes=factor_sizes
        )
        self.decoder = Stack(scope / "decoder", hp, target_table, hp.num_layers_dec, has_source=True)
        super().__init__(hp, scope, target_table, target_size)

    def states(self, sides: Sides, mode: Mode) -> tf.Tensor:
        """Returns the decoder's output [target tokens, hid_size], from which each token is predicted."""
        _, output = self.decode(sides, mode)
        return output.x

    def decode(self, sides: Sides, mode: Mode) -> tuple[tf.Tensor, StackOutput]:
        """Encodes the source, and runs the decoder over the whole target with teacher forcing.

        Returns the embeddings [target tokens, hid_size] that the decoder read, and its output.
        """
        *sources, target = sides
        source_view, key_values = self._encode(sources, mode)
        view = GridView(target, self.hp.num_heads)
        # The shift gives a sentence's first token the end of the sentence before, which `is_first` then replaces.
        previous_ids = tf.concat([target.ids[:1], target.ids[:-1]], 0)
        embeddings = self.decoder.embed(previous_ids, view, mode, is_first=target.positions == 0)
        source = EncodedSource(view, key_values, view.mask(source_view, mode.dtype))
        causal_mask = view.mask(view, mode.dtype, causal=True)
        return embeddings, self.decoder(embeddings, view, causal_mask, mode, source)

    def start(self, sources: Sides, hypotheses: int, mode: Mode, room: int = 0) -> tuple[SourceCache, list[KeyValues]]:
        """Begins a search by encoding `sources`, whose grids have one sentence in each row.

        Returns their cache, and each decoder layer's empty past [sentences * hypotheses, heads, room, depth].
        A search with fixed shapes asks for `room`; otherwise the past grows with each step.
        """
        view, key_values = self._encode(sources, mode)
        rows = tf.shape(view.side.grid)[0] * hypotheses
        past = tf.nest.map_structure(
            lambda x: tf.zeros([rows, self.hp.num_heads, room, x.shape[3]], x.dtype), key_values
        )
        return SourceCache(key_values, view.padding_bias(mode.dtype), self.source_ids(view.side)), past

    def source_ids(self, source: Side) -> tf.Tensor:
        """Returns the grid of ids [rows, length] that `predict` gets as its `source_ids`."""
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
        """Predicts the token at `position` from the last `ids` [sentences, hypotheses].

        `past` has a row for each `live` hypothesis. Returns the logits [live, vocabulary], the past with this step
        added, and the attention to the source [sentences, hypotheses, source length], as `mean_attention` gives it.
        """
        view = StepView(position, self.hp.num_heads)
        source = EncodedSource(BeamView(view, live), cache.key_values, AttentionMask(cache.padding_bias))
        embeddings = self.decoder.embed(live.pick(ids), view, mode, is_first=position == 0)
        mask = view.mask(past[0].key.shape[2], mode.dtype)
        output = self.decoder(embeddings, view, mask, mode, source, past)
        logits = self.predict(embeddings, output, cache.ids, live.cells, mode)
        return logits, output.key_values, mean_attention(output)

    def predict(
        self, embeddings: tf.Tensor, output: StackOutput, source_ids: tf.Tensor, cells: tf.Tensor, mode: Mode
    ) -> tf.Tensor:
        """Returns the logits [tokens, vocabulary] for the decoder's `output`.

        The other arguments serve a subclass that copies from the source. The decoder read `embeddings` [tokens, width].
        Its tokens lie in the `cells` [tokens] of a grid, whose rows attend to those of `source_ids` [rows, length].
        """
        return self.output.logits(self.project(output.x, mode), mode)

    def _encode(self, sources: Sides, mode: Mode) -> tuple[GridView, list[KeyValues]]:
        """Runs the encoder. Returns the source's view, and its keys and values for each of the decoder's layers."""
        words, *factors = sources
        view = GridView(words, self.hp.num_heads)
        x = self.encoder.embed(words.ids, view, mode, factors=[factor.ids for factor in factors])
        x = self.encoder(x, view, view.mask(view, mode.dtype), mode).x
        return view, [layer.cross_attention.key_values(x, view, mode) for layer in self.decoder.layers]


def mean_attention(output: StackOutput) -> tf.Tensor:
    """Returns the last layer's attention to the source as a mean over its heads, in float32 [rows, queries, keys]."""
    return tf.reduce_mean(tf.cast(output.attention_probs, tf.float32), 1)
