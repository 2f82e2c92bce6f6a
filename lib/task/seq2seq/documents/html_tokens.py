"""Cuts HTML into tags, comments and text where a browser would, and keeps every character.

Parsers that build a tree mend the page as they go, so they cannot write it back as it was.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from .encodings import line_at
from .pieces import damaged

_RAW_TEXT = set("iframe noembed noframes script style textarea xmp".split())  # No tag counts until their end tag.
_MARKUP_START = re.compile(r"<[A-Za-z!?/]")
_MARKUP = re.compile(
    r"""
      (?P<comment> <!-- (?: -?> | .*?--!?> ) )
    | (?P<tag> </? (?P<name> [A-Za-z][^\s/>]*+ )
        (?P<attributes> (?: [^>=]++ | =\s*+ (?: "[^"]*+" | '[^']*+' | (?!["'])[^\s>]*+ ) )*+ ) > )
    | <\?(?:php|=) .*? (?: \?> | \Z )
    | <!\[CDATA\[ .*? \]\]>
    | < (?! !-- | !\[CDATA\[ | /[A-Za-z] ) [!?/] [^>]*+ >
    """,
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(\S*+)))?""", re.ASCII)
_SELF_CLOSING = re.compile(r"""(?:^|[\s"'])/$""")  # In <a href=docs/> the slash belongs to the address.
_SCRIPT_LANDMARK = re.compile(r"<!(?=--)|-->|</?script(?=[\s/>])", re.ASCII | re.IGNORECASE)


class Token(NamedTuple):
    """A stretch of a page. The kind "other" has doctypes, scripts and all else that is neither shown nor a tag."""

    kind: Literal["start", "end", "text", "comment", "other"]
    raw: str
    offset: int
    name: str = ""  # A tag's name is in lower case.
    raw_attributes: str = ""

    @property
    def is_self_closing(self) -> bool:
        """Whether this tag has no content, as XHTML and SVG write it."""
        return bool(_SELF_CLOSING.search(self.raw_attributes))

    def attributes(self) -> dict[str, str]:
        """Returns a tag's attributes by their names in lower case. Of two with one name, the first counts."""
        found = reversed(_ATTRIBUTE.findall(self.raw_attributes))
        return {name.lower(): "".join(values) for name, *values in found}


def tokens_of(text: str, path: str) -> Iterator[Token]:
    """Yields tokens that spell the whole `text`, and refuses a tag, a comment or a script that never ends."""
    offset = 0
    while opening := _MARKUP_START.search(text, offset):
        if opening.start() > offset:
            yield Token("text", text[offset : opening.start()], offset)
        token = _markup_at(text, opening.start(), path)
        yield token
        offset = token.offset + len(token.raw)
        if token.kind == "start" and token.name in {"title", *_RAW_TEXT} and not token.is_self_closing:
            end = _end_of_raw_text(text, offset, token.name)
            if end is None:
                raise damaged(path, line_at(text, token.offset), f"opens <{token.name}>; add the missing end tag")
            yield Token("text" if token.name == "title" else "other", text[offset:end], offset)
            offset = end
    yield Token("text", text[offset:], offset)


def _markup_at(text: str, offset: int, path: str) -> Token:
    match = _MARKUP.match(text, offset)
    if not match:
        reason = "opens a tag or a comment that never ends; close it, or write a < in text as &lt;"
        raise damaged(path, line_at(text, offset), reason)
    if match["tag"]:
        is_end = match[0].startswith("</")
        return Token("end" if is_end else "start", match[0], offset, match["name"].lower(), match["attributes"])
    return Token("comment" if match["comment"] else "other", match[0], offset)


def _end_of_raw_text(text: str, offset: int, name: str) -> int | None:
    """Returns the offset of the end tag for the element `name`, whose content starts at `offset`."""
    if name == "script":
        return _end_of_script(text, offset)
    end_tag = re.compile(rf"</{name}[\s/>]", re.ASCII | re.IGNORECASE).search(text, offset)
    return end_tag.start() if end_tag else None


def _end_of_script(text: str, offset: int) -> int | None:
    """Within <!-- and -->, a script may write another script, whose end tag is then not its own."""
    in_comment = False
    in_inner_script = False
    for match in _SCRIPT_LANDMARK.finditer(text, offset):
        landmark = match[0].lower()
        if landmark == "</script" and not in_inner_script:
            return match.start()
        if landmark in ("<!", "-->"):
            in_comment = landmark == "<!"
        if landmark != "<!":
            in_inner_script = in_comment and landmark == "<script"
    return None
