"""Reads and writes lengths of time, such as 90s, 30m or 1h30m."""

import re

from ..errors import UsageError

_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) ?")


def parse_duration(text: str) -> float:
    """Returns the seconds in a --budget. A bare number is refused, as it might mean minutes or seconds."""
    spelling = text.strip().lower()
    seconds = sum(float(amount) * _SECONDS[unit[0]] for amount, unit in _PART.findall(spelling))
    if not seconds or _PART.sub("", spelling):
        raise UsageError(f"--budget must be a time with its unit, such as 90s, 30m or 8h, not {text[:40]!r}")
    return seconds


def describe_duration(seconds: float) -> str:
    """Returns a length of time in words, in the largest unit of which it has at least two."""
    for unit in ("days", "hours", "minutes"):
        if (amount := seconds / _SECONDS[unit[0]]) >= 2:
            return f"{amount:.2g} {unit}" if amount < 10 else f"{amount:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
