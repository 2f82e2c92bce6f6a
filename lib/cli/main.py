"""The `nmt` command: finds the subcommand, and turns how it ended into an exit status."""

import gc
import importlib
import os
import signal
import sys
import time
import traceback
from contextlib import nullcontext
from typing import NoReturn

from .. import __version__, process, tf_runtime
from ..console import discard, log_to_console
from ..distributed.ranks import Ranks, connect, launch
from ..errors import EXIT_FAILED, EXIT_RESUMABLE, EXIT_USAGE, TickmtError, UsageError, unknown
from ..settings.help import how_to_start

COMMANDS = {
    "mkvoc": "Make a vocabulary",
    "prepare": "Encode a corpus ahead of training",
    "train": "Train a model, or resume a run",
    "distill": "Train a small, fast student of a model",
    "translate": "Translate text",
    "score": "Give each pair's log-probability",
    "evaluate": "Score a model on a test set",
    "report": "Write a web page about a run, or compare runs",
    "average": "Average a run's last checkpoints",
    "export": "Package a model, or write it for CTranslate2 or TensorFlow Serving",
    "serve": "Serve models over HTTP, with a page for trying them",
    "import": "Make a run folder from another program's model",
    "doctor": "Show what this installation has",
}
_ON_ALL_RANKS = ("train", "translate", "score", "evaluate", "doctor")
_RESUMABLE = ("train", "distill")
_RUNS_A_MODEL = ("train", "distill", "translate", "score", "evaluate")
_NEEDS_NO_GPU = ("export", "import")
_GRACE_SECONDS = 3  # A failing rank other than 0 waits at least this long before it reports.


def main() -> NoReturn:
    """Sets up the process for the `nmt` command, runs that, and exits with its status."""
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    tf_runtime.silence_tensorflow()
    argv = sys.argv[1:]
    if argv and argv[0] in _NEEDS_NO_GPU:  # These must not take a GPU's memory from a run.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    status = run(argv)
    if argv[:1] == ["train"] and status in (0, EXIT_RESUMABLE):  # A scheduler's late signal must not hide the status.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # Or Python would walk through all of TensorFlow's objects on its way out.
    sys.exit(status)


def run(argv: list[str]) -> int:
    """Runs the subcommand that `argv` starts with, prints any error, and returns the exit status."""
    log_to_console(speaks=launch().rank == 0)
    command = argv[0] if argv else "--help"
    if command == "--version":
        print(f"tickmt {__version__}")
        return 0
    if command in ("-h", "--help"):
        listing = "".join(f"\n  {name:<11}{about}" for name, about in COMMANDS.items())
        print(f"usage: nmt COMMAND [--help]\n{listing}\n\nTo train a first model, see nmt train --help.")
        return 0
    if argv == ["train"]:
        return _fail(Ranks(), how_to_start("train"), EXIT_USAGE, on_all_ranks=True)
    ranks = Ranks()  # Until `connect` has returned, a failure ends only this process.
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        if command in _RESUMABLE:  # Until the loop takes the signals over, there is nothing to save.
            for number in (signal.SIGTERM, signal.SIGUSR1):
                signal.signal(number, signal.default_int_handler)
        if launch().size > 1 and command not in _ON_ALL_RANKS:
            raise UsageError(f"nmt {command} runs as one process; start it without mpirun, or with srun --ntasks 1")
        ranks = connect()
        return _run_subcommand(command, argv[1:], ranks)
    except BrokenPipeError:
        discard(sys.stdout)
        return _end_all(ranks, EXIT_FAILED if command in _RESUMABLE else 0)
    except KeyboardInterrupt:
        return _fail(ranks, "nmt: interrupted\n", EXIT_RESUMABLE if command in _RESUMABLE else 128 + signal.SIGINT)
    except TickmtError as error:
        return _fail(ranks, f"nmt: {' '.join(str(error).splitlines())}\n", error.exit_status, error.on_all_ranks)
    except Exception:
        return _fail(ranks, traceback.format_exc(), EXIT_FAILED)


def _run_subcommand(command: str, argv: list[str], ranks: Ranks) -> int:
    """Calls `main` in the module of this package that is named after `command`, such as `translate.py`."""
    module_name = "import_" if command == "import" else command  # A keyword cannot name a module.
    module = importlib.import_module(f".{module_name}", __package__)
    with process.keeping_freed_memory() if command in _RUNS_A_MODEL else nullcontext():
        status = module.main(argv, ranks) or 0
    sys.stdout.flush()
    return status


def _fail(ranks: Ranks, message: str, status: int, on_all_ranks: bool = False) -> int:
    """Prints the cause once. Higher ranks hold back, so where several fail, the lowest ends the job first."""
    rank, size = launch()
    if size > 1:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The launcher is about to send it.
    if on_all_ranks:  # No rank is left waiting, so they can end in good order.
        if rank == 0:
            print(message, end="", file=sys.stderr, flush=True)
        return status
    if rank > 0:
        time.sleep(_GRACE_SECONDS * (1 + rank / size))
        message = f"rank {rank}: {message}"
    print(message, end="", file=sys.stderr, flush=True)
    return _end_all(ranks, status)


def _end_all(ranks: Ranks, status: int) -> int:
    """Ends any other ranks, which would wait for this one for ever, and returns `status`."""
    if ranks.size > 1:
        ranks.abort(status)
    return status
