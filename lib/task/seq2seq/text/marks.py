"""A mark is a protected span in its sentence, with the role that it has there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import unescape

import regex

from .characters import is_unspaced
from .skeleton import BOUNDARY, CLOSING, OPENING, POINT, SLOT, WORD
from .spans import ProtectedSpan, tag_name

_NO_WORD = regex.compile(r"br|hr|wbr|x\d+")  # A document has <x1/> for a no-break space, a comment or an image.
_TEXT = regex.compile(rf"[^\s{OPENING}{CLOSING}{POINT}]")
_SMALL_WORD = regex.compile(r"\s\p{Ll}")
_FREE = regex.compile(r"(?<=^|[\s\p{Ps}\p{Quotation_Mark}]).(?=$|[\s\p{P}])")


@dataclass(eq=False)
class Mark:
    """One span of a sentence. Its `role` is a kind of slot; of the tags, only those with a `partner` open or close."""

    span: ProtectedSpan
    role: str
    position: int  # This is its place in the sentence's skeleton.
    before: str  # This and `after` are the neighbouring characters there, or empty at an end.
    after: str
    partner: Mark | None = None
    is_leading: bool = False  # No text comes before it.
    is_trailing: bool = False
    forms: list[str] = field(default_factory=list)  # What the model is to read in its place, in the order of trying.

    @property
    def form(self) -> str:
        """What the model reads in its place now. It is empty for a mark that is hidden from the model."""
        return self.forms[0] if self.forms else ""

    @property
    def character(self) -> str:
        """The visible character that an entity stands for, or else nothing."""
        text = unescape(self.span.text) if self.span.kind == "entity" else ""
        return text if len(text) == 1 and text.isprintable() and not text.isspace() else ""

    @property
    def parts_words(self) -> bool:
        """Whether it stands where a space would, as in one<br>two and one&nbsp;two."""
        is_enclosed = self.before.strip() and self.after.strip() and not is_unspaced(self.after)
        if self.role != POINT or not is_enclosed:
            return False
        if self.span.kind == "entity":
            return unescape(self.span.text).isspace()
        return self.after.isalnum() or self.after == WORD

    @property
    def is_half_of_a_pair(self) -> bool:
        """Whether it is a tag whose partner may stand in another sentence."""
        is_tag = self.span.kind == "tag" and not self.span.text.endswith("/>")
        return is_tag and not self.partner and not _NO_WORD.fullmatch(_name_of(self))


def marks_of(skeleton: str, spans: Sequence[ProtectedSpan]) -> list[Mark]:
    """Returns the marks of a sentence, given its skeleton and the span in each of its slots."""
    marks = []
    for slot, span in zip(SLOT.finditer(skeleton), spans):
        place = slot.start()
        marks.append(Mark(span, slot[0], place, skeleton[place - 1 : place], skeleton[place + 1 : place + 2]))
    _pair_tags(marks)
    for mark in marks:
        mark.is_leading = not _TEXT.search(skeleton, 0, mark.position)
        mark.is_trailing = not _TEXT.search(skeleton, mark.position)
        if not mark.partner and mark.role not in (WORD, BOUNDARY):
            mark.role = WORD if _acts_as_word(mark, skeleton) else POINT
    return marks


def _name_of(tag: Mark) -> str:
    return tag_name(tag.span.text)


def _pair_tags(marks: Sequence[Mark]) -> None:
    """Gives each closing tag the nearest open one of its name. Those that were opened since, such as <br>, get none."""
    open_tags: list[Mark] = []
    open_names = Counter[str]()
    for mark in marks:
        if mark.role == OPENING:
            open_tags.append(mark)
            open_names[_name_of(mark)] += 1
        while mark.role == CLOSING and not mark.partner and open_names[_name_of(mark)]:
            opening = open_tags.pop()
            open_names[_name_of(opening)] -= 1
            if _name_of(opening) == _name_of(mark):
                opening.partner = mark
                mark.partner = opening


def _acts_as_word(mark: Mark, skeleton: str) -> bool:
    """Tells whether an entity or a lone tag is a part of the sentence, as in "Press <Enter> now" and "A &amp; B"."""
    if mark.span.kind == "entity":
        return bool(mark.character) or unescape(mark.span.text) == mark.span.text
    if mark.span.kind != "tag" or mark.role == CLOSING or _NO_WORD.fullmatch(_name_of(mark)):
        return False
    if mark.is_trailing:
        return mark.before.isspace() and skeleton[mark.position - 2].isalpha()
    if mark.is_leading and not _SMALL_WORD.match(skeleton, mark.position + 1):
        return False
    return bool(_FREE.match(skeleton, mark.position))
