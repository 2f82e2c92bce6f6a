"""Cuts a format's plain text into pieces, because it has markup of its own: placeholders, addresses and tags."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..text.sentences import split_sentences
from ..text.spans import ProtectedSpan, find_spans, tag_name
from .pieces import Piece, Role

_WRAPPED_LINE_CHARS = 60  # A line that is this long was probably ended by its length, and not by its sense.
_CONTEXT_CHARS = 80
_ROLES = {
    "address": Role.WORD,
    "placeholder": Role.WORD,
    "stand_in": Role.WORD,
    "emoji": Role.MARK,
    "entity": Role.MARK,
    "choice": Role.BOUNDARY,
}
_SIGNS = re.compile(
    r"(?P<WORD>\b[A-Z]++&[A-Z]++\b|(?<= )&(?:amp;)?(?= )|[<>])|(?P<MARK>&)|(?P<BOUNDARY>[\x01-\x08\x0e-\x1f\x7f])"
)
_LINE_TAGS = set("br div h1 h2 h3 h4 h5 h6 hr li ol p table td th tr ul".split())
_LEAD = re.compile(r"\s*+(?:(?:[-–—*•·|»›→:;,.)]++|(?:\d{1,2}[.)])++)\s++)*+")
_REVERSED_TRAIL = re.compile(r"\s*+(?:[-–—*•·|(]++\s++)*+")
_LAYOUT = re.compile(r"(?<! ) *+[\t\n\v\f\r\x85\u2028\u2029]\s*+| {3,}")


class Span(NamedTuple):
    """A stretch of a text that is markup."""

    start: int
    end: int
    role: Role
    is_ordered: bool = False


def spans_of(pattern: re.Pattern[str], text: str) -> Iterator[Span]:
    """Yields the matches of a pattern whose groups are named for roles, or ORDERED for a word that keeps its order."""
    for match in pattern.finditer(text):
        is_ordered = match.lastgroup == "ORDERED"
        yield Span(*match.span(), Role.WORD if is_ordered else Role[match.lastgroup or "WORD"], is_ordered)


def mark(text: str, escape: Callable[[str], str], own_spans: Iterable[Span] = ()) -> list[Piece]:
    """Returns pieces that spell the text, whose `raw` the format may still have to escape.

    `escape` is for their translations, and `own_spans` are the markup that only the format knows of.
    """
    pieces = []
    position = 0
    for span in _merged([*own_spans, *spans_of(_SIGNS, text), *_general_spans(text)]):
        pieces += _text_and_gaps(text[position : span.start], escape)
        markup = text[span.start : span.end]
        name = tag_name(markup) if span.role in (Role.OPEN, Role.CLOSE) else ""
        pieces.append(Piece(span.role, markup, markup, name, span.is_ordered))
        position = span.end
    return pieces + _text_and_gaps(text[position:], escape)


def layout_spans(text: str) -> Iterator[Span]:
    """Yields the line ends, tabs and wide spaces of a message. A line end within a sentence is a break."""
    line_start = 0
    for match in _LAYOUT.finditer(text):
        line = text[line_start : match.start()]
        following = text[match.end() : match.end() + _CONTEXT_CHARS]
        is_wrapped = following[:1].islower() or (len(line) >= _WRAPPED_LINE_CHARS and following[:1].isalpha())
        goes_on = match[0].count("\n") == 1 and is_wrapped and not line.endswith(":")
        yield Span(*match.span(), Role.BREAK if goes_on and not ends_sentence(line, following) else Role.BOUNDARY)
        line_start = match.end()


def ends_sentence(line: str, following: str) -> bool:
    """Tells whether a sentence ends between two lines."""
    line = line[-_CONTEXT_CHARS:]
    following = following[:_CONTEXT_CHARS]
    return len(split_sentences(f"{line} {following}")) >= len(split_sentences(line)) + len(split_sentences(following))


def without_markup(text: str) -> str:
    """Removes tags and placeholders from a model's text. It was shown only markers, so it has made these up."""
    while spans := [span for span in find_spans(text) if span.kind in ("tag", "placeholder", "choice")]:
        for span in reversed(spans):
            text = text[: span.start] + text[span.end :]
    return re.sub("  +", " ", text)


def _general_spans(text: str) -> Iterator[Span]:
    """Yields the spans that the text pipeline protects. Numbers are left to it, since their separators may change."""
    spans = [span for span in find_spans(text) if span.kind != "number"]
    tags = [span.text for span in spans if span.kind == "tag"]
    opened = {tag_name(tag) for tag in tags if not tag.startswith("</")}
    paired = opened & {tag_name(tag) for tag in tags if tag.startswith("</")}
    for span in spans:
        role = _role_of_tag(span, paired) if span.kind == "tag" else _ROLES[span.kind]
        is_lone_tag = span.kind == "tag" and role is Role.WORD  # It may be <file>, or half of a pair.
        yield Span(span.start, span.end, role, span.takes_next_argument or is_lone_tag)


def _role_of_tag(tag: ProtectedSpan, paired_names: set[str]) -> Role:
    name = tag_name(tag.text)
    if name in _LINE_TAGS:
        return Role.BOUNDARY
    if name not in paired_names or tag.text.endswith("/>"):
        return Role.WORD
    return Role.CLOSE if tag.text.startswith("</") else Role.OPEN


def _merged(spans: list[Span]) -> list[Span]:
    """Joins spans that overlap. The role is that of the earliest, then the longest, and then the first in the list."""
    merged: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if not merged or span.start >= merged[-1].end:
            merged.append(span)
            continue
        last = merged[-1]
        merged[-1] = last._replace(end=max(last.end, span.end), is_ordered=last.is_ordered or span.is_ordered)
    return merged


def _text_and_gaps(text: str, escape: Callable[[str], str]) -> list[Piece]:
    """Parts some text from the spaces, bullets and separators at its ends."""
    end = len(text) - _matched_length(_REVERSED_TRAIL, text[::-1])
    start = _matched_length(_LEAD, text[:end])
    parts = ((Role.GAP, text[:start]), (Role.TEXT, text[start:end]), (Role.GAP, text[end:]))
    return [Piece(role, part, part, escape=escape) for role, part in parts if part]


def _matched_length(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0
