"""Offers the commands as Python calls. Keywords are the commands' flags, and mistakes raise `UsageError`."""

import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from .data.mkvoc import VocSettings, write_voc
from .distributed.ranks import Ranks, connect
from .errors import EXIT_FAILED
from .process import keeping_freed_memory
from .server import serving
from .settings import schema
from .task import averaging, exporting, preparing, training
from .task.configure import configure
from .task.distilling import command as distilling
from .task.registry import task_of_folder
from .task.report.page import ReportFlags, write_report
from .task.seq2seq.convert import importing
from .task.seq2seq.convert.settings import ImportSettings
from .task.seq2seq.documents.files import translate_file
from .tf_runtime import restoring_arithmetic
from .train.folder import RunFolder
from .train.run import Ending


def mkvoc(outvoc: str | Path, **options: Any) -> float:
    """Makes a vocabulary as `nmt mkvoc` does, and returns the fraction of the text's tokens that it covers."""
    _, coverage = write_voc(schema.load(VocSettings, options | {"outvoc": outvoc}))
    return coverage


def prepare(**settings: Any) -> preparing.PreparedCounts:
    """Checks, encodes and cleans a corpus as `nmt prepare` does, and returns `(examples, dropped)`."""
    return preparing.prepare_text(settings)


def train_model(folder: str | Path, **settings: Any) -> Ending:
    """Trains as `nmt train` does, also under mpirun, and returns `(is_finished, reason)`.

    The same call resumes a stopped run.
    """
    ranks = connect()
    try:
        with keeping_freed_memory(), restoring_arithmetic():
            return training.train(ranks.on_master(lambda: configure(settings | {"folder": folder})), ranks)
    except Exception as error:
        if ranks.size > 1 and not getattr(error, "on_all_ranks", False):  # The others would wait for ever.
            traceback.print_exc()
            ranks.abort(EXIT_FAILED)
        raise
    finally:
        ranks.release_cores()


def distill(teacher: str | Path | Sequence[str | Path], folder: str | Path, **settings: Any) -> distilling.Distilled:
    """Makes a fast student as `nmt distill` does, in one process, and returns `(is_finished, reason, results)`.

    The same call resumes it.
    """
    with keeping_freed_memory(), restoring_arithmetic():
        return distilling.distill(settings | {"teacher": teacher, "folder": folder})


def evaluate(folder: str | Path, **options: Any) -> dict[str, Any]:
    """Scores the files `src` and `dst` as `nmt evaluate` does, in one process, and returns what that prints."""
    task = task_of_folder(RunFolder(folder))
    return task.evaluate(schema.check(task.evaluate_flags, options | {"folder": folder}), Ranks())


def report(folder: str | Path | Sequence[str | Path], output: str | Path, **options: Any) -> None:
    """Writes a web page about a run, or about a list of runs side by side, as `nmt report` does."""
    write_report(schema.load(ReportFlags, options | {"folder": folder, "output": output}))


def translate_document(
    folder: str | Path, input: str | Path, output: str | Path, *, ranks: Ranks | None = None, **options: Any
) -> None:
    """Translates an HTML, PO, XLIFF or SRT file as `nmt translate` does. Under MPI, all `ranks` make this call."""
    translate_file(options | {"folder": folder, "input": input, "output": output}, ranks or Ranks())


def serve(folder: str | Path | Sequence[str | Path], **options: Any) -> None:
    """Serves a model, or a list of them, over HTTP as `nmt serve` does, until the process gets SIGTERM or SIGINT."""
    serving.serve(options | {"folder": folder})


def average(folder: str | Path, output: str | Path, last: int = averaging.AverageSettings.last) -> list[int]:
    """Averages a run's last checkpoints as `nmt average` does, and returns the steps that went into the mean."""
    return averaging.average(schema.load(averaging.AverageSettings, {"folder": folder, "output": output, "last": last}))


def export(
    folder: str | Path, output: str | Path, format: Literal["tickmt", "ctranslate2", "savedmodel"], **options: Any
) -> None:
    """Writes a run's model to `output`, as a package or for CTranslate2 or TensorFlow Serving, as `nmt export` does."""
    exporting.export(options | {"folder": folder, "output": output, "format": format})


def import_model(folder: str | Path, format: Literal["tf1", "marian"], **options: Any) -> None:
    """Makes the run folder `folder` from another program's model, as `nmt import` does."""
    importing.import_model(schema.load(ImportSettings, options | {"folder": folder, "format": format}))
