"""Defines the hyperparameters that all Transformers share, and the options of a problem and of each model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError
from . import schema
from .heads import PLACES, AliveHeads, AttentionType, GatedLayer, PruningOptions, list_gated_layers
from .layering import DEPTHS, WIDTHS, override_hp
from .risk import RiskOptions
from .schema import setting

_SINUSOID_BASE = 1e4


@dataclass(frozen=True)
class Architecture:
    """The hyperparameters that decide which weights a model has and what it computes with them."""

    TITLE: ClassVar[str] = "Architecture: fixed once a run has begun"

    hid_size: int = setting(0, "The model's width. Required.", least=2)
    emb_size: int = setting(0, "Width of the embeddings, if not hid_size.")
    key_size: int = setting(0, "Width of queries and keys over all heads, if not hid_size.")
    value_size: int = setting(0, "Width of the values, if not hid_size.")
    ff_size: int = setting(0, "Inner width of the feed-forward layers, if not hid_size.")
    ffn_type: Literal["conv_relu", "swiglu", "swish", "gelu"] = setting(
        "conv_relu", "The feed-forward layers' activation; swiglu is gated."
    )
    num_layers: int = setting(6, "Layers in each stack.", least=1)
    num_layers_enc: int = setting(0, "Encoder layers, if not num_layers.")
    num_layers_dec: int = setting(0, "Decoder layers, if not num_layers.")
    num_heads: int = setting(8, "Attention heads.", least=1)
    res_steps: str = setting("ldan", "Order of layer, dropout, add and norm; nlda is pre-norm.")
    normalize_out: bool = setting(False, "End each stack with a norm.")
    rescale_emb: bool = setting(False, "Multiply embeddings by the root of their width.")
    inp_emb_bias: bool = setting(False, "Add a bias to the source embeddings.")
    share_emb: bool = setting(False, "One embedding table for both sides.")
    dwwt: bool = setting(False, "The output layer is the target embedding table.")
    loss_bias: bool = setting(False, "Give the output layer a bias.")
    dense_bias: bool = setting(True, "Give the other dense layers biases.")
    rotary_base: float = setting(0.0, "Add rotary positions with this base to self-attention.")
    sinusoids: Literal["original", "marian"] = setting("original", "Whose frequencies the position signal has.")
    norm_epsilon: float = setting(1e-6, "Added to the variance in each norm.", least=1e-12)
    start_from_bos: bool = setting(False, "The decoder's first input is the embedding of _BOS_, not zeros.")
    ban_bos: bool | None = setting(
        None, "Never predict _BOS_, OPUS-MT's <pad>. Unless given, on with start_from_bos and marian sinusoids."
    )
    concrete_heads: list[AttentionType] = setting([], "Of enc-self, dec-self and dec-enc, those with learnt gates.")
    alive_heads: AliveHeads = setting({}, "{type of attention: for each layer, a list of 1 or 0 for each head}.")

    @property
    def is_bos_banned(self) -> bool:
        """Whether _BOS_ is removed before normalising. An imported Marian model that does not say gets the ban."""
        if self.ban_bos is None:
            return self.start_from_bos and self.sinusoids == "marian"
        return self.ban_bos

    @property
    def frequencies(self) -> NDArray[np.float64]:
        """The angular frequencies of the sinusoidal positions, as [hid_size / 2]."""
        half = self.hid_size // 2
        steps = half if self.sinusoids == "marian" else max(1, half - 1)
        return _SINUSOID_BASE ** (-np.arange(half) / steps)


@dataclass(frozen=True)
class Regularisation:
    """The hyperparameters that act only in training: dropout, label smoothing and R-Drop."""

    TITLE: ClassVar[str] = "Regularisation"

    res_dropout: float = setting(0.1, "Dropout on sublayers' outputs.", below=1)
    emb_dropout: float | None = setting(
        None, "Dropout on embeddings, if not res_dropout (0 without rescale_emb).", below=1
    )
    attn_dropout: float = setting(0.0, "Dropout on the attention's probabilities.", below=1)
    attn_value_dropout: float = setting(0.0, "Dropout on the attention's values.", below=1)
    relu_dropout: float = setting(0.0, "Dropout inside the feed-forward layers.", below=1)
    label_smoothing: float = setting(0.0, "Probability shared between the wrong tokens.", below=1)
    r_drop: float = setting(
        0.0, "R-Drop: run each batch twice, and add this times both KL directions to the two losses."
    )


@dataclass(frozen=True)
class Custom:
    """The hyperparameter that carries values to a user's own model class, unchecked."""

    TITLE: ClassVar[str] = "Your own model"

    custom: dict[str, Any] = setting({}, "Values for your class to read.")


@dataclass(frozen=True)
class ModelHp(Custom, Regularisation, Architecture):
    """The keys of `hp` that every model has. Widths and depths left at 0 become `hid_size` and `num_layers`."""

    ATTENTION_TYPES: ClassVar[tuple[str, ...]] = tuple(PLACES)

    def __post_init__(self) -> None:
        if not self.hid_size or self.hid_size % 2:
            raise UsageError("hp needs an even hid_size")
        for name in WIDTHS:
            object.__setattr__(self, name, getattr(self, name) or self.hid_size)
        for name in DEPTHS:
            object.__setattr__(self, name, getattr(self, name) or self.num_layers)
        if self.key_size % self.num_heads or self.value_size % self.num_heads:
            raise UsageError(f"hp num_heads ({self.num_heads}) must divide hid_size, key_size and value_size")
        if self.rotary_base and self.key_size // self.num_heads % 2:
            raise UsageError("hp rotary_base needs an even key_size / num_heads")
        steps = self.res_steps
        if "l" not in steps or set(steps) - set("ldan") or len(set(steps)) < len(steps):
            raise UsageError(f"hp res_steps must order l and any of d, a and n, once each, not {steps!r}")
        # One model has one spelling, since checkpoints are compared by it.
        object.__setattr__(self, "concrete_heads", sorted(set(self.concrete_heads)))
        alive = {kind: rows for kind, rows in self.alive_heads.items() if rows is not None}
        object.__setattr__(self, "alive_heads", alive)
        _ = self.gated_layers  # This checks both.

    @property
    def gated_layers(self) -> list[GatedLayer]:
        """The attention layers whose heads have gates, be they learnt or fixed."""
        stack_depths = {"encoder": self.num_layers_enc, "decoder": self.num_layers_dec}
        depths = {kind: stack_depths[PLACES[kind][0]] for kind in self.ATTENTION_TYPES}
        return list_gated_layers(self.concrete_heads, self.alive_heads, depths, self.num_heads)

    @property
    def gate_names(self) -> list[str]:
        """The names of the weights that hold the learnt gates."""
        return [layer.weight_name for layer in self.gated_layers if not layer.alive]


@dataclass(frozen=True)
class ProblemOptions(RiskOptions, PruningOptions):
    """The keys of `problem-opts`."""

    sum_loss: bool = setting(False, "Do not divide the loss by the number of tokens.")
    use_small_batch_multiplier: bool = setting(False, "Scale it by tokens / the most tokens so far.")
    inp_word_dropout: float = setting(0.0, "Share of source tokens replaced.", below=1)
    out_word_dropout: float = setting(0.0, "Share of the decoder's input tokens replaced.", below=1)
    word_dropout_method: Literal["unk", "random_word"] = setting("unk", "What replaces them.")
    softmax_words: int = setting(0, "Train on a softmax over so many words: a batch's own and random ones (0: all).")
    custom: dict[str, Any] = setting({}, "Values for your own problem class.")


@dataclass(frozen=True)
class ModelOptions:
    """The keys of each entry in `models`."""

    class_: str = setting("", "As --model, if not that.")
    translation_mode: Literal["src2dst", "dst2src"] | None = setting(
        "src2dst", "dst2src swaps sides and vocabularies; None trains as src2dst, but is not translated."
    )
    hp: dict[str, Any] = setting({}, "Where its hyperparameters differ from --hp.")
    inp_voc: str = setting("", "The vocabulary of what it reads, if not the run's.")
    out_voc: str = setting("", "The vocabulary of what it writes, likewise.")
    dev_suffix: str | None = setting(None, "Ends its dev sets' names, if not _NAME (the first model: nothing).")
    device: str = setting("", "/gpu:N among the GPUs that a rank has picked, if not the first.")

    @property
    def voc_flags(self) -> tuple[str, str]:
        """The names of the run's settings for this model's input and output vocabularies."""
        return ("ovoc", "ivoc") if self.translation_mode == "dst2src" else ("ivoc", "ovoc")


def model_options(settings: Mapping[str, Any]) -> dict[str, ModelOptions]:
    """Returns each model's options by its name, with the run's class and hp filled in.

    Without the setting `models` there is one model, whose name is empty.
    """
    models = settings.get("models") or {}
    options: dict[str, ModelOptions] = {}
    for name, entry in (models or {"": {}}).items():
        own = schema.load(ModelOptions, schema.entry(entry, "models", name), "model option")
        suffix = own.dev_suffix
        if suffix is None:
            is_first = not options
            suffix = "" if is_first else f"_{name}"
        if models and not all(re.fullmatch(r"[\w-]{1,50}", text) for text in (name, suffix or name)):
            raise UsageError(f"models: {name!r} and its dev_suffix may hold only letters, digits, _ and -, up to 50")
        model_class = own.class_ or settings.get("model", "transformer")
        hp = override_hp(settings.get("hp", {}), own.hp)
        options[name] = replace(own, class_=model_class, hp=hp, dev_suffix=suffix)
    return options
