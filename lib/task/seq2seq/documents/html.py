"""Reads an HTML page as its pieces. Any markup that a browser would show is taken, however sloppy."""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from html import escape, unescape
from html.entities import html5
from itertools import islice
from typing import NamedTuple

from .encodings import BYTE_ORDER_MARK, decode, line_at
from .html_tokens import Token, tokens_of
from .marking import Span, mark
from .pieces import Document, Piece, Role, boundary, damaged

MAX_DEPTH = 1000
_INLINE = set(
    "a abbr acronym b bdi bdo big cite code data del dfn em font i ins kbd label mark math nobr q s samp small span "
    "strike strong sub sup svg time tt u var".split()
)
_INLINE_VOID = set("img input wbr".split())
_VOID = _INLINE_VOID | set("area base basefont br col embed frame hr link meta param source track".split())
_FOREIGN = {"math", "svg"}
_CODE = _FOREIGN | set("code kbd listing pre samp tt var".split())
_BLOCKS = set(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hgroup hr li listing main menu nav ol p pre search section summary table ul xmp".split()
)
_CELLS = {"td", "th"}
_ROW_GROUPS = {"tbody", "tfoot", "thead"}
# A start tag ends the open elements of the first set, unless one of the second set is nearer.
_IMPLIED_ENDS = {
    "li": ({"li"}, {"menu", "ol", "ul"}),
    "tr": ({"tr", "caption", *_CELLS}, {"table"}),
    "option": ({"option"}, {"select"}),
    "optgroup": ({"optgroup", "option"}, {"select"}),
    "body": ({"head"}, set()),
    **dict.fromkeys(("dd", "dt"), ({"dd", "dt"}, {"dl"})),
    **dict.fromkeys(_CELLS, (_CELLS, {"table"})),
    **dict.fromkeys(_ROW_GROUPS, ({"tr", "caption", *_CELLS, *_ROW_GROUPS}, {"table"})),
}
_PARAGRAPH_END = ({"p"}, {"button", "object", "table"})

_DECLARATION = re.compile(
    rb"""<!--.*?(?:-->|\Z)|<body|<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w:.-]+)""",
    re.DOTALL | re.IGNORECASE,
)
_WHOLE_PAGE = re.compile(r"<(?:!doctype|html|head|body)\b", re.IGNORECASE)
_OLD_NAMES = "|".join(name for name in html5 if not name.endswith(";"))  # These also count without a semicolon.
_REFERENCE = re.compile(rf"(&(?:#\d{{1,8}};?|#[xX][\dA-Fa-f]{{1,8}};?|\w{{1,32}};|{_OLD_NAMES}))", re.ASCII)
_TEMPLATE_TAG = re.compile(r"(\{%(?:[^{%]|%(?!\})|\{(?!%))*+%\}|\{#[^{#]*+#\})")
# Browsers read these control characters, in a page that says ISO-8859-1, as the quotes and dashes of Windows.
_WINDOWS_1252 = {code: unescape(f"&#{code};") for code in range(0x80, 0xA0)}
_AMBIGUOUS = ("<", "&")  # Alone they are text, but a translation may put a letter after them.
_escape = partial(escape, quote=False)


class _Element(NamedTuple):
    """An element that is still open."""

    name: str
    start: int  # This is the index of its start tag among the pieces.
    is_translated: bool


def read_html(data: bytes, path: str) -> Document:
    """Returns the page's pieces. A character that its encoding lacks will be written as a reference."""
    declared = _declared_encoding(data)
    text, encoding = decode(data, path, declared)
    if not declared and text.isascii() and _WHOLE_PAGE.search(text):
        encoding = "ascii"  # A browser would not take such a page for UTF-8.
    page = _Page()
    if text.startswith(BYTE_ORDER_MARK):  # It is no part of a first sentence.
        page.pieces.append(boundary(BYTE_ORDER_MARK))
        text = text.removeprefix(BYTE_ORDER_MARK)
    for token in tokens_of(text, path):
        page.add(token)
        if len(page.open_elements) > MAX_DEPTH:
            reason = f"is inside more than {MAX_DEPTH} elements; add the missing end tags"
            raise damaged(path, line_at(text, token.offset), reason)
    _join_broken_lines(page.pieces)
    return Document(page.pieces, partial(str.encode, encoding=encoding, errors="xmlcharrefreplace"))


def _declared_encoding(data: bytes) -> str:
    for match in _DECLARATION.finditer(data):
        if match[1]:
            name = match[1].decode()
            # A declaration that can be read as ASCII is not in UTF-16, and browsers then take UTF-8.
            return "UTF-8" if name.lower().startswith("utf-16") else name
        if match[0].lower() == b"<body":
            break
    return ""


class _Page:
    """Collects the pieces of a page, and follows which elements are open as a browser would."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.open_elements: list[_Element] = []

    @property
    def _is_translated(self) -> bool:
        return not self.open_elements or self.open_elements[-1].is_translated

    def add(self, token: Token) -> None:
        """Takes the page's next token."""
        if token.kind == "start":
            self._start(token)
        elif token.kind == "end":
            self._end(token)
        elif token.kind == "comment":
            self.pieces.append(Piece(Role.MARK, token.raw, is_ordered=True))
        elif token.kind != "text":
            self.pieces.append(boundary(token.raw))
        elif self._is_translated:
            self.pieces += _text_pieces(token.raw)
        else:
            self.pieces.append(Piece(Role.WORD, token.raw, _characters(token.raw)[0]))

    def _start(self, token: Token) -> None:
        if token.name in _BLOCKS:
            self._end_implied(*_PARAGRAPH_END)
        if token.name in _IMPLIED_ENDS:
            self._end_implied(*_IMPLIED_ENDS[token.name])
        if token.name not in _VOID and not token.is_self_closing:
            self.open_elements.append(_Element(token.name, len(self.pieces), self._translates(token)))
        # Any other tag is a boundary until its end tag shows that it is a whole inline element.
        role = Role.MARK if token.name in _INLINE_VOID else Role.BOUNDARY
        self.pieces.append(Piece(role, token.raw, name=token.name))

    def _translates(self, token: Token) -> bool:
        attributes = token.attributes()
        choice = attributes.get("translate", "inherit").lower()
        if choice == "no" or "notranslate" in attributes.get("class", "").split():
            return False
        return choice in ("", "yes") or (self._is_translated and token.name not in _CODE)

    def _end_implied(self, names: set[str], limits: set[str]) -> None:
        for depth in reversed(range(len(self.open_elements))):
            if self.open_elements[depth].name in limits:
                return
            if self.open_elements[depth].name in names:
                del self.open_elements[depth:]

    def _end(self, token: Token) -> None:
        self.pieces.append(boundary(token.raw))
        depths = reversed(range(len(self.open_elements)))
        depth = next((depth for depth in depths if self.open_elements[depth].name == token.name), None)
        if depth is None:
            return
        element, *unclosed = self.open_elements[depth:]
        is_inline = token.name in _INLINE or "-" in token.name  # Custom elements have a hyphen, and are inline.
        if is_inline and any(inner.name in _BLOCKS for inner in unclosed):
            del self.open_elements[depth]  # A browser keeps the block open.
            return
        del self.open_elements[depth:]
        if is_inline and not unclosed:
            self.pieces[element.start :] = _inline_element(token.name, self.pieces[element.start :])


def _inline_element(name: str, pieces: list[Piece]) -> list[Piece]:
    """Returns the pieces of an element with its tags paired, or one piece if it has nothing to translate."""
    start, *content, end = pieces
    has_boundary = name not in _FOREIGN and any(piece.role is Role.BOUNDARY for piece in content)
    if has_boundary or any(piece.has_letters for piece in content):
        return [start._replace(role=Role.OPEN), *content, end._replace(role=Role.CLOSE, name=name)]
    text = "".join(piece.text for piece in content)
    is_word = name in _CODE - {"svg"} or (name not in ("sub", "sup", "svg") and any(map(str.isalnum, text)))
    return [Piece(Role.WORD if is_word else Role.MARK, "".join(piece.raw for piece in pieces), text)]


def _text_pieces(raw: str) -> list[Piece]:
    """Returns the pieces of a text node. The tags of template languages, such as `{% if x %}`, stay in place."""
    pieces = []
    for index, part in enumerate(_TEMPLATE_TAG.split(raw)):
        if index % 2:
            pieces.append(boundary(part))
            continue
        text, spellings = _characters(part)
        remaining = iter(spellings)
        for piece in mark(text, _escape, _reference_spans(text, spellings)):
            spelling = "".join(islice(remaining, len(piece.text)))
            pieces.append(piece._replace(raw=_escape(spelling) if spelling in _AMBIGUOUS else spelling))
    return pieces


def _characters(raw: str) -> tuple[str, list[str]]:
    """Returns the text with its references resolved, and the way that the page spells each of its characters."""
    texts = []
    spellings: list[str] = []
    for index, part in enumerate(_REFERENCE.split(raw)):
        is_known = index % 2 and (part[1] == "#" or part[1:] in html5)
        text = (unescape(part) or part) if is_known else part
        texts.append(text)
        if text == part:
            spellings += part
        else:
            spellings += [part, *[""] * (len(text) - 1)]
    return "".join(texts).translate(_WINDOWS_1252), spellings


def _reference_spans(text: str, spellings: list[str]) -> Iterator[Span]:
    """Yields the references to symbols and spaces. Those to letters and punctuation are part of the words."""
    for index, (character, spelling) in enumerate(zip(text, spellings)):
        if len(spelling) > 1 and not character.isascii():
            category = unicodedata.category(character)
            if category == "Zs":
                yield Span(index, index + 1, Role.SPACE)
            elif category.startswith("S"):
                yield Span(index, index + 1, Role.MARK)


def _join_broken_lines(pieces: list[Piece]) -> None:
    """Lets a sentence go on across each <br> that a word in lower case follows."""
    for index, piece in enumerate(pieces):
        if piece.role is Role.BOUNDARY and piece.name == "br":
            nearby = [other.text for other in pieces[index + 1 : index + 3]]
            if "".join(nearby).lstrip()[:1].islower():
                pieces[index] = piece._replace(role=Role.BREAK)
