"""What rank 0 settles before TensorFlow is loaded, for any task."""

import inspect
from collections import Counter
from dataclasses import dataclass, field

from ..errors import UsageError
from ..plugins import user_class
from ..settings.training import Settings
from .checkpoints import Snapshot, Start
from .evalset import EvalSet
from .history import Change, History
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
    history: History = field(default_factory=History)
    goes_back_to: int | None = None  # The checkpoints after this step are to be set aside.
    changes_that_need_training: list[Change] = field(default_factory=list)


def user_tickers(settings: Settings) -> dict[str, Ticker]:
    """Builds the tickers that the settings name, and returns them by the names of their states in a checkpoint.

    A state is named for its class, so that the class's file may move. Only classes of one name are told apart by that.
    """
    tickers = {}
    for name, arguments in settings.tickers.items():
        kind = user_class(name, Ticker, "Ticker")
        try:
            inspect.signature(kind).bind(**arguments or {})
        except TypeError as error:
            raise UsageError(f"tickers: {name}: {error}") from None
        tickers[name] = kind(**arguments or {})
    uses = Counter(ticker.key for ticker in tickers.values())
    return {f"user: {name if uses[ticker.key] > 1 else ticker.key}": ticker for name, ticker in tickers.items()}
