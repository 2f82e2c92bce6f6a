"""Reads which attention heads are open in a run's models."""

from typing import NamedTuple

import numpy as np

from ...train.checkpoints import read_arrays
from ..gate_weights import gates_by_type
from .stored_run import StoredRun


class HeadMap(NamedTuple):
    """The gates of one type of attention in one model."""

    title: str
    gates: list[list[float]]  # [layers, heads]


def head_maps(run: StoredRun) -> list[HeadMap]:
    """Returns the gates that `nmt translate` would use. Learnt ones are left out until the run has saved weights."""
    weights = {}
    if names := run.models.gate_names:
        saved = [path for path in map(run.folder.checkpoints.model, ("best", "latest")) if path.exists()]
        weights = read_arrays(saved[0], only=names)[0] if saved else {}
        if len(weights) < len(names):
            return []
    maps = []
    for model in run.models.models:
        for kind, gates in gates_by_type(model.spec.hp, weights, model.prefix).items():
            title = f"{model.name} {kind}: {np.count_nonzero(gates)} of {gates.size} open"
            maps.append(HeadMap(title.strip(), gates.tolist()))
    return maps
