"""Writes our Transformer as a CTranslate2 model, for `nmt export` and for the engine. This needs no TensorFlow."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ....data.ragged import Array
from ....data.voc import BOS, EOS, SPECIALS, UNK
from ....errors import UsageError, missing_extra
from ...loading import LoadedWeights
from ..spec import TranslationSpec

_SPECIALS = ("<s>", "</s>", "<unk>")  # These are CTranslate2's names for BOS, EOS and UNK.
_PRE_NORM = "nla"  # This is hp `res_steps` without its dropout: norm, layer, add.
_POST_NORM = "lan"
_ACTIVATIONS = {"conv_relu": "RELU", "swiglu": "SWISH", "swish": "SWISH", "gelu": "GELU"}
_MIN_POSITIONS = 2048
_BANNED_BIAS = -3e4  # It leaves a token no probability, and is finite in float16 too.


def _steps_without_dropout(spec: TranslationSpec) -> str:
    return spec.hp.res_steps.replace("d", "")


def check_convertible(spec: TranslationSpec) -> None:
    """Refuses a model that CTranslate2 cannot run, and an installation that lacks CTranslate2."""
    hp = spec.hp
    steps = _steps_without_dropout(spec)
    has_other_steps = steps not in (_PRE_NORM, _POST_NORM)
    obstacles = {
        f"it has no {spec.kind}": spec.kind != "transformer",
        "factors are not converted": spec.factors,
        f"its layers are pre-norm (nlda) or post-norm (ldan), not res_steps {hp.res_steps}": has_other_steps,
        "its attention needs key_size and value_size equal to hid_size": {hp.key_size, hp.value_size} != {hp.hid_size},
        "it cannot add sinusoidal to rotary positions in a post-norm model": hp.rotary_base and steps == _POST_NORM,
    }
    for obstacle, is_met in obstacles.items():
        if is_met:
            raise UsageError(f"CTranslate2 cannot run this model: {obstacle}; a SavedModel or the default engine can")
    if not find_spec("ctranslate2"):
        raise missing_extra("CTranslate2", "ctranslate2")


def token_names(spec: TranslationSpec) -> list[list[str]]:
    """Returns the source's and the target's tokens as CTranslate2 names them, in the order of their ids.

    It knows tokens by their text, so a special one that a word also spells gets a space.
    """
    source, target = (voc.tokens[len(SPECIALS) :] for voc in (spec.source, spec.target))
    specials = [f"{name} " if name in source or name in target else name for name in _SPECIALS]
    return [specials + source, specials + target]


def max_positions(spec: TranslationSpec) -> int:
    """Returns the length of the longest source or translation that the converted model takes."""
    longest_source = 2 * spec.typical_length + 1  # Longer lines are cut into pieces.
    longest_translation = spec.hp.length_limits(longest_source)[1]
    return max(_MIN_POSITIONS, 2 * longest_source + 6, longest_translation)


def write_model(loaded: LoadedWeights[TranslationSpec], folder: Path, int8: bool) -> None:
    """Writes the weights and the vocabularies into `folder`, which `ctranslate2.Translator` can then load."""
    check_convertible(loaded.spec)
    from ctranslate2 import specs

    loaded = loaded.without_gates()
    try:
        model = specs.TransformerSpec(*(_Stack(loaded, side, specs).spec for side in ("encoder", "decoder")))
    except KeyError as error:
        raise UsageError(f"{loaded.path} does not fit: {error.args[0]} is missing") from None
    source, target = token_names(loaded.spec)
    model.register_source_vocabulary(source)
    model.register_target_vocabulary(target)
    config = model.config
    config.bos_token = config.decoder_start_token = target[BOS]
    config.eos_token = target[EOS]
    config.unk_token = target[UNK]
    config.add_source_eos = True
    config.layer_norm_epsilon = loaded.spec.hp.norm_epsilon
    model.validate()
    model.optimize("int8" if int8 else None)
    model.save(str(folder))


class _Stack:
    """Builds `spec`, CTranslate2's specification of the encoder or the decoder, and fills it with our weights.

    `specs` is the module `ctranslate2.specs`. Its matrices are [outputs, inputs], the transpose of our kernels.
    """

    def __init__(self, loaded: LoadedWeights[TranslationSpec], side: str, specs: Any) -> None:
        self.hp = hp = loaded.spec.hp
        self.weights = loaded.weights
        self.side = side
        self.is_decoder = side == "decoder"
        self.voc_size = len(loaded.spec.target if self.is_decoder else loaded.spec.source)
        self.spec = spec = self._empty_spec(specs, is_pre_norm=_steps_without_dropout(loaded.spec) == _PRE_NORM)
        for index, layer in enumerate(spec.layer):
            self._fill_layer(layer, f"{side}/{index}")
        if hp.rotary_base:  # CTranslate2 adds no sinusoids if the first layer is rotary.
            spec.layer.insert(0, self._idle_layer(type(spec.layer[0])))
        # The specification admits no new attributes, but the runtime reads these two wherever they are.
        if hp.normalize_out:
            vars(spec)["layer_norm"] = specs.common_spec.LayerNormSpec()
            self._fill_norm(spec.layer_norm, side)
        vars(spec)["position_encodings"] = specs.transformer_spec.PositionEncoderSpec()
        spec.position_encodings.encodings = self._sinusoids(max_positions(loaded.spec))
        self._fill_tables()

    def _empty_spec(self, specs: Any, is_pre_norm: bool) -> Any:
        hp = self.hp
        options = {
            "pre_norm": is_pre_norm,
            "no_final_norm": True,
            "activation": specs.Activation[_ACTIVATIONS[hp.ffn_type]],
            "ffn_glu": hp.ffn_type == "swiglu",
        }
        if hp.rotary_base:
            options |= {"rotary_dim": 0, "rotary_interleave": False, "rotary_base": hp.rotary_base}
        if self.is_decoder:  # With 0 alignment heads, the attention that it returns is the mean of all.
            return specs.TransformerDecoderSpec(hp.num_layers_dec, hp.num_heads, alignment_heads=0, **options)
        return specs.TransformerEncoderSpec(hp.num_layers_enc, hp.num_heads, **options)

    def _sinusoids(self, count: int) -> Array:
        """Returns position encodings [count, hid_size]. They take in the embedding's bias, which has no other place."""
        angles = np.arange(count, dtype=np.float32)[:, None] * self.hp.frequencies.astype(np.float32)
        sinusoids = np.concatenate([np.sin(angles), np.cos(angles)], 1)
        if self.hp.inp_emb_bias and not self.is_decoder:
            sinusoids += self._widened(self.weights["encoder/embedding/bias"])
        return sinusoids

    def _widened(self, x: Array) -> Array:
        """Projects [..., emb_size] to [..., hid_size] in advance, as CTranslate2 has one width for both."""
        return x if self.hp.emb_size == self.hp.hid_size else x @ self.weights[f"{self.side}/widen/kernel"]

    def _fill_tables(self) -> None:
        hp = self.hp
        spec = self.spec
        table = self.weights["embedding/table" if hp.share_emb else f"{self.side}/embedding/table"][: self.voc_size]
        embeddings = spec.embeddings if self.is_decoder else spec.embeddings[0]
        embeddings.weight = self._widened(table)
        spec.scale_embeddings = hp.emb_size**0.5 if hp.rescale_emb else False
        if self.is_decoder:
            spec.start_from_zero_embedding = not hp.start_from_bos
            self._fill_output(spec.projection, table)

    def _fill_output(self, projection: Any, embedding_table: Array) -> None:
        """Fills the layer that gives the logits. With hp `dwwt` it is tied to the decoder's `embedding_table`."""
        hp = self.hp
        table = embedding_table if hp.dwwt else self.weights["output/table"]
        narrows = hp.dwwt and hp.emb_size != hp.hid_size
        projection.weight = table @ self.weights["output/narrow/kernel"].T if narrows else table
        if hp.loss_bias or hp.is_bos_banned:
            bias = self.weights["output/bias"].copy() if hp.loss_bias else np.zeros(self.voc_size, np.float32)
            if hp.is_bos_banned:
                bias[BOS] = _BANNED_BIAS
            projection.bias = bias

    def _fill_layer(self, layer: Any, path: str) -> None:
        self._fill_attention(layer.self_attention, f"{path}/self", ["query", "key", "value"], ["output"])
        if self.is_decoder:
            self._fill_attention(layer.attention, f"{path}/cross", ["query"], ["key", "value"], ["output"])
        is_gated = self.hp.ffn_type == "swiglu"
        self._fill_norm(layer.ffn.layer_norm, f"{path}/ffn")
        self._fill_dense(layer.ffn.linear_0, f"{path}/ffn", ["gate" if is_gated else "expand"])
        self._fill_dense(layer.ffn.linear_1, f"{path}/ffn", ["output"])
        if is_gated:
            self._fill_dense(layer.ffn.linear_0_noact, f"{path}/ffn", ["expand"])

    def _idle_layer(self, layer_class: Any) -> Any:
        """Returns a pre-norm layer that adds zero, as narrow as a layer can be: one unit for each head."""
        width = self.hp.hid_size
        heads = self.hp.num_heads
        layer = layer_class(head_dim=1)

        def fill_with_zeros(sublayer: Any, linears: list[Any], inner_sizes: list[int]) -> None:
            sublayer.layer_norm.gamma = sublayer.layer_norm.beta = np.zeros(width, np.float32)
            *input_linears, output_linear = linears
            for linear, size in zip(input_linears, inner_sizes):
                linear.weight = np.zeros((size, width), np.float32)
            output_linear.weight = np.zeros((width, heads), np.float32)

        fill_with_zeros(layer.self_attention, layer.self_attention.linear, [3 * heads])
        if self.is_decoder:
            fill_with_zeros(layer.attention, layer.attention.linear, [heads, 2 * heads])
        fill_with_zeros(layer.ffn, [layer.ffn.linear_0, layer.ffn.linear_1], [heads])
        return layer

    def _fill_attention(self, attention: Any, path: str, *groups: list[str]) -> None:
        """Each of the `groups` names those of our projections that CTranslate2 fuses into one matrix."""
        self._fill_norm(attention.layer_norm, path)
        for linear, names in zip(attention.linear, groups):
            self._fill_dense(linear, path, names)

    def _fill_dense(self, linear: Any, path: str, names: list[str]) -> None:
        linear.weight = np.concatenate([self.weights[f"{path}/{name}/kernel"].T for name in names])
        if self.hp.dense_bias:
            linear.bias = np.concatenate([self.weights[f"{path}/{name}/bias"] for name in names])

    def _fill_norm(self, norm: Any, path: str) -> None:
        norm.gamma = self.weights[f"{path}/norm/scale"]
        norm.beta = self.weights[f"{path}/norm/bias"]
