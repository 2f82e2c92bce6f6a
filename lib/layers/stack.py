"""A stack of embeddings and Transformer layers, which serves as an encoder, a decoder or a language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.voc import BOS
from ..settings.model import ModelHp
from .attention import Attention, AttentionSettings, KeyValues
from .basic import Dense, Dropout, FeedForward, Norm, Residual
from .gates import ConcreteGates, FixedGates, Gates
from .mode import Mode
from .views import AttentionMask, View
from .weights import Scope


@dataclass(frozen=True)
class EncodedSource:
    """All that a decoder needs in order to attend to the source."""

    query_view: View  # This lays the decoder's tokens out in the source's rows.
    key_values: Sequence[KeyValues]  # Each of the decoder's layers has its own.
    mask: AttentionMask


class StackOutput(NamedTuple):
    """The result of a pass through a stack. Without a source, `context` and `attention_probs` are None."""

    x: Any  # [tokens, width]: the final states.
    key_values: list[KeyValues]  # Each layer's for self-attention, with any past ones before the new.
    context: Any  # [tokens, width]: the output of the last layer's attention to the source.
    attention_probs: Any  # [rows, heads, queries, keys]: the probabilities of that attention.


class Layer:
    """Holds one layer's sublayers: self-attention, attention to the source if there is one, and feed-forward."""

    def __init__(self, scope: Scope, hp: ModelHp, has_source: bool) -> None:
        settings = AttentionSettings(
            width=hp.hid_size,
            heads=hp.num_heads,
            key_width=hp.key_size,
            value_width=hp.value_size,
            bias=hp.dense_bias,
            dropout=hp.attn_dropout,
            value_dropout=hp.attn_value_dropout,
        )
        self.self_attention = Attention(scope / "self", settings, hp.rotary_base, _gates(scope / "self", hp))
        if has_source:
            self.cross_attention = Attention(scope / "cross", settings, gates=_gates(scope / "cross", hp))
        self.ffn = FeedForward(scope / "ffn", hp.hid_size, hp.ff_size, hp.ffn_type, hp.dense_bias, hp.relu_dropout)
        sublayer_names = ("self", "cross", "ffn") if has_source else ("self", "ffn")
        self.residuals = {
            name: Residual(scope / name, hp.hid_size, hp.res_steps, hp.res_dropout, hp.norm_epsilon)
            for name in sublayer_names
        }


class Stack:
    """A stack embeds ids with `embed`, and a call runs the embeddings through its layers."""

    def __init__(
        self,
        scope: Scope,
        hp: ModelHp,
        table: tf.Variable,
        num_layers: int,
        has_source: bool,
        factor_sizes: Sequence[int] = (),
    ) -> None:
        """Builds the stack around an embedding `table` [vocabulary, emb_size], which others may share.

        `factor_sizes` are the sizes of further vocabularies, whose embeddings are added to the tokens'.
        """
        self.hp = hp
        self.table = table
        self.factor_tables = [
            (scope / f"factor-{number}").table(size, hp.emb_size) for number, size in enumerate(factor_sizes, 1)
        ]
        self.bias = (scope / "embedding").bias(hp.emb_size) if hp.inp_emb_bias and not has_source else None
        widens = hp.emb_size != hp.hid_size
        self.widen = Dense(scope / "widen", hp.emb_size, hp.hid_size, bias=False) if widens else None
        self.dropout = Dropout(scope / "embedding", _embedding_dropout_rate(hp))
        self.layers = [Layer(scope / index, hp, has_source) for index in range(num_layers)]
        self.norm = Norm(scope / "norm", hp.hid_size, hp.norm_epsilon) if hp.normalize_out else None

    def embed(
        self, ids: tf.Tensor, view: View, mode: Mode, is_first: Any = None, factors: Sequence[tf.Tensor] = ()
    ) -> tf.Tensor:
        """Returns the embeddings [tokens, hid_size] of `ids` and `factors`, each [tokens], with their positions.

        Where `is_first` holds, a decoder has no previous token. It reads zeros there, or BOS with hp `start_from_bos`.
        """
        reads_zeros = is_first
        if self.hp.start_from_bos and is_first is not None:
            ids = tf.where(is_first, BOS, ids)
            reads_zeros = None
        x = tf.gather(mode.exact(self.table), ids)
        for table, factor_ids in zip(self.factor_tables, factors, strict=True):
            x += tf.gather(mode.exact(table), factor_ids)
        scale = self.hp.emb_size**0.5 if self.hp.rescale_emb else 1.0
        x *= scale if reads_zeros is None else tf.where(reads_zeros, 0.0, scale)[..., None]
        if self.bias is not None:
            x += mode.exact(self.bias)
        x = tf.cast(x, mode.dtype)
        if self.widen:
            x = self.widen(x, mode)
        x += view.sinusoids(self.hp.frequencies, mode.dtype)
        return self.dropout(x, view.dropout_keys, mode)

    def __call__(
        self,
        x: tf.Tensor,
        view: View,
        mask: AttentionMask,
        mode: Mode,
        source: EncodedSource | None = None,
        past: Sequence[KeyValues] = (),
    ) -> StackOutput:
        """Runs `x` [tokens, hid_size] through the layers, with `mask` on their self-attention.

        In a search, `past` has each layer's keys and values from the earlier steps.
        """
        all_key_values: list[KeyValues] = []
        context = attention_probs = None

        # These three read `index` and `layer` from the loop below.
        def attend_to_self(y: tf.Tensor) -> tf.Tensor:
            key_values = layer.self_attention.key_values(y, view, mode)
            if past:
                key_values = _append(past[index], key_values)
            all_key_values.append(key_values)
            output, _ = layer.self_attention(y, view, key_values, mask, mode)
            return output

        def attend_to_source(y: tf.Tensor) -> tf.Tensor:
            nonlocal context, attention_probs
            assert source
            key_values = source.key_values[index]
            context, attention_probs = layer.cross_attention(y, source.query_view, key_values, source.mask, mode)
            return context

        def feed_forward(y: tf.Tensor) -> tf.Tensor:
            return layer.ffn(y, view.dropout_keys, mode)

        sublayers = {"self": attend_to_self, "cross": attend_to_source, "ffn": feed_forward}
        for index in range(len(self.layers)):
            layer = self.layers[index]
            for name, residual in layer.residuals.items():
                x = residual(x, sublayers[name], view.dropout_keys, mode)
        if self.norm:
            x = self.norm(x, mode)
        return StackOutput(x, all_key_values, context, attention_probs)


def _gates(scope: Scope, hp: ModelHp) -> Gates | None:
    """Makes the gates of the attention layer whose weights lie in `scope`, if the hp give it any."""
    for layer in hp.gated_layers:
        if f"/{scope.path}".endswith(f"/{layer.path}/"):
            return FixedGates(layer.alive) if layer.alive else ConcreteGates(scope / "gates", hp.num_heads)
    return None


def _embedding_dropout_rate(hp: ModelHp) -> float:
    if hp.emb_dropout is not None:
        return hp.emb_dropout
    # Unscaled embeddings are small beside the positions, and would drown in the noise of dropping those.
    return hp.res_dropout if hp.rescale_emb else 0.0


def _append(past: KeyValues, new: KeyValues) -> KeyValues:
    """Joins keys and values [rows, heads, length, depth] along their length."""
    return KeyValues(tf.concat([past.key, new.key], 2), tf.concat([past.value, new.value], 2))
