"""Takes the text out of a TMX or XLIFF segment, without the codes that stand for the original file's markup."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from ..xml import Element, local_name

_PAIRED_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}  # These may start or end within a word, as bold type does.
_LONE_CODES = {"ph", "x", "ut"}  # These stand for a line break, an image or a variable.
_BREAKING_CODE = re.compile(
    r"</?(w:)?(br|hr|p|div|li|t[dhr]|h[1-6]|tab)\b|\\(n|par|line|tab)\b|^(x-)?(html-)?(lb|pb|br|p|li)$|^xlf:[lp]b$",
    re.IGNORECASE,
)
# XML cannot hold these two characters, so they can mark where a code was.
_BREAK = "\x00"
_GAP = "\x01"
_GAPS = re.compile(f"{_GAP}+")


def segment_text(segment: Element) -> str:
    """Returns the text of a segment. A code between two words leaves a space."""
    if not len(segment):
        return segment.text or ""
    return _GAPS.sub(_space_between_words, "".join(_pieces(segment)).replace(_BREAK, " "))


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        name = local_name(child)
        mark = _BREAK if name and _breaks_the_line(child) else ""
        if name in _LONE_CODES:
            yield mark or _GAP
        elif name in _PAIRED_CODES:
            yield mark
        elif name == "cp":
            yield _character(child)
        elif name and child.get("mtype") != "x-sdl-deleted":  # The other elements enclose text.
            yield from (mark, *_pieces(child), mark)
        yield child.tail or ""


def _breaks_the_line(code: Element) -> bool:
    """Tells whether a code's type or native markup is that of a line break, a paragraph or a cell."""
    if any(code.get(name, "x").isspace() for name in ("equiv-text", "equiv")) or code.get("mtype") == "seg":
        return True
    clues = [code.get(name, "") for name in ("type", "ctype", "subType", "equiv-text", "disp")]
    if local_name(code) in _PAIRED_CODES | _LONE_CODES:
        clues.append(code.text or "")
    return any(map(_BREAKING_CODE.search, clues))


def _character(element: Element) -> str:
    """Returns the character that XLIFF 2 gives by number. That is nearly always a control, which becomes a space."""
    with suppress(ValueError, OverflowError):
        if (character := chr(int(element.get("hex", ""), 16))).isprintable():
            return character
    return " "


def _space_between_words(gap: re.Match[str]) -> str:
    before = gap.string[gap.start() - 1 : gap.start()]
    after = gap.string[gap.end() : gap.end() + 1]
    if not (before and after.isalnum()) or unicodedata.east_asian_width(after) == "W":  # CJK text has no spaces.
        return ""
    return "" if unicodedata.category(before) in ("Ps", "Pi", "Pd") else " "  # A bracket, quote or hyphen holds on.
