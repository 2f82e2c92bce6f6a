"""Converts the weights that the TensorFlow 1 original saved to our names and shapes."""

import re

import numpy as np

from ...settings.heads import GATE_WEIGHT
from ...train.checkpoints import Arrays
from .hp import TranslationHp

# Applied in this order, these substitutions turn a weight's name in the original into ours.
_RENAMES = (
    (r"^mod/|:0$", ""),
    (r"^emb_inp/mat", "encoder/embedding/table"),
    (r"^emb_out/mat", "decoder/embedding/table"),
    (r"^emb_inp_bias", "encoder/embedding/bias"),
    (r"^loss_xent_lm/logits/W", "output/table"),
    (r"^loss_xent_lm/logits", "output"),
    (r"^dec_enc_attn-(\d+)", r"decoder/\1/cross"),
    (r"^(enc|dec)_attn-(\d+)", r"\1oder/\2/self"),
    (r"^(enc|dec)_ffn-(\d+)", r"\1oder/\2/ffn"),
    (r"^(enc|dec)_out_norm", r"\1oder/norm"),
    (r"/layer_norm/", "/norm/"),
    (r"/query_conv/", "/query/"),
    (r"/conv1/", "/expand/"),
    (r"/(conv2|out_conv)/", "/output/"),
    (r"/gate/log_a$", f"/{GATE_WEIGHT}"),
    (r"/W$", "/kernel"),
    (r"/b$", "/bias"),
)


def is_original(arrays: Arrays) -> bool:
    """Returns whether the original saved these weights, as TensorFlow 1 ended a variable's name in ":0"."""
    return any(name.endswith(":0") for name in arrays)


def convert(arrays: Arrays, hp: TranslationHp) -> Arrays:
    """Returns the weights under our names. One that has no counterpart passes through, to be reported as a misfit."""
    weights: Arrays = {}
    for name, array in arrays.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if "/mem_conv/" in name:  # The original fused an attention's projections of one input into one weight.
            projections = ("query", "key", "value") if "/self/" in name else ("key", "value")
            slices = np.split(array, hp.key_size * np.arange(1, len(projections)), axis=-1)
            weights |= {name.replace("mem_conv", projection): x for projection, x in zip(projections, slices)}
        elif name == "encoder/embedding/table" and hp.share_emb:
            weights["embedding/table"] = array
        elif name == "output/table":  # Ours is [vocabulary, width], like an embedding table.
            weights[name] = array.T
        elif name.endswith(("bias", GATE_WEIGHT)):
            weights[name] = array.ravel()
        else:
            weights[name] = array
    return {name: np.ascontiguousarray(array, np.float32) for name, array in weights.items()}
