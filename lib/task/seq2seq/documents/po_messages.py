"""Cuts a catalog's message into pieces. Its format flags say what else is a placeholder, and what must be escaped."""

import re
from collections.abc import Collection, Iterable, Sequence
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

# A sign marks a menu's key, as in _File, E_xit and e&xit. Neither user_id nor R&D nor &amp; has one.
_CLEAR_ACCELERATOR = re.compile(r"(?<!\S)([_&])[A-Z][a-z]++(?![\w;])")
_ACCELERATOR = re.compile(r"(?<!\S)(?:[_&][A-Za-z]++|[A-Z][a-z]*+_[a-z]++|[A-Za-z]++&[a-z]++)(?![\w;]|\.\w)")

_ESCAPES = {"\\\\": "\\", '\\"': '"', "\\n": "\n", "\\r": "\r", "\\t": "\t"}
_QUOTED = str.maketrans({character: escape for escape, character in _ESCAPES.items()})
# A part is text with the usual escapes, or one of the rare escapes, such as \a or \033, which is copied as it is.
_PARTS = re.compile(r'((?:[^\\]|\\[\\"nrt])++)|(\\(?:[0-7]{1,3}|x[\dA-Fa-f]++|.))')


def accelerator_signs(strings: Iterable[str]) -> set[str]:
    """Returns the signs with which a catalog marks the keys of its menus, going by messages such as _File."""
    return {sign for string in strings for sign in _CLEAR_ACCELERATOR.findall(string)}


def split_accelerator(string: str, signs: Collection[str]) -> tuple[str, str]:
    """Returns the sign of a label's key, if it has one, and the label with whole words for a model to read."""
    words = _ACCELERATOR.findall(string)
    sign = "&" if words and "&" in words[0] else "_"
    is_label = len(words) == 1 and sign in signs and string.count(sign) == 1 and "\\" not in string
    text = string.replace(sign, "")
    return (sign, text) if is_label and text[:1].isalpha() else ("", string)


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
