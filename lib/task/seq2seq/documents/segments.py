"""Finds the segments of a document, and has each one translated."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from ....console import log
from .pieces import Piece, Role, raw_of
from .segment import TOP_LEVEL, Segment, parents_of

TranslateLines = Callable[[list[str]], list[str]]
# A break is put back by its share of the length, which drifts from the words that it stood beside in a long segment.
MAX_BREAKS = 12
_LEFT_AT_THE_ENDS = (Role.GAP, Role.MARK, Role.SPACE, Role.BREAK)


def translate_pieces(pieces: Sequence[Piece], translate: TranslateLines) -> str:
    """Returns the text of the whole file, with the translations that `translate` gives for a list of lines.

    Nothing is asked of `translate` but a line for each line. Where its answer loses or misplaces markup, it is called
    again for the text between the markup, which then stays where it was.
    """
    parts = _translate_segments(list(_split(pieces)), translate)
    if count := _count_segments(parts):
        log.info("Segments that are translated in parts, to keep their markup or their lines: %d", count)
    fragments: list[str | Segment] = []
    for part in parts:
        fragments += part.fragments() if isinstance(part, Segment) else [part]
    parts = _translate_segments(fragments, translate)
    if count := _count_segments(parts):
        log.warning("Texts that stay untranslated, since the model gave no text for them: %d", count)
    return "".join(part.raw if isinstance(part, Segment) else part for part in parts)


def _translate_segments(parts: list[str | Segment], translate: TranslateLines) -> list[str | Segment]:
    """Replaces each segment whose translation fits it. A line that occurs several times is translated once."""
    lines = list(dict.fromkeys(part.line for part in parts if isinstance(part, Segment)))
    translations = dict(zip(lines, translate(lines) if lines else [], strict=True))
    return [(part.restore(translations[part.line]) or part) if isinstance(part, Segment) else part for part in parts]


def _count_segments(parts: list[str | Segment]) -> int:
    return sum(isinstance(part, Segment) for part in parts)


def _split(pieces: Sequence[Piece]) -> Iterator[str | Segment]:
    """Yields the segments, and the raw text that lies between them."""
    for is_boundary, run in groupby(_outside_sentences_as_boundaries(_unpaired_as_boundaries(pieces)), _is_boundary):
        if is_boundary:
            yield raw_of(run)
            continue
        for stretch in _with_few_breaks(list(run)):
            if not any(piece.has_letters for piece in stretch):
                yield raw_of(stretch)
                continue
            inner = [index for index, piece in enumerate(stretch) if piece.role not in _LEFT_AT_THE_ENDS]
            start = inner[0]
            end = inner[-1] + 1
            yield from (raw_of(stretch[:start]), Segment(stretch[start:end]), raw_of(stretch[end:]))


def _unpaired_as_boundaries(pieces: Sequence[Piece]) -> list[Piece]:
    """Fixes in place each inline tag that has no partner, overlaps another, or encloses a boundary."""
    paired = set()
    open_tags: list[int] = []
    for index, piece in enumerate(pieces):
        if piece.role is Role.OPEN:
            open_tags.append(index)
        elif piece.role is Role.CLOSE and open_tags and pieces[open_tags[-1]].name == piece.name:
            paired |= {open_tags.pop(), index}
        elif piece.role in (Role.CLOSE, Role.BOUNDARY):
            open_tags.clear()
    return [
        _as_boundary(piece) if piece.role in (Role.OPEN, Role.CLOSE) and index not in paired else piece
        for index, piece in enumerate(pieces)
    ]


def _outside_sentences_as_boundaries(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Fixes in place what has no words around it, so that each link of a menu is a segment of its own."""
    for _, group in groupby(pieces, _is_boundary):
        run = list(group)
        parents = parents_of(run)
        in_sentence = {parent for piece, parent in zip(run, parents) if piece.has_letters}
        for index, (piece, parent) in enumerate(zip(run, parents)):
            is_inside = (parents[parent] if piece.role is Role.CLOSE else parent) in in_sentence
            if is_inside and piece.role is Role.OPEN:
                in_sentence.add(index)
            yield piece if is_inside else _as_boundary(piece)


def _with_few_breaks(run: list[Piece]) -> Iterator[list[Piece]]:
    """Cuts a run of many lines, such as subtitles without punctuation, at some of its breaks."""
    start = 0
    breaks = 0
    for index, (piece, parent) in enumerate(zip(run, parents_of(run))):
        breaks += piece.role is Role.BREAK
        if breaks > MAX_BREAKS and piece.role is Role.BREAK and parent == TOP_LEVEL:
            yield run[start:index]
            start = index
            breaks = 0
    yield run[start:]


def _is_boundary(piece: Piece) -> bool:
    return piece.role is Role.BOUNDARY


def _as_boundary(piece: Piece) -> Piece:
    return piece if _is_boundary(piece) else piece._replace(role=Role.BOUNDARY)
