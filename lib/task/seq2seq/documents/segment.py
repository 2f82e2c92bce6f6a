"""A segment goes to the model as one line, with a short marker for each piece of markup, and comes back checked."""

import re
from collections.abc import Sequence

from .breaks import Placed, put_breaks_back, space_between
from .marking import without_markup
from .pieces import Piece, Role, boundary, raw_of

TOP_LEVEL = -1  # This is the parent of a piece that no tag of its segment encloses.
# The text pipeline carries tags and placeholders over unchanged, so the markers look like those.
_MARKER_FORMS = {
    Role.WORD: "{{x{}}}",
    Role.MARK: "<x{}/>",
    Role.SPACE: "<x{}/>",
    Role.OPEN: "<g{}>",
    Role.CLOSE: "</g{}>",
}
_MARKER = re.compile(r"(\{x\d+\}|<x\d+/>|</?g\d+>)")
_BLANKS = re.compile("[\0- \x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]+")  # No format takes all of these as text.
_OPEN_ENDED = re.compile(r"\$\w+|%L?\d+")  # Such a placeholder would swallow a letter or a digit that followed it.


def parents_of(pieces: Sequence[Piece]) -> list[int]:
    """Returns the index of the OPEN that encloses each piece. That of a CLOSE is its own OPEN."""
    parents = []
    open_tags = [TOP_LEVEL]
    for index, piece in enumerate(pieces):
        parents.append(open_tags[-1])
        if piece.role is Role.OPEN:
            open_tags.append(index)
        elif piece.role is Role.CLOSE:
            open_tags.pop()
    return parents


class Segment:
    """Some text with its inline markup, which is well nested and has no boundary in it."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._markers = _markers_of(pieces)
        self.line = _BLANKS.sub(" ", "".join(map(self._as_seen_by_model, range(len(pieces))))).strip()

    @property
    def raw(self) -> str:
        """The segment as it stands in the file."""
        return raw_of(self._pieces)

    def fragments(self) -> list[str | Segment]:
        """Returns a segment for each text between the markup, and the rest as it stands."""
        return [Segment([piece]) if piece.has_letters else piece.raw for piece in self._pieces]

    def restore(self, translation: str) -> str:
        """Returns the translation of `line` as the file spells it, or nothing if it would change the markup."""
        source = list(map(Placed, self._pieces, parents_of(self._pieces)))
        target, indices = self._parse(translation)
        if not (self._keeps_markup(source, target, indices) and _keeps_text(source, target)):
            return ""
        return self._spell(put_breaks_back(source, target))

    def _as_seen_by_model(self, index: int) -> str:
        piece = self._pieces[index]
        if piece.role is Role.BREAK:
            return space_between(self._pieces[index - 1].text, self._pieces[index + 1].text)
        if piece.role is Role.SPACE:
            return f" {self._markers[index]} "
        return self._markers.get(index, piece.text)

    def _parse(self, translation: str) -> tuple[list[Placed], list[int]]:
        """Returns the translation's pieces, and the source index of each marker. Made-up markup is left out."""
        index_of = {marker: index for index, marker in self._markers.items()}
        placed = []
        indices = []
        open_tags = [TOP_LEVEL]
        for part in _MARKER.split(_BLANKS.sub(" ", translation).strip()):
            if part not in index_of:
                if text := without_markup(part):
                    placed.append(Placed(Piece(Role.TEXT, "", text), open_tags[-1]))
                continue
            indices.append(index_of[part])
            piece = self._pieces[indices[-1]]
            placed.append(Placed(piece, open_tags[-1]))
            if piece.role is Role.OPEN:
                open_tags.append(indices[-1])
            elif piece.role is Role.CLOSE and len(open_tags) > 1:
                open_tags.pop()
        return placed, indices

    def _keeps_markup(self, source: Sequence[Placed], target: Sequence[Placed], indices: Sequence[int]) -> bool:
        """Tells whether each marker is there once, within the same tags, and in order where that matters."""
        parents = [item.parent for item in target if item.piece.role is not Role.TEXT]
        ordered = [index for index in indices if self._pieces[index].is_ordered]
        expected = [(index, source[index].parent) for index in self._markers]
        return sorted(zip(indices, parents)) == expected and ordered == sorted(ordered)

    def _spell(self, target: Sequence[Piece]) -> str:
        """Returns the pieces as raw text, or nothing if a text is blank once it is escaped."""
        escape = next(piece.escape for piece in self._pieces if piece.role is Role.TEXT)
        edge = boundary("")
        parts = []
        for before, piece, after in zip([edge, *target], target, [*target[1:], edge]):
            if piece.role is not Role.TEXT:
                parts.append(piece.raw)
                continue
            text = piece.text
            if before.role in (Role.SPACE, Role.BOUNDARY):
                text = text.lstrip()
            if after.role in (Role.SPACE, Role.BOUNDARY):
                text = text.rstrip()
            if _OPEN_ENDED.fullmatch(before.text) and re.match(r"\w", text, re.ASCII):
                text = f" {text}"
            if text.strip() and not escape(text).strip():
                return ""
            parts.append(escape(text))
        return "".join(parts)


def _keeps_text(source: Sequence[Placed], target: Sequence[Placed]) -> bool:
    """Tells whether the target has text, and a word in each pair of tags that had one. An emptied link is lost."""
    texts = [item for item in target if item.piece.role is Role.TEXT and item.piece.text.strip()]
    had_words = {item.parent for item in source if item.piece.has_letters}
    has_words = {item.parent for item in texts if any(map(str.isalnum, item.piece.text))}
    return bool(texts) and had_words - {TOP_LEVEL} <= has_words


def _markers_of(pieces: Sequence[Piece]) -> dict[int, str]:
    """Returns the marker for each index that has markup. A pair of tags shares its number."""
    markers = {}
    open_numbers: list[int] = []
    count = 0
    for index, piece in enumerate(pieces):
        if piece.role is Role.CLOSE:
            markers[index] = _MARKER_FORMS[piece.role].format(open_numbers.pop())
        elif piece.role in _MARKER_FORMS:
            count += 1
            markers[index] = _MARKER_FORMS[piece.role].format(count)
            if piece.role is Role.OPEN:
                open_numbers.append(count)
    return markers
