"""Shows log lines and progress bars on standard error, and copies the lines into a run's train.log."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:  # rich is imported where it is used, as it would slow the start of a short command.
    from rich.progress import Progress

LINE_WIDTH = 100
MESSAGE_WIDTH = LINE_WIDTH - len("2000-01-01 00:00:00 ")  # A message this long fits beside the time in train.log.
_CLAUSE_END = re.compile(r"(?<=;) |(?<= \|) ")
_public_log = logging.getLogger("tickmt")  # A host program sets this one up, or the command does.
_is_muted = ContextVar("is_muted", default=False)  # Each thread has its own value.


class _CompleteLog(logging.Logger):
    """A logger outside the standard tree, so that train.log gets every line whatever the host program shows."""

    def isEnabledFor(self, level: int) -> bool:
        return level >= logging.INFO and not _is_muted.get()


class _Publish(logging.Handler):
    """Passes lines on to the standard tree. Where nobody has set that up, Python prints the warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if _public_log.isEnabledFor(record.levelno):
            _public_log.handle(record)


log = _CompleteLog("tickmt")
log.addHandler(_Publish())


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Says nothing: a full disk is reported once, by whatever else fails to write."""


class _Format(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname}: " if record.levelno >= logging.WARNING else ""
        return f"{self.formatTime(record, self.datefmt)} {level}{record.getMessage()}"


class _WrappedFormat(_Format):
    """Goes on below the start of the message where that is too long. train.log keeps it on one line, for grep.

    A command that the user may copy is logged with `extra={"is_command": True}`, and stays whole.
    """

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        if getattr(record, "is_command", False):
            return line
        time, _, message = line.partition(" ")
        indent = " " * len(f"{time} ")
        rows = [row for part in message.split("\n") for row in _wrap(part, LINE_WIDTH - len(indent))]
        return f"{time} " + f"\n{indent}".join(rows)


def _wrap(text: str, width: int) -> list[str]:
    """Breaks text into rows of `width` terminal cells: between clauses if it can, else between words, else anywhere."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    rows: list[str] = []
    for clause in _CLAUSE_END.split(text):
        if rows and cell_len(f"{rows[-1]} {clause}") <= width:
            rows[-1] += f" {clause}"
        elif cell_len(clause) <= width:
            rows.append(clause)
        else:
            rows += [row.plain.rstrip() for row in Text(clause).wrap(Console(stderr=True), width)]
    return rows


class _StandardError(logging.Handler):
    """Looks the stream up for each line: a progress bar replaces it in order to print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "in_bar", False) and has_terminal():  # The progress bar shows the same.
            return
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except OSError:  # Nobody is reading any more, which is no reason to lose a run.
            discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Sends what is still written to a broken stream nowhere, so that even the exit does not fail on it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def has_terminal() -> bool:
    """Tells whether standard error is a terminal, on which a progress bar can be drawn."""
    return sys.stderr.isatty()


def log_to_console(speaks: bool) -> None:
    """Sets logging up for a command. Of several ranks, one `speaks`, and the others show only errors."""
    handler = _StandardError()
    handler.setFormatter(_WrappedFormat(datefmt="%H:%M:%S"))
    _public_log.handlers = [handler]
    _public_log.propagate = False
    _public_log.setLevel(logging.INFO if speaks else logging.ERROR)


@contextmanager
def recorded_log() -> Iterator[Callable[[Path], None]]:
    """Keeps log lines until the function that it yields is given a file, and writes them there from then on."""
    waiting = MemoryHandler(capacity=1)

    def write_to(path: Path) -> None:
        handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(_Format(datefmt="%Y-%m-%d %H:%M:%S"))
        waiting.setTarget(handler)
        waiting.flush()

    log.addHandler(waiting)
    try:
        yield write_to
    finally:
        log.removeHandler(waiting)
        waiting.flush()
        if waiting.target:
            with suppress(OSError):
                waiting.target.close()


@contextmanager
def muted_log() -> Iterator[None]:
    """Drops what this thread logs within the block."""
    with _is_muted.set(True):
        yield


def progress_bar(show: bool = True) -> Progress:
    """Returns a bar with a line of text. It draws nothing unless standard error is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    return Progress(
        BarColumn(bar_width=12),
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
        console=Console(stderr=True, soft_wrap=True),
        disable=not (show and has_terminal()),
        redirect_stdout=False,
        refresh_per_second=2,
        transient=True,
    )
