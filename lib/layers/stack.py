"""Embeddings and layers: an encoder, a decoder or a language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.voc import BOS
from ..settings.model import ModelHp
from .attention import Attention, AttentionMask, AttentionShape, KeyValues, View
from .basic import Dense, Dropout, FeedForward, Norm, Residual
from .mode import Mode
from .weights import Scope


@dataclass(frozen=True)
class Source:
    """The encoded source as a decoder sees it, with a memory for each of its layers."""

    view: View  # Of the decoder's tokens.
    memories: Sequence[KeyValues]
    sight: AttentionMask


class Output(NamedTuple):
    x: Any  # [tokens, width]
    memories: list[KeyValues]  # Each layer's, with its past before it.
    context: Any  # [tokens, width]: what the last layer's attention took from the source, if there is one.
    shares: Any  # [rows, heads, queries, keys]: that attention's.


class Layer:
    """Self-attention, then attention to the source if there is one, then feed-forward."""

    def __init__(self, scope: Scope, hp: ModelHp, has_source: bool) -> None:
        shape = AttentionShape(
            hp.hid_size, hp.num_heads, hp.key_size, hp.value_size, hp.dense_bias, hp.attn_dropout, hp.attn_value_dropout
        )
        self.own = Attention(scope / "self", shape, hp.rotary_base)
        if has_source:
            self.cross = Attention(scope / "cross", shape)
        self.ffn = FeedForward(scope / "ffn", hp.hid_size, hp.ff_size, hp.ffn_type, hp.dense_bias, hp.relu_dropout)
        self.wrap = {
            name: Residual(scope / name, hp.hid_size, hp.res_steps, hp.res_dropout, hp.norm_epsilon)
            for name in (("self", "cross", "ffn") if has_source else ("self", "ffn"))
        }


class Stack:
    def __init__(
        self, scope: Scope, hp: ModelHp, table: tf.Variable, depth: int, has_source: bool, factors: Sequence[int] = ()
    ) -> None:
        """`factors` are the sizes of further vocabularies, whose embeddings are added to the tokens'."""
        self.hp, self.table = hp, table
        self.factors = [(scope / f"factor-{n}").table(size, hp.emb_size) for n, size in enumerate(factors, 1)]
        self.bias = (scope / "embedding").bias(hp.emb_size) if hp.inp_emb_bias and not has_source else None
        self.widen = Dense(scope / "widen", hp.emb_size, hp.hid_size, False) if hp.emb_size != hp.hid_size else None
        # Unscaled embeddings are small beside the positions, and would drown in the noise of dropping those.
        rate = hp.res_dropout * hp.rescale_emb if hp.emb_dropout is None else hp.emb_dropout
        self.dropout = Dropout(scope / "embedding", rate)
        self.layers = [Layer(scope / index, hp, has_source) for index in range(depth)]
        self.norm = Norm(scope / "norm", hp.hid_size, hp.norm_epsilon) if hp.normalize_out else None

    def embed(
        self, ids: tf.Tensor, view: View, mode: Mode, is_first: Any = None, factors: Sequence[tf.Tensor] = ()
    ) -> tf.Tensor:
        """Where `is_first`, the decoder has no previous token, and reads zeros or else BOS."""
        if self.hp.start_from_bos and is_first is not None:
            ids, is_first = tf.where(is_first, BOS, ids), None
        scale = self.hp.emb_size**0.5 if self.hp.rescale_emb else 1.0
        x = tf.gather(mode.exact(self.table), ids)
        for table, values in zip(self.factors, factors, strict=True):
            x += tf.gather(mode.exact(table), values)
        x *= scale if is_first is None else tf.where(is_first, 0.0, scale)[..., None]
        x = tf.cast(x if self.bias is None else x + mode.exact(self.bias), mode.dtype)
        x = self.widen(x, mode) if self.widen else x
        return self.dropout(x + view.sinusoids(self.hp.frequencies, mode.dtype), view.keys, mode)

    def __call__(
        self,
        x: tf.Tensor,
        view: View,
        sight: AttentionMask,
        mode: Mode,
        source: Source | None = None,
        past: Sequence[KeyValues] = (),
    ) -> Output:
        memories: list[KeyValues] = []
        context = shares = None

        def attend_to_self(y: tf.Tensor) -> tf.Tensor:
            memory = layer.own.remember(y, view, mode)
            if past:
                memory = KeyValues(*(tf.concat(parts, 2) for parts in zip(past[index], memory)))
            memories.append(memory)
            return layer.own(y, view, memory, sight, mode)[0]

        def attend_to_source(y: tf.Tensor) -> tf.Tensor:
            nonlocal context, shares
            assert source
            context, shares = layer.cross(y, source.view, source.memories[index], source.sight, mode)
            return context

        def feed_forward(y: tf.Tensor) -> tf.Tensor:
            return layer.ffn(y, view.keys, mode)

        sublayers = {"self": attend_to_self, "cross": attend_to_source, "ffn": feed_forward}
        for index in range(len(self.layers)):
            layer = self.layers[index]
            for name, wrap in layer.wrap.items():
                x = wrap(x, sublayers[name], view.keys, mode)
        return Output(self.norm(x, mode) if self.norm else x, memories, context, shares)
