"""Reads SubRip subtitles as their pieces. The ends of lines and cues within a sentence become breaks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import regex

from ....errors import UsageError
from .encodings import BYTE_ORDER_MARK, decode
from .marking import ends_sentence, mark, spans_of
from .pieces import Document, Piece, Role, boundary, damaged, raw_of

MAX_PAUSE_SECONDS = 2  # After a longer pause, a sentence goes on only if its next word is in lower case.
_LINE = re.compile(r"[^\r\n]*+(?:\r{0,2}\n|\r)|[^\r\n]++")
_TIME = r"(\d{1,3}):(\d\d?):(\d\d?)(?:[,.](\d{1,3}))?"
_TIMING = re.compile(rf"{_TIME}\s*+-->\s*+{_TIME}(?:\s.*)?")

_TAG_REST = r"(?i:b|i|u|s|font)(?:\s[^<>]*+)?>"
_OVERRIDE = r"\{\\[^{}]*+\}"  # These come from SubStation Alpha, such as {\an8} for the top of the screen.
_DASH = r"[-‐–—]++(?!\d)"
_SYNTAX = re.compile(
    rf"(?P<OPEN><{_TAG_REST})|(?P<CLOSE></{_TAG_REST})|(?P<BOUNDARY>{_OVERRIDE}|[♪♫]|(?<=[.?!…] ){_DASH})|[{{}}]"
)
_STYLE = re.compile(rf"</?{_TAG_REST}|{_OVERRIDE}")
_LEAD = re.compile(rf"((?:\s|{_STYLE.pattern}|{_DASH}|>>|\.\.\.|…)*+)(.*)", re.DOTALL)
_NEW_SPEAKER = regex.compile(rf"{_DASH}|>>|[♪♫#\[（]|\(.*\)$|\p{{Lu}}[\p{{Lu}}\d .]++:")  # Or a sound, or a song.
_SOUND = re.compile(r"[\[(（].*[\])）]|.*[♪♫#]")
_MARKUP_CHARACTERS = str.maketrans("", "", "<>{}")


@dataclass
class _Cue:
    """A subtitle. Its `head` has the blank lines before it, its number and its timing."""

    head: str
    start: float = 0
    end: float = 0
    lines: list[str] = field(default_factory=list)


class _Line(NamedTuple):
    """A line of a cue. Its dash and the tags of the whole line are in `before` and `after`, so they stay with it."""

    before: str
    words: list[Piece]
    after: str
    shown: str  # This is the whole line without its tags.


def read_srt(data: bytes, path: str) -> Document:
    """Returns the pieces of the subtitles. Numbers, timings and the count of each cue's lines cannot change."""
    text, encoding = decode(data, path)
    pieces = []
    previous = _Line("", [], "", "")
    between = ""
    last_end = 0.0
    for cue in _cues(text, path):
        between += cue.head
        pause = cue.start - last_end
        for line in _lines(cue):
            role = Role.BREAK if _goes_on(previous, line, pause) else Role.BOUNDARY
            pieces += [Piece(role, between + line.before), *line.words]
            previous = line
            between = line.after
            pause = 0
            last_end = cue.end
    return Document([*pieces, boundary(between)], partial(str.encode, encoding=encoding))


def _cues(text: str, path: str) -> list[_Cue]:
    """Returns the cues, and one without lines for whatever follows them. Numbers and blank lines may be missing."""
    raw_lines = _LINE.findall(text)
    lines = [line.lstrip(BYTE_ORDER_MARK).strip() for line in raw_lines]
    cues = []
    head: list[str] = []
    for number, (raw, line, following) in enumerate(zip(raw_lines, lines, [*lines[1:], ""]), 1):
        if "-->" in line and (head or line[0].isdigit()):
            cues.append(_Cue("".join([*head, raw]), *_times(line, path, number)))
            head = []
        elif not line or (line.isdecimal() and _starts_with_time(following)):
            head.append(raw)
        elif cues and not head:
            cues[-1].lines.append(raw)
        else:
            raise _no_cue(path, number + 1 if line.isdecimal() and following else number)
    return [*cues, _Cue("".join(head))]


def _starts_with_time(line: str) -> bool:
    return bool(re.match(r"\d++:\d++:\d", line))


def _times(line: str, path: str, number: int) -> tuple[float, float]:
    """Returns the start and the end of a cue, in seconds."""
    match = _TIMING.fullmatch(line)
    if not match:
        raise _no_cue(path, number)
    return _seconds(*match.groups("0")[:4]), _seconds(*match.groups("0")[4:])


def _seconds(hours: str, minutes: str, seconds: str, fraction: str) -> float:
    return (int(hours) * 60 + int(minutes)) * 60 + float(f"{seconds}.{fraction}")


def _no_cue(path: str, line: int) -> UsageError:
    reason = "does not start a subtitle; a blank line, a number and 00:01:02,000 --> 00:01:04,500 come before its text"
    return damaged(path, line, reason)


def _lines(cue: _Cue) -> Iterator[_Line]:
    rows = list(map(_line_pieces, cue.lines))
    _fix_outer_tags(rows)
    for raw, pieces in zip(cue.lines, rows):
        inner = [index for index, piece in enumerate(pieces) if piece.role not in (Role.GAP, Role.BOUNDARY)]
        start, end = (inner[0], inner[-1] + 1) if inner else (0, 0)
        yield _Line(raw_of(pieces[:start]), pieces[start:end], raw_of(pieces[end:]), _STYLE.sub("", raw).strip())


def _line_pieces(line: str) -> list[Piece]:
    """Returns a line's pieces. A dialogue dash or an ellipsis at its start is a boundary."""
    lead, rest = (mark(part, _escape, spans_of(_SYNTAX, part)) for part in _LEAD.findall(line)[0])
    return [piece if piece.role in (Role.OPEN, Role.CLOSE) else boundary(piece.raw) for piece in lead] + rest


def _fix_outer_tags(rows: list[list[Piece]]) -> None:
    """Makes boundaries of a cue's tags, but for pairs that enclose only some of a line's words and move with those."""
    open_tags: dict[str, list[tuple[list[Piece], int, bool]]] = defaultdict(list)
    for row in rows:
        words = [index for index, piece in enumerate(row) if piece.role in (Role.TEXT, Role.WORD)]
        for index, piece in enumerate(row):
            if piece.role not in (Role.OPEN, Role.CLOSE):
                continue
            is_inner = bool(words) and words[0] < index < words[-1]
            row[index] = piece._replace(role=Role.BOUNDARY)
            if piece.role is Role.OPEN:
                open_tags[piece.name].append((row, index, is_inner))
            elif open_tags[piece.name]:
                open_row, open_index, opens_inner = open_tags[piece.name].pop()
                if is_inner or opens_inner:
                    open_row[open_index] = open_row[open_index]._replace(role=Role.OPEN)
                    row[index] = piece


def _goes_on(line: _Line, following: _Line, pause: float) -> bool:
    """Tells whether one speaker's sentence runs from a line into the following one, `pause` seconds later."""
    if not (line.words and following.words) or _SOUND.fullmatch(line.shown) or _NEW_SPEAKER.match(following.shown):
        return False
    first_letter = next(filter(str.isalpha, following.shown), "")
    if pause > MAX_PAUSE_SECONDS and not first_letter.islower():
        return False
    return not ends_sentence(line.shown, following.shown)


def _escape(text: str) -> str:
    """Removes the characters of tags, which the format has no way to escape."""
    return text.translate(_MARKUP_CHARACTERS)
