"""Parses XML that nobody has vouched for. Nothing is fetched, no entity is expanded, and damage is refused by line.

libxml2 also refuses elements that are nested more than 256 deep, and a run of text that is longer than 10 MB.
"""

import io
import re
from collections.abc import Container, Iterator
from typing import Any, BinaryIO

from lxml import etree

from ..errors import UsageError
from .text import open_decompressed, read_decompressed

MAX_TREE_BYTES = 256 << 20
type Element = Any  # lxml ships no types.
_PARSER_ADVICE = re.compile(r", (line \d+, column|see xml|use XML_).*", re.DOTALL)


def local_name(element: Element) -> str:
    """Returns an element's name without its namespace. A comment or a processing instruction has an empty name."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def parse_xml(path: str, data: bytes | None = None) -> Element:
    """Returns the root of a whole document, with its comments and CDATA sections, so that it can be written back.

    The document is the file `path`, which may be compressed, or else `data`, which messages then call `path`.
    """
    if data is None:
        data = read_decompressed(path, MAX_TREE_BYTES)
    events = _events(io.BytesIO(data), path)
    _, root = next(events)
    for _ in events:
        pass
    return root


def root_name(path: str) -> str:
    """Returns the local name of a file's root element, which tells its format."""
    with open_decompressed(path) as file:
        return local_name(next(_events(file, path))[1])


def stream_xml(path: str, names: Container[str]) -> Iterator[Element]:
    """Yields each outermost element that has one of these local `names`, whole, and then forgets it.

    Its ancestors are there with their attributes, but their other children are not, so memory stays flat.
    """
    with open_decompressed(path) as file:
        wanted = None
        for event, element in _events(file, path):
            if event == "start":
                if wanted is None and local_name(element) in names:
                    wanted = element
                continue
            if element is wanted:
                yield element
                wanted = None
            if wanted is None:
                _forget(element)


def _forget(element: Element) -> None:
    """Frees an element's content and its earlier siblings. The parser still needs the element itself."""
    element.clear(keep_tail=True)
    parent = element.getparent()
    while parent is not None and element.getprevious() is not None:
        del parent[0]


def _events(file: BinaryIO, path: str) -> Iterator[tuple[str, Element]]:
    """Yields the start and the end of each element."""
    events = etree.iterparse(
        file, ("start", "end"), resolve_entities=False, load_dtd=False, no_network=True, strip_cdata=False
    )
    try:
        event, root = next(events)
        _refuse_declared_entities(root, path)
        yield event, root
        yield from events
    except etree.XMLSyntaxError as error:
        for cause in events.error_log.filter_from_errors():  # The exception may tell only of a consequence.
            raise _damaged(path, cause.line, cause.message) from None
        raise _damaged(path, error.lineno, error.msg) from None
    # A document that names a DTD may use entities from it. The parser only warns of those, and leaves their text out.
    for warning in events.error_log.filter_types([etree.ErrorTypes.WAR_UNDECLARED_ENTITY]):
        raise _damaged(path, warning.line, warning.message)


def _refuse_declared_entities(root: Element, path: str) -> None:
    dtd = root.getroottree().docinfo.internalDTD
    for entity in dtd.iterentities() if dtd is not None else ():
        raise UsageError(
            f"{path} declares the XML entity {entity.name!r} before line {root.sourceline}; "
            "entities are never fetched or expanded, so write their text in their place"
        )


def _damaged(path: str, line: int | None, reason: str) -> UsageError:
    reason = " ".join(_PARSER_ADVICE.sub("", reason).split())
    return UsageError(f"{path}, line {line or 1}, is not well-formed XML ({reason}); mend it, or export it again")
