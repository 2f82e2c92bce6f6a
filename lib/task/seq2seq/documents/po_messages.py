"""Cuts a catalog's message into pieces. Its format flags say what else is a placeholder, and what must be escaped."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from .marking import layout_spans, mark, spans_of
from .pieces import Piece, Role, boundary


class _Format(NamedTuple):
    """The placeholders of a programming language, and what takes the place of a model's characters that start one."""

    placeholders: re.Pattern[str]
    replacements: dict[str, str]


_NUMBER = r"(?:\d++|\*(?:\d++\$)?)"
_CONVERSION = rf"[-+ #0'I,]*+{_NUMBER}?(?:\.{_NUMBER}?)?(?:q[+#]*+(?=[A-Za-z])|[hlLjzZtw]+(?=[A-Za-z]))?(?:<PRI\w+>|.)"
_PRINTF = _Format(re.compile(rf"%%|%(?:\d++\$|\([^()]*+\)){_CONVERSION}|(?P<ORDERED>%(?:{_CONVERSION})?)"), {"%": "%%"})
_BRACES = _Format(re.compile(r"\{\w[^{}]*+\}|(?P<ORDERED>\{\{|\}\}|[{}])"), {"{": "", "}": ""})
_JAVA = _Format(re.compile(r"\{\d[^{}]*+\}|(?P<ORDERED>[{}]|(?<!')'(?!'))"), {"{": "", "}": "", "''": "’", "'": "’"})
_NUMBERED = _Format(re.compile(r"%L?(?:\d++|n)%?"), {"%": "％"})
_SHELL = _Format(re.compile(r"\$(?:\w++|\{\w++\})?", re.ASCII), {"$": ""})
_LISP = _Format(re.compile(r"(?P<ORDERED>~[-+\d,'#v:@]*+.?)"), {"~": "~~"})
_FORMATS = {
    **dict.fromkeys(("c++", "csharp", "perl-brace", "python-brace", "rust"), _BRACES),
    **dict.fromkeys(("kde", "kde-kuit", "qt", "qt-plural", "smalltalk", "ycp"), _NUMBERED),
    **dict.fromkeys(("lisp", "scheme"), _LISP),
    "java": _JAVA,
    "sh": _SHELL,
}
_FORMAT_FLAG = re.compile(r"(?!no-|impossible-)(?:possible-)?(.+)-format")
_OPTION = re.compile(r"(?<![^\s\[('\"`|])--?[A-Za-z][\w-]*+")  # A command's option, such as --all.

_ESCAPES = {"\\\\": "\\", '\\"': '"', "\\n": "\n", "\\r": "\r", "\\t": "\t"}
_QUOTED = str.maketrans({character: escape for escape, character in _ESCAPES.items()})
# A part is text with the usual escapes, or one of the rare escapes, such as \a or \033, which is copied as it is.
_PARTS = re.compile(r'((?:[^\\]|\\[\\"nrt])++)|(\\(?:[0-7]{1,3}|x[\dA-Fa-f]++|.))')


def message_pieces(string: str, flags: Sequence[str]) -> list[Piece]:
    """Returns the pieces of a string as it stands between the quotes."""
    formats = _formats(flags)
    pieces = []
    for escaped, rare_escape in _PARTS.findall(string):
        text = re.sub(r"\\.", lambda match: _ESCAPES[match[0]], escaped)
        patterns = [*(form.placeholders for form in formats), _OPTION]
        spans = [*(span for pattern in patterns for span in spans_of(pattern, text)), *layout_spans(text)]
        for piece in mark(text, partial(_escape, formats=formats), spans):
            pieces.append(piece._replace(raw=piece.raw.translate(_QUOTED)))
        if rare_escape:
            pieces.append(boundary(rare_escape))
    return pieces


def placeholders_of(string: str, flags: Sequence[str]) -> list[str]:
    """Returns the placeholders of a string, sorted."""
    return sorted(piece.raw for piece in message_pieces(string, flags) if piece.role is Role.WORD)


def _formats(flags: Sequence[str]) -> list[_Format]:
    """Most languages take their placeholders from C's printf."""
    matches = map(_FORMAT_FLAG.fullmatch, flags)
    return [_FORMATS.get(match[1], _PRINTF) for match in matches if match]


def _escape(text: str, formats: Sequence[_Format]) -> str:
    replacements = {old: new for form in formats for old, new in form.replacements.items()}
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text.translate(_QUOTED)
