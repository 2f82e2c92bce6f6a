"""tickmt trains and runs machine translation models. Importing it does not import TensorFlow."""

__version__ = "0.2.0"

from .api import average, evaluate, export, import_model, mkvoc, prepare, report, train_model, translate_document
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
    "evaluate",
    "export",
    "import_model",
    "mkvoc",
    "prepare",
    "report",
    "saved",
    "train_model",
    "translate_document",
]
