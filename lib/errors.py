"""Defines the errors that end a command with one line instead of a traceback."""

import difflib
from collections.abc import Iterable, Mapping

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_RESUMABLE = 75  # This is EX_TEMPFAIL: the same command will go on with the run.
_MAX_LISTED_CHOICES = 16


class TickmtError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = EXIT_FAILED
    on_all_ranks = False  # If every rank raises the error, they can end in good order.


class UsageError(TickmtError):
    """A mistake in the input or the settings."""

    exit_status = EXIT_USAGE


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """Returns the error for a misspelt name, with the nearest of the `known` ones."""
    known = list(known)
    near = difflib.get_close_matches(str(name), known, n=1)
    hint = f"; did you mean {near[0]!r}?" if near else ""
    if not near and 0 < len(known) <= _MAX_LISTED_CHOICES:
        hint = f"; choose from {', '.join(known)}"
    return UsageError(f"unknown {kind} {name!r}{hint}")


def refuse(mistakes: Mapping[str, object]) -> None:
    """Raises a `UsageError` with the first message in `mistakes` whose value is true."""
    for message, is_made in mistakes.items():
        if is_made:
            raise UsageError(message)


def missing_extra(what: str, extra: str) -> UsageError:
    """Returns the error for an optional package `what`, which names the `extra` that installs it."""
    return UsageError(f"{what} is not installed; run pip install 'tickmt[{extra}]'")
