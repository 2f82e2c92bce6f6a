"""Holds what exists only so that the scripts of Yandex's TensorFlow 1 `nmt.py`, "the original", run unchanged."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from .schema import setting

_PACKAGE = "lib.task.seq2seq."
# Each of the original's model classes stands for one of our models, with the hyperparameters that it defaulted to.
MODEL_ALIASES: dict[str, tuple[str, dict[str, Any]]] = {
    f"{_PACKAGE}models.transformer.Model": ("transformer", {}),
    f"{_PACKAGE}models.transformer_head_gates.Model": ("transformer", {"res_steps": "nlda"}),
    f"{_PACKAGE}models.transformer_lrp.Model": ("transformer", {}),
}
PROBLEM_ALIASES = {
    f"{_PACKAGE}problems.default.DefaultProblem": "default",
    f"{_PACKAGE}problems.concrete.ConcreteProblem": "concrete",
    f"{_PACKAGE}problems.mrt.MRTProblem": "mrt",
}
# The original's problem classes have these options, unless given others.
PROBLEM_DEFAULTS = {"score": "token_bleu", "concrete_coef": 1.0, "gate_rate": 0.0}

REFUSED_FLAGS = dict.fromkeys(
    ("unk_num", "t2t_batches", "t2t_batches_start", "align"), "had no effect with the original's models"
)

WEIGHT_PREFIXES = ("mod/", "loss_xent_lm/")  # The second is that of the output layer.
# Applied in this order, these substitutions turn a weight's name into the original's.
_WEIGHT_RENAMES = (
    (r"^(encoder/)?embedding/table", "emb_inp/mat"),
    (r"^decoder/embedding/table", "emb_out/mat"),
    (r"^encoder/embedding/bias", "emb_inp_bias"),
    (r"^output/table", "loss_xent_lm/logits/W"),
    (r"^output/bias", "loss_xent_lm/logits/b"),
    (r"^decoder/(\d+)/cross/query/", r"dec_enc_attn-\1/query_conv/"),
    (r"^decoder/(\d+)/cross/", r"dec_enc_attn-\1/"),
    (r"^(enc|dec)oder/(\d+)/self/", r"\1_attn-\2/"),
    (r"^(enc|dec)oder/(\d+)/ffn/output/", r"\1_ffn-\2/conv2/"),
    (r"^(enc|dec)oder/(\d+)/ffn/", r"\1_ffn-\2/"),
    (r"^(enc|dec)oder/norm/", r"\1_out_norm/"),
    (r"/(query|key|value)/", "/mem_conv/"),
    (r"/output/", "/out_conv/"),
    (r"/expand/", "/conv1/"),
    (r"/norm/", "/layer_norm/"),
    (r"/gates/log_alpha", "/gate/log_a"),
    (r"/kernel$", "/W"),
    (r"(conv\d?)/bias$", r"\1/b"),
)


def original_weight_name(name: str) -> str:
    """Returns the name of the original's weight that holds this one of ours, without its ending ":0"."""
    for pattern, replacement in _WEIGHT_RENAMES:
        name = re.sub(pattern, replacement, name)
    return name if name.startswith(WEIGHT_PREFIXES) else f"mod/{name}"


def is_original_class(name: str) -> bool:
    """Tells whether a class's dotted name lies in the original's package, which is never imported."""
    return name.startswith(_PACKAGE)


@dataclass(frozen=True)
class IdleHp:
    """These hyperparameters are accepted, and have no effect."""

    translator: Literal["ingraph"] = setting("ingraph", "Search always runs in the graph.")


@dataclass(frozen=True)
class IdleOptimizerOptions:
    """These optimizer options are accepted, and have no effect."""

    average_grads: bool = setting(True, "Has no effect: gradients are always a mean over tokens.")
