"""Errors that end a command with one line instead of a traceback."""

import difflib
from collections.abc import Iterable, Mapping

EXIT_FAILED = 1
EXIT_USAGE = 2
EXIT_RESUMABLE = 75


class TickmtError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = EXIT_FAILED
    on_all_ranks = False  # If so, they can end in good order.


class UsageError(TickmtError):
    """A mistake in the input or the settings."""

    exit_status = EXIT_USAGE


def unknown(kind: str, name: object, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest right one."""
    known = list(known)
    near = difflib.get_close_matches(str(name), known, n=1)
    hint = f"; did you mean {near[0]!r}?" if near else ""
    if not near and 0 < len(known) <= 16:
        hint = f"; choose from {', '.join(known)}"
    return UsageError(f"unknown {kind} {name!r}{hint}")


def refuse(mistakes: Mapping[str, object]) -> None:
    """Raises the first message whose mistake was made."""
    for message, is_made in mistakes.items():
        if is_made:
            raise UsageError(message)


def missing_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} is not installed; run pip install 'tickmt[{extra}]'")
