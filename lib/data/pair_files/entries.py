"""Defines what the reader of a format is asked for, and what it yields."""

from collections.abc import Iterable
from typing import NamedTuple

from ...errors import UsageError
from ..languages import Languages

# These are the reasons to leave an entry out.
EMPTY = "empty"
FUZZY = "fuzzy"
OBSOLETE = "obsolete"
NOT_TO_TRANSLATE = "not to be translated"
NOT_TEXT = "not text"
NOT_UTF8 = "not UTF-8"
OTHER_LANGUAGES = "in other languages"

_MAX_LISTED = 24
_MAX_LISTED_CHARS = 40


class Request(NamedTuple):
    """What the user has said about the pairs that they want."""

    languages: Languages = Languages()
    columns: tuple[str, ...] = ()  # These are a table's source and target, by name or number.
    skip_bad_lines: bool = False


class Entry(NamedTuple):
    """A unit, message or row of a file, with its sides in the file's own order."""

    line: int  # A format without lines counts its entries.
    source: str
    target: str
    languages: Languages
    left_out: str = ""  # This is the reason, if the entry is no pair to learn from.
    sheet: str = ""  # It is set only in a workbook with several.


class LanguageError(UsageError):
    """A file lacks the languages that were asked for."""


def lacks_languages(path: str, found: Iterable[object], wanted: Languages) -> LanguageError:
    """Returns the error for a file that has the `found` languages, which are not those `wanted`."""
    return LanguageError(
        f"{path} has no pairs from {wanted}; it has {listed(found)}. "
        "All files must have the same two languages, which --src-lang and --dst-lang choose"
    )


def listed(names: Iterable[object]) -> str:
    """Returns the first of some names from a file, short enough and on one line for a message."""
    shown = [" ".join(str(name).split())[:_MAX_LISTED_CHARS] for name in names]
    rest = f" and {len(shown) - _MAX_LISTED} more" if len(shown) > _MAX_LISTED else ""
    return ", ".join(shown[:_MAX_LISTED]) + rest or "none"
