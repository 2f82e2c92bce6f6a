"""What rank 0 settles before TensorFlow is loaded, for any task."""

import inspect
from dataclasses import dataclass

from ..errors import UsageError
from ..plugins import user_class
from ..settings.training import Settings
from .checkpoints import Snapshot, Start
from .evalset import EvalSet
from .tickers.base import Metric, Ticker


@dataclass
class Plan:
    """Every rank gets a copy, so only rank 0 reads files."""

    corpus: str
    dev_sets: list[EvalSet]
    test_sets: list[EvalSet]
    best_metric: Metric | None
    decay_metric: Metric | None
    origin: Snapshot | Start | None = None


def user_tickers(settings: Settings) -> list[Ticker]:
    """Builds the tickers that the settings name."""
    tickers = []
    for name, arguments in settings.tickers.items():
        kind = user_class(name, Ticker, "Ticker")
        try:
            inspect.signature(kind).bind(**arguments or {})
        except TypeError as error:
            raise UsageError(f"tickers: {name}: {error}") from None
        tickers.append(kind(**arguments or {}))
    return tickers
