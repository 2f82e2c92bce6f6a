"""tickmt trains and runs machine translation models. Importing it does not import TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from .api import (
        average,
        distill,
        evaluate,
        export,
        import_model,
        mkvoc,
        prepare,
        report,
        serve,
        train_model,
        translate_document,
    )
    from .errors import TickmtError, UsageError
    from .task.lm.language_model import LanguageModel
    from .task.seq2seq.decoding.pipeline import Translation
    from .task.seq2seq.translator import Translator
    from .train.run import Run
    from .train.tickers.base import DevRun, Ticker, saved

__all__ = [
    "DevRun",
    "LanguageModel",
    "Run",
    "Ticker",
    "TickmtError",
    "Translation",
    "Translator",
    "UsageError",
    "average",
    "distill",
    "evaluate",
    "export",
    "import_model",
    "mkvoc",
    "prepare",
    "report",
    "saved",
    "serve",
    "train_model",
    "translate_document",
]

# The public names that are not in `api.py`, with their modules.
_MODULES = {
    "DevRun": ".train.tickers.base",
    "LanguageModel": ".task.lm.language_model",
    "Run": ".train.run",
    "Ticker": ".train.tickers.base",
    "TickmtError": ".errors",
    "Translation": ".task.seq2seq.decoding.pipeline",
    "Translator": ".task.seq2seq.translator",
    "UsageError": ".errors",
    "saved": ".train.tickers.base",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        """Imports a public name at its first use, so that translating does not wait for the code of training."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES.get(name, ".api"), __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
