"""What rank 0 settles before TensorFlow is loaded, for any task."""

import importlib
import importlib.util
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError, missing_extra
from ..settings.training import Settings
from .checkpoints import Snapshot, Start
from .evalset import EvalSet
from .tickers.base import Metric, Ticker


@dataclass
class Plan:
    """Every rank gets a copy, so only rank 0 reads files."""

    corpus: str
    dev_sets: list[EvalSet]
    test_set: EvalSet | None
    best_metric: Metric | None
    decay_metric: Metric | None
    origin: Snapshot | Start | None = None


def user_tickers(settings: Settings) -> list[Ticker]:
    """Builds the tickers that the settings name. Only a command line or its config gets here, never a folder."""
    if settings.wandb_project and not importlib.util.find_spec("wandb"):
        raise missing_extra("Weights & Biases", "wandb")
    tickers = []
    for name, arguments in settings.tickers.items():
        kind = _import_class(name)
        if not (isinstance(kind, type) and issubclass(kind, Ticker)):
            raise UsageError(f"tickers: {name} is not a subclass of tickmt.Ticker")
        try:
            inspect.signature(kind).bind(**arguments or {})
        except TypeError as error:
            raise UsageError(f"tickers: {name}: {error}") from None
        tickers.append(kind(**arguments or {}))
    return tickers


def _import_class(name: str) -> Any:
    place, _, member = name.rpartition(":" if ":" in name else ".")
    try:
        if not place.endswith(".py"):
            return getattr(importlib.import_module(place), member)
        spec = importlib.util.spec_from_file_location(f"_user_{Path(place).stem}", place)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, member)
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"cannot load {name}: {error}") from None
