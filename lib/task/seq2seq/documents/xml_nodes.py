"""Reads well-formed XML as a tree that keeps every character. A parser's own tree forgets quoting and line ends."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape
from xml.sax.saxutils import escape

_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_NOT_ELEMENT = r"<!--.*?-->|<\?.*?\?>"
_TOKEN = re.compile(
    rf"""(?P<text> [^<]++ ) | <!\[CDATA\[ (?P<cdata> .*? ) \]\]> | {_NOT_ELEMENT}
    | <!DOCTYPE (?: {_QUOTED} | \[ (?: {_NOT_ELEMENT} | {_QUOTED} | [^\]] )*+ \] | [^>] )*+ >
    | (?P<end> </ [^>]*+ > ) | < (?P<name> [^\s/>]++ ) (?: {_QUOTED} | [^>] )*+ >""",
    re.DOTALL | re.VERBOSE,
)
_ATTRIBUTE = re.compile(rf"(?<=\s)([^\s=]++)\s*+=\s*+({_QUOTED})")


@dataclass(eq=False)
class Node:
    """An element, or else some text, a comment or the like, which has no name and all its characters in `start`."""

    start: str
    qualified_name: str = ""
    text: str = ""
    children: list[Node] = field(default_factory=list)
    end: str = ""

    @property
    def name(self) -> str:
        """The element's name without its prefix."""
        return self.qualified_name.rpartition(":")[2]

    @property
    def raw(self) -> str:
        """The node as it stands in the file."""
        return "".join([self.start, *(child.raw for child in self.children), self.end])

    @property
    def attributes(self) -> dict[str, str]:
        """The element's attributes by their names."""
        return {name: unescape(value[1:-1]) for name, value in _ATTRIBUTE.findall(self.start)}

    def child(self, name: str) -> Node | None:
        """Returns the first child element of that name, if there is one."""
        return next((child for child in self.children if child.name == name), None)

    def descendants(self) -> Iterator[Node]:
        """Yields all nodes within this one, in the file's order."""
        for child in self.children:
            yield child
            yield from child.descendants()

    def set(self, name: str, value: str) -> None:
        """Sets an attribute, and leaves the rest of the start tag as it is."""
        quoted = '"' + escape(value, {'"': "&quot;"}) + '"'
        for match in _ATTRIBUTE.finditer(self.start):
            if match[1] == name:
                self.start = self.start[: match.start(2)] + quoted + self.start[match.end(2) :]
                return
        head = self.start[:-1].removesuffix("/").rstrip()
        self.start = f"{head} {name}={quoted}{self.start[len(head) :]}"

    def empty(self) -> None:
        """Removes the element's content, and gives it an end tag of its own."""
        self.children = []
        if not self.end:
            self.start = self.start.removesuffix("/>").rstrip() + ">"
            self.end = f"</{self.qualified_name}>"


def parse_nodes(text: str) -> Node:
    """Returns a node without a name that holds the whole document. A parser must have accepted the `text`."""
    open_nodes = [Node("")]
    for match in _TOKEN.finditer(text):
        if match["end"]:
            open_nodes.pop().end = match[0]
            continue
        node = Node(match[0], match["name"] or "", match["cdata"] or unescape(match["text"] or ""))
        open_nodes[-1].children.append(node)
        if match["name"] and not match[0].endswith("/>"):
            open_nodes.append(node)
    return open_nodes[0]
