"""The Transformer. Training, scoring and cached decoding run the same layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ....data.packing import Side
from ....data.voc import BOS
from ....layers.attention import Attention, AttentionShape, BeamView, GridView, Live, Memory, Sight, StepView, View
from ....layers.basic import Dense, Dropout, FeedForward, Norm, Residual
from ....layers.loss import OutputLayer
from ....layers.mode import Mode
from ....layers.weights import Scope
from ..hp import Hp


@dataclass(frozen=True)
class Source:
    """The encoded source as a decoder sees it, with a memory for each of its layers."""

    view: View  # Of the decoder's tokens.
    memories: Sequence[Memory]
    sight: Sight


class SourceCache(NamedTuple):
    """What decoding keeps for each sentence, along the first axis."""

    memories: list[Memory]
    bias: Any


class Layer:
    """Self-attention, then attention to the source if this is a decoder layer, then feed-forward."""

    def __init__(self, scope: Scope, hp: Hp, is_decoder: bool) -> None:
        shape = AttentionShape(
            hp.hid_size, hp.num_heads, hp.key_size, hp.value_size, hp.dense_bias, hp.attn_dropout, hp.attn_value_dropout
        )
        self.own = Attention(scope / "self", shape, hp.rotary_base)
        if is_decoder:
            self.cross = Attention(scope / "cross", shape)
        self.ffn = FeedForward(scope / "ffn", hp.hid_size, hp.ff_size, hp.ffn_type, hp.dense_bias, hp.relu_dropout)
        self.wrap = {
            name: Residual(scope / name, hp.hid_size, hp.res_steps, hp.res_dropout, hp.norm_epsilon)
            for name in (("self", "cross", "ffn") if is_decoder else ("self", "ffn"))
        }


class Stack:
    """Embeddings, layers and the closing norm of the encoder or the decoder."""

    def __init__(self, scope: Scope, hp: Hp, table: tf.Variable, is_decoder: bool) -> None:
        self.hp, self.table = hp, table
        self.bias = (scope / "embedding").bias(hp.emb_size) if hp.inp_emb_bias and not is_decoder else None
        self.widen = Dense(scope / "widen", hp.emb_size, hp.hid_size, False) if hp.emb_size != hp.hid_size else None
        # Unscaled embeddings are small beside the positions, and would drown in the noise of dropping those.
        rate = hp.res_dropout * hp.rescale_emb if hp.emb_dropout is None else hp.emb_dropout
        self.dropout = Dropout(scope / "embedding", rate)
        depth = hp.num_layers_dec if is_decoder else hp.num_layers_enc
        self.layers = [Layer(scope / index, hp, is_decoder) for index in range(depth)]
        self.norm = Norm(scope / "norm", hp.hid_size, hp.norm_epsilon) if hp.normalize_out else None

    def embed(self, ids: tf.Tensor, view: View, mode: Mode, is_first: tf.Tensor | None = None) -> tf.Tensor:
        """Where `is_first`, the decoder has no previous token, and reads zeros or else BOS."""
        if self.hp.start_from_bos and is_first is not None:
            ids, is_first = tf.where(is_first, BOS, ids), None
        scale = self.hp.emb_size**0.5 if self.hp.rescale_emb else 1.0
        x = tf.gather(mode.exact(self.table), ids)
        x *= scale if is_first is None else tf.where(is_first, 0.0, scale)[..., None]
        x = tf.cast(x if self.bias is None else x + mode.exact(self.bias), mode.dtype)
        x = self.widen(x, mode) if self.widen else x
        return self.dropout(x + view.waves(self.hp.frequencies, mode.dtype), view.keys, mode)

    def __call__(
        self,
        x: tf.Tensor,
        view: View,
        sight: Sight,
        mode: Mode,
        source: Source | None = None,
        past: Sequence[Memory] = (),
    ) -> tuple[tf.Tensor, list[Memory], tf.Tensor | None]:
        """The output, each layer's memory with `past` before it, and the last layer's shares of the source."""
        memories: list[Memory] = []
        shares = None

        def attend_to_self(y: tf.Tensor) -> tf.Tensor:
            memory = layer.own.remember(y, view, mode)
            if past:
                memory = Memory(*(tf.concat(parts, 2) for parts in zip(past[index], memory)))
            memories.append(memory)
            return layer.own(y, view, memory, sight, mode)[0]

        def attend_to_source(y: tf.Tensor) -> tf.Tensor:
            nonlocal shares
            assert source
            y, shares = layer.cross(y, source.view, source.memories[index], source.sight, mode)
            return y

        def feed_forward(y: tf.Tensor) -> tf.Tensor:
            return layer.ffn(y, view.keys, mode)

        sublayers = {"self": attend_to_self, "cross": attend_to_source, "ffn": feed_forward}
        for index in range(len(self.layers)):
            layer = self.layers[index]
            for name, wrap in layer.wrap.items():
                x = wrap(x, sublayers[name], view.keys, mode)
        return self.norm(x, mode) if self.norm else x, memories, shares


class Transformer:
    def __init__(self, hp: Hp, source_size: int, target_size: int, seed: int = 0) -> None:
        self.hp, self.source_size, self.target_size = hp, source_size, target_size
        scope = Scope(seed)
        if hp.share_emb:
            source = target = (scope / "embedding").table(max(source_size, target_size), hp.emb_size)
        else:
            source = (scope / "encoder/embedding").table(source_size, hp.emb_size)
            target = (scope / "decoder/embedding").table(target_size, hp.emb_size)
        self.encoder = Stack(scope / "encoder", hp, source, is_decoder=False)
        self.decoder = Stack(scope / "decoder", hp, target, is_decoder=True)
        narrows = hp.dwwt and hp.emb_size != hp.hid_size
        self.narrow = Dense(scope / "output/narrow", hp.hid_size, hp.emb_size, False) if narrows else None
        table = target if hp.dwwt else (scope / "output").table(target_size, hp.hid_size)
        self.output = OutputLayer(table, (scope / "output").bias(target_size) if hp.loss_bias else None, target_size)
        self.weights = scope.weights

    def __call__(self, source: Side, target: Side, mode: Mode) -> tf.Tensor:
        """What the output layer reads to predict each target token: [tokens, width]."""
        source_view, memories = self._encode(source, mode)
        view = GridView(target, self.hp.num_heads)
        previous = tf.concat([target.ids[:1], target.ids[:-1]], 0)
        x = self.decoder.embed(previous, view, mode, is_first=target.positions == 0)
        seen = Source(view, memories, view.sight(source_view, mode.dtype))
        x, _, _ = self.decoder(x, view, view.sight(view, mode.dtype, causal=True), mode, seen)
        return self.narrow(x, mode) if self.narrow else x

    def logits(self, source: Side, target: Side, mode: Mode) -> tf.Tensor:
        """Float32 [target tokens, vocabulary]."""
        return self.output.logits(self(source, target, mode), mode)

    def start(self, source: Side, hypotheses: int, mode: Mode) -> tuple[SourceCache, list[Memory]]:
        """Encodes a grid with one sentence in each row. Returns it with the hypotheses' empty past."""
        view, memories = self._encode(source, mode)
        rows = tf.shape(source.grid)[0] * hypotheses
        past = tf.nest.map_structure(lambda x: tf.zeros([rows, self.hp.num_heads, 0, x.shape[3]], x.dtype), memories)
        return SourceCache(memories, view.real_tokens_bias(mode.dtype)), past

    def step(
        self,
        ids: tf.Tensor,
        position: tf.Tensor,
        cache: SourceCache,
        past: list[Memory],
        mode: Mode,
        live: Live | None = None,
    ) -> tuple[tf.Tensor, list[Memory], tf.Tensor]:
        """Reads the last ids [sentences, hypotheses]. `past` has a row for each `live` one; by default all are.

        Returns logits [live, vocabulary], the longer past, and the attention to the source, as a mean
        over the last layer's heads: [sentences, hypotheses, source length].
        """
        view, live = StepView(position, self.hp.num_heads), live or Live.of(tf.ones_like(ids, tf.bool))
        seen = Source(BeamView(view, live), cache.memories, Sight(cache.bias))
        x = self.decoder.embed(live.pick(ids), view, mode, is_first=position == 0)
        x, past, shares = self.decoder(x, view, Sight(), mode, seen, past)
        logits = self.output.logits(self.narrow(x, mode) if self.narrow else x, mode)
        return logits, past, tf.reduce_mean(tf.cast(shares, tf.float32), 1)

    def _encode(self, source: Side, mode: Mode) -> tuple[GridView, list[Memory]]:
        view = GridView(source, self.hp.num_heads)
        x, _, _ = self.encoder(self.encoder.embed(source.ids, view, mode), view, view.sight(view, mode.dtype), mode)
        return view, [layer.cross.remember(x, view, mode) for layer in self.decoder.layers]
