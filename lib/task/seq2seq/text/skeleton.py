"""A skeleton is a line in which each protected span has shrunk to one character, a slot that tells its role."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import regex

from ....data.stand_ins import STAND_INS
from .characters import without_invisible
from .spans import ProtectedSpan

# A stand-in in the text is a span itself, so these characters can mean nothing else in a skeleton.
WORD, OPENING, CLOSING, POINT, BOUNDARY = STAND_INS[:5]
SLOTS = WORD + OPENING + CLOSING + POINT + BOUNDARY
SLOT = regex.compile(f"[{SLOTS}]")


def skeleton_of(line: str, find: Callable[[str], list[ProtectedSpan]]) -> tuple[str, list[ProtectedSpan]]:
    """Returns the line with a slot for each span and without invisible characters, and the spans that `find` gives."""
    if not line.isprintable():
        # Spans keep their invisible characters, but one that breaks an address in two must go first.
        line = _with_spans_as(line, find(line), attrgetter("text"))
    spans = find(line)
    return _with_spans_as(line, spans, _slot_of) if spans else line, spans


def _with_spans_as(line: str, spans: Sequence[ProtectedSpan], form_of: Callable[[ProtectedSpan], str]) -> str:
    parts = []
    position = 0
    for span in spans:
        parts += [without_invisible(line[position : span.start]), form_of(span)]
        position = span.end
    return "".join([*parts, without_invisible(line[position:])])


def filled(skeleton: str, spans: Iterator[ProtectedSpan]) -> str:
    """Returns a skeleton as text again, with the next of the `spans` in each slot."""
    return SLOT.sub(lambda _: next(spans).text, skeleton.replace("\t", " "))


def _slot_of(span: ProtectedSpan) -> str:
    """A word has a part in the sentence's grammar, a point only stands between words, and a boundary ends it."""
    if span.kind == "choice":
        return BOUNDARY
    if span.kind in ("emoji", "entity"):
        return POINT
    if span.kind != "tag":
        return WORD
    if span.text.startswith("</"):
        return CLOSING
    return POINT if span.text.endswith("/>") or span.text[1] in "!?" else OPENING
