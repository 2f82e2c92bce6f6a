"""The Transformer's hyperparameters and the problem's options. Checking them needs no TensorFlow."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from ...data.ragged import Array
from ...errors import UsageError, unknown
from ...settings import schema
from ...settings.schema import setting

BATCH_SIZE = 64  # Sentences that are translated at a time.
# A model's name, and the defaults in which it differs.
_MODELS: dict[str, dict[str, Any]] = {
    "transformer": {},
    "lib.task.seq2seq.models.transformer.Model": {},
    "lib.task.seq2seq.models.transformer_head_gates.Model": {"res_steps": "nlda"},
}
_PROBLEMS = ("default", "lib.task.seq2seq.problems.default.DefaultProblem")


@dataclass(frozen=True)
class SearchSettings:
    """Search"""

    beam_size: int = setting(12, "Hypotheses kept at each step; 1 is greedy search.", least=1, below=1025)
    beam_spread: float = setting(3.0, "Drop hypotheses this far behind the best finished one.")
    len_alpha: float = setting(1.0, "A score is the log-probability over (1 + length/6) to this power.")
    len_norm: Literal["offset", "length"] = setting("offset", "length puts the length itself in that place.")
    attn_beta: float = setting(0.0, "Weight of the penalty for source tokens that got little attention.")
    max_len: int | None = setting(None, "The most output tokens, if not 2 x source + 3.", least=1)
    min_len: int | None = setting(None, "The fewest, with EOS, if not source / 4 - 1.")
    replace: bool = setting(False, "Put the most attended source word in the place of _UNK_.")


@dataclass(frozen=True)
class Variety:
    """Several translations, and random ones"""

    n_best: int = setting(1, "Translations of each line; the beam is widened to at least this.", least=1, below=1025)
    sample: bool = setting(False, "Draw each token at random from the model, in place of beam search.")
    temperature: float = setting(1.0, "Sampling: the logits are divided by this.", least=0.001)
    top_k: int = setting(0, "Sampling: draw from this many of the likeliest tokens; 0 for all.")
    top_p: float = setting(
        1.0, "Sampling: draw from the likeliest tokens that add up to this.", least=1e-6, below=1.001
    )
    seed: int = setting(42, "Sampling: the seed.", below=2**32)


@dataclass(frozen=True)
class Architecture:
    """Architecture: fixed once a run has begun"""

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

    @property
    def frequencies(self) -> Array:
        """Of the sinusoidal positions."""
        half = self.hid_size // 2
        return 1e4 ** (-np.arange(half) / (half if self.sinusoids == "marian" else max(1, half - 1)))


@dataclass(frozen=True)
class Regularisation:
    """Regularisation"""

    res_dropout: float = setting(0.1, "Dropout on sublayers' outputs.", below=1)
    emb_dropout: float | None = setting(
        None, "Dropout on embeddings, if not res_dropout (0 without rescale_emb).", below=1
    )
    attn_dropout: float = setting(0.0, "Dropout on the attention's shares.", below=1)
    attn_value_dropout: float = setting(0.0, "Dropout on the attention's values.", below=1)
    relu_dropout: float = setting(0.0, "Dropout inside the feed-forward layers.", below=1)
    label_smoothing: float = setting(0.0, "Probability shared between the wrong tokens.", below=1)


@dataclass(frozen=True)
class Hp(SearchSettings, Regularisation, Architecture):
    REFUSED: ClassVar[dict[str, str]] = dict.fromkeys(
        ("concrete_heads", "alive_heads"), "is not supported: heads cannot be pruned"
    )

    translator: Literal["ingraph"] = setting("ingraph", "Search always runs in the graph.")

    def __post_init__(self) -> None:
        if not self.hid_size or self.hid_size % 2:
            raise UsageError("hp needs an even hid_size")
        for name in ("emb_size", "key_size", "value_size", "ff_size"):
            object.__setattr__(self, name, getattr(self, name) or self.hid_size)
        for name in ("num_layers_enc", "num_layers_dec"):
            object.__setattr__(self, name, getattr(self, name) or self.num_layers)
        if self.key_size % self.num_heads or self.value_size % self.num_heads:
            raise UsageError(f"hp num_heads ({self.num_heads}) must divide hid_size, key_size and value_size")
        if self.rotary_base and self.key_size // self.num_heads % 2:
            raise UsageError("hp rotary_base needs an even key_size / num_heads")
        steps = self.res_steps
        if "l" not in steps or set(steps) - set("ldan") or len(set(steps)) < len(steps):
            raise UsageError(f"hp res_steps must order l and any of d, a and n, once each, not {steps!r}")


@dataclass(frozen=True)
class ProblemOptions:
    """The keys of `problem-opts`."""

    sum_loss: bool = setting(False, "Do not divide the loss by the number of tokens.")
    use_small_batch_multiplier: bool = setting(False, "Scale it by tokens / the most tokens so far.")
    inp_word_dropout: float = setting(0.0, "Share of source tokens replaced.", below=1)
    out_word_dropout: float = setting(0.0, "Share of the decoder's input tokens replaced.", below=1)
    word_dropout_method: Literal["unk", "random_word"] = setting("unk", "What replaces them.")


def load_hp(model: str, hp: dict[str, Any]) -> Hp:
    if model not in _MODELS:
        raise unknown("model", model, _MODELS)
    return schema.load(Hp, _MODELS[model] | hp, "hp")


def load_problem_options(problem: str, options: dict[str, Any]) -> ProblemOptions:
    if problem not in _PROBLEMS:
        raise unknown("problem", problem, _PROBLEMS)
    return schema.load(ProblemOptions, options, "problem option")
