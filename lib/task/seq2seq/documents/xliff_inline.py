"""Cuts an XLIFF source into pieces: its inline elements, and the markup that its text holds in escaped form."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from .marking import layout_spans, mark, spans_of
from .pieces import Piece, Role
from .xml_nodes import Node

# XML cannot hold this character, so it stands for an inline element while the text around it is searched for markup.
_INLINE = "\0"
_INLINES = re.compile(_INLINE)
_ENCLOSING = ("g", "pc", "mrk")
_PAIRED_ROLES = {
    **dict.fromkeys(("bpt", "bx", "sc", "sm"), Role.OPEN),
    **dict.fromkeys(("ept", "ex", "ec", "em"), Role.CLOSE),
}
# Some tools write each half of a pair of tags as a placeholder. Others say outright that it must not move.
_ORDERED = re.compile(r"""&lt;|<!\[CDATA|START_|CLOSE_|canReorder\s*=\s*["'](?:no|firstNo)""")
_LINE_BREAK = re.compile(r"""["'](?:lb|xlf:lb|LINE_BREAK(?:_\d+)?)["']""")


def inline_pieces(source: Node) -> list[Piece]:
    """Returns the pieces of a source's content. The text of a CDATA section is escaped instead."""
    content = list(_content(source))
    text = "".join(_INLINE if isinstance(part, Piece) else part for part in content)
    inlines = (part for part in content if isinstance(part, Piece))
    pieces = []
    for piece in mark(text, escape, [*spans_of(_INLINES, text), *layout_spans(text)]):
        pieces.append(next(inlines) if piece.raw == _INLINE else _with_inlines(piece, inlines))
    return pieces


def _with_inlines(piece: Piece, inlines: Iterator[Piece]) -> Piece:
    """Escapes a piece, and puts back any elements within it, such as a placeholder in an escaped tag's attribute."""
    first, *others = escape(piece.raw).split(_INLINE)
    inner = [next(inlines) for _ in others]
    raw = first + "".join(inline.raw + text for inline, text in zip(inner, others))
    can_move = all(inline.role is Role.WORD and not inline.is_ordered for inline in inner)
    return piece._replace(raw=raw, role=piece.role if can_move else Role.BOUNDARY)


def _content(parent: Node) -> Iterator[str | Piece]:
    """Yields the text within an element, and a piece for each tag or whole element that is not translated."""
    protected_until = None  # This is the id of an <sm> that forbids translation.
    for node in parent.children:
        attributes = node.attributes if node.name else {}
        is_protected = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
        if protected_until is None and node.name == "sm" and is_protected:
            protected_until = attributes.get("id")
        if protected_until is not None:
            yield Piece(Role.BOUNDARY, node.raw)
            if node.name == "em" and attributes.get("startRef") == protected_until:
                protected_until = None
        elif node.text:
            yield node.text
        elif node.name in _ENCLOSING and node.children and not is_protected:
            yield from _enclosing(node)
        else:
            yield _whole(node, attributes)


def _enclosing(node: Node) -> Iterator[str | Piece]:
    is_sentence = node.attributes.get("mtype") == "seg"
    is_ordered = "canReorder" in node.attributes and node.attributes["canReorder"] != "yes"
    name = f"<{node.name}>"  # No tag in the text has such a name.
    yield Piece(Role.BOUNDARY if is_sentence else Role.OPEN, node.start, name=name, is_ordered=is_ordered)
    yield from _content(node)
    yield Piece(Role.BOUNDARY if is_sentence else Role.CLOSE, node.end, name=name)


def _whole(node: Node, attributes: dict[str, str]) -> Piece:
    """Returns the piece for a node that is copied with all that is in it."""
    if node.name in _PAIRED_ROLES:
        pair = attributes.get("rid") or attributes.get("startRef") or attributes.get("id")
        is_ordered = attributes.get("canReorder", "yes") != "yes"
        return Piece(_PAIRED_ROLES[node.name], node.raw, name=f"<pair {pair}>", is_ordered=is_ordered)
    if node.name == "it" or (node.name and _LINE_BREAK.search(node.start)):
        return Piece(Role.BOUNDARY, node.raw)
    if not node.name or node.name == "cp":
        return Piece(Role.MARK, node.raw)
    return Piece(Role.WORD, node.raw, is_ordered=bool(_ORDERED.search(node.raw)))
