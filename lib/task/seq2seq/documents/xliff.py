"""Reads XLIFF 1.2 or 2 as its pieces. An empty or missing target gets those of its source, and is marked for review."""

import re
from collections.abc import Iterator
from functools import partial

from ....data.xml import local_name, parse_xml
from .encodings import decode
from .pieces import Document, Piece, boundary, check_language, damaged
from .xliff_inline import inline_pieces
from .xml_nodes import Node, parse_nodes

# XLIFF 2 has no state for this. Tools ship what is "translated", so the segment stays "initial", with a note of why.
_SEGMENT_STATE = {"state": "initial", "subState": "tickmt:needs-review"}
_TARGET_STATE = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_UNTRANSLATED_STATES = ("new", "needs-translation")
_UNKNOWN_LANGUAGE = "und"
_CONTAINERS = ("xliff", "file", "body", "group", "unit")
_DECLARATION = re.compile(rb"""<\?xml\s[^>]*?encoding\s*=\s*["']([\w.-]+)""")


def read_xliff(data: bytes, path: str, language: str = "") -> Document:
    """Returns the file's pieces. XLIFF 2 must name the targets' language, and gets the model's if it does not."""
    root = parse_xml(path, data)
    if local_name(root) != "xliff":
        raise damaged(path, root.sourceline, f"opens <{local_name(root)}> and not <xliff>; give the right --format")
    for element in (root, *root.iterfind("{*}file")):
        check_language(element.get("trgLang") or element.get("target-language", ""), language, path, element.sourceline)
    declaration = _DECLARATION.match(data)
    text, encoding = decode(data, path, declaration[1].decode() if declaration else "")
    tree = parse_nodes(text)
    contents = dict(_new_targets(tree, is_translated=True))
    xliff = tree.child("xliff")
    if contents and xliff and "srcLang" in xliff.attributes and "trgLang" not in xliff.attributes:
        xliff.set("trgLang", language.replace("_", "-") or _UNKNOWN_LANGUAGE)
    return Document(list(_pieces(tree, contents)), partial(str.encode, encoding=encoding, errors="xmlcharrefreplace"))


def _new_targets(node: Node, is_translated: bool) -> Iterator[tuple[Node, list[Piece]]]:
    """Readies a target in each unit that needs one, and yields it with the pieces to translate into it."""
    for child in node.children:
        if child.name not in (*_CONTAINERS, "trans-unit", "segment"):
            continue
        wanted = {"yes": True, "no": False}.get(child.attributes.get("translate", ""), is_translated)
        if child.name in _CONTAINERS:
            yield from _new_targets(child, wanted)
            continue
        source = child.child("seg-source") or child.child("source")
        if wanted and source and _has_content(source) and _needs_translation(child):
            yield _ready_target(child, source), inline_pieces(source)


def _has_content(node: Node) -> bool:
    """Tells whether there is more in it than spaces, and the empty <mrk> that some tools write for each sentence."""
    return any(inner.text.strip() or inner.name not in ("", "mrk") for inner in node.descendants())


def _needs_translation(unit: Node) -> bool:
    """Tells whether the target is missing, empty, or a copy of the source that says it is only that."""
    target = unit.child("target")
    if not target or not _has_content(target):
        return True
    is_open = target.attributes.get("state") in _UNTRANSLATED_STATES
    is_open |= unit.attributes.get("state") == "initial" and "subState" not in unit.attributes
    return is_open and _text_of(target) == _text_of(unit.child("source") or target)


def _text_of(node: Node) -> str:
    return "".join(inner.text for inner in node.descendants())


def _ready_target(unit: Node, source: Node) -> Node:
    """Returns the unit's target, emptied and marked for review."""
    target = unit.child("target") or _add_target(unit, source)
    target.empty()
    marked, state = (unit, _SEGMENT_STATE) if unit.name == "segment" else (target, _TARGET_STATE)
    for name, value in state.items():
        marked.set(name, value)
    if unit.attributes.get("approved") == "yes":
        unit.set("approved", "no")
    return target


def _add_target(unit: Node, source: Node) -> Node:
    """Puts an empty target after the source, with the same indentation, prefix and handling of spaces."""
    name = source.qualified_name.removesuffix(source.name) + "target"
    target = Node(f"<{name}/>", name)
    for attribute, value in source.attributes.items():
        if attribute == "xml:space" or attribute.startswith("xmlns"):
            target.set(attribute, value)
    place = unit.children.index(source)
    before = unit.children[place - 1].start if place else ""
    unit.children[place + 1 : place + 1] = [Node(before if before.isspace() else ""), target]
    return target


def _pieces(node: Node, contents: dict[Node, list[Piece]]) -> Iterator[Piece]:
    yield boundary(node.start)
    yield from contents.get(node, ())
    for child in node.children:
        yield from _pieces(child, contents)
    if node.end:
        yield boundary(node.end)
