"""Reads the heads' gates off a model's weights, and folds them into the other weights. This needs no TensorFlow."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..console import log
from ..data.ragged import Array
from ..settings.heads import GATE_HIGH, GATE_LOW, GATE_WEIGHT, OPEN_LOG_ALPHA, AliveHeads, GatedLayer
from ..settings.model import ModelHp
from ..train.checkpoints import Arrays

_STARTING_LOG_ALPHA = OPEN_LOG_ALPHA + 0.1  # The gate is fully open, and near enough to closing to have a gradient.


def gates_by_type(hp: ModelHp, weights: Mapping[str, Any], prefix: str = "") -> dict[str, Array]:
    """Returns the gates [layers, heads] that the model translates with, for each type of attention that has some."""
    rows: dict[str, list[Any]] = {}
    for layer in hp.gated_layers:
        gates = layer.alive or _gate_values(np.asarray(weights[prefix + layer.weight_name]))
        rows.setdefault(layer.type, []).append(gates)
    return {kind: np.array(gates, np.float32) for kind, gates in rows.items()}


def fold_gates(weights: Arrays, hp: ModelHp) -> Arrays:
    """Returns the weights with which a model without gates computes what the gated one does outside training."""
    folded = dict(weights)
    _fold_fixed_gates(folded, hp.alive_heads)
    for name in hp.gate_names:
        _fold_learnt_gates(folded, name)
    return folded


def starting_weights(weights: Arrays, alive: AliveHeads, hp: ModelHp, is_parent: bool) -> Arrays:
    """Suits another model's weights to a new run whose gates may differ. Gates that both have are carried over.

    Those that the run lacks are folded in, as are that model's fixed gates, `alive`. If it is a parent run's, new gates
    start fully open, so that the run begins with exactly that model. Otherwise they keep their random start.
    """
    suited = dict(weights)
    _fold_fixed_gates(suited, alive)
    surplus = [name for name in weights if name.endswith(GATE_WEIGHT) and name not in hp.gate_names]
    for name in surplus:
        _fold_learnt_gates(suited, name)
    if surplus:
        log.info("The starting weights have gates that this model lacks; they are folded into their layers")
    if not is_parent:
        return suited
    return {name: np.full(hp.num_heads, _STARTING_LOG_ALPHA, np.float32) for name in hp.gate_names} | suited


def _gate_values(log_alpha: Array) -> Array:
    sigmoid = (1 + np.tanh(log_alpha / 2)) / 2  # This form cannot overflow.
    return np.clip(sigmoid * (GATE_HIGH - GATE_LOW) + GATE_LOW, 0, 1)


def _fold_fixed_gates(weights: Arrays, alive: AliveHeads) -> None:
    for kind, rows in alive.items():
        for number, row in enumerate(rows or ()):
            _scale_heads(weights, GatedLayer(kind, number, row).path, np.array(row))


def _fold_learnt_gates(weights: Arrays, name: str) -> None:
    _scale_heads(weights, name.removesuffix(f"/{GATE_WEIGHT}"), _gate_values(weights.pop(name)))


def _scale_heads(weights: Arrays, path: str, gates: Array) -> None:
    """Multiplies each head's rows of a layer's output projection [heads * depth, width] by its gate."""
    name = f"{path}/output/kernel"
    if name in weights:  # A missing weight is reported when the network is filled.
        kernel = weights[name]
        head_of_row = np.arange(len(kernel)) * len(gates) // len(kernel)
        weights[name] = kernel * gates[head_of_row, None].astype(kernel.dtype)
