"""Puts one source of settings over another, so that the upper one's sizes take effect."""

from collections.abc import Mapping
from typing import Any

from . import schema

WIDTHS = ("emb_size", "key_size", "value_size", "ff_size")
DEPTHS = ("num_layers_enc", "num_layers_dec")
SIZES_THAT_FOLLOW = {"hid_size": WIDTHS, "num_layers": DEPTHS}
SIZES = ("hid_size", *WIDTHS, "num_layers", *DEPTHS)


def override_hp(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Merges hyperparameters. `num_layers` sets both stacks, and `hid_size` takes along the widths that equalled it."""
    outdated: list[str] = []
    if "num_layers" in upper:
        outdated += DEPTHS
    if "hid_size" in upper:
        outdated += [name for name in WIDTHS if lower.get(name) == lower.get("hid_size")]
    return schema.merge({name: value for name, value in lower.items() if name not in outdated}, upper)


def override(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """Merges the settings of `nmt train`, with `upper` winning."""
    merged = schema.merge(lower, upper)
    if "hp" in lower and "hp" in upper:
        merged["hp"] = override_hp(lower["hp"], upper["hp"])
    return merged


def with_open_sizes_from(fixed: Mapping[str, Any], hp: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `hp` with the `fixed` widths and depths, where it gives only the hid_size or num_layers above them."""
    completed = dict(hp)
    for general, followers in SIZES_THAT_FOLLOW.items():
        if general in hp and hp[general] == fixed.get(general):
            completed = {name: fixed[name] for name in followers if name in fixed} | completed
    return completed


def pin_shared_sizes(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a run's resolved settings such that no model's own hid_size or num_layers overrides a shared size."""
    models = {}
    for name, options in stored.get("models", {}).items():
        own_hp = schema.entry(schema.entry(options, "models", name).get("hp"), name, "hp")
        models[name] = (options or {}) | {"hp": with_open_sizes_from(stored.get("hp", {}) | own_hp, own_hp)}
    return {**stored, "models": models} if models else dict(stored)
