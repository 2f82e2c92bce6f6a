"""Shares a translation out over the lines or the cues that its source ran over."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import regex

from ..text.characters import UNSPACED, is_unspaced
from .pieces import Piece, Role

_UNSPACED = rf"[{UNSPACED}、。，！？：；]"
# Unicode's line breaking classes for what cannot start a line: closing marks, small kana, joiners and the like.
_NEVER_FIRST = r"[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=IS}\p{lb=NS}\p{lb=CJ}\p{lb=BA}\p{lb=IN}\p{M}\p{Pf}\p{Cf}ำຳ]"
_NEVER_LAST = r"[\p{lb=OP}\p{Pi}\p{Cf}\p{Logical_Order_Exception}\p{InSC=Invisible_Stacker}]"
_GAP = regex.compile(
    rf" +|(?:(?<={_UNSPACED})(?=\S)|(?<=\S)(?={_UNSPACED}))(?<!{_NEVER_LAST})(?!{_NEVER_FIRST})",
)
_CLAUSE_END = regex.compile(r"\p{Terminal_Punctuation}")
_DETOUR = 0.25  # A break goes this share of a mean line's length out of its way for each step of a gap's appeal.
_MAX_GAPS_PER_LINE = 1000  # Looking no further keeps the time in proportion to the length.


class Placed(NamedTuple):
    """A piece, with the index in the source segment of the tag that encloses it."""

    piece: Piece
    parent: int


class _Gap(NamedTuple):
    """A place in the target where a line can end: `text[start:end]` of the piece at `piece_index`."""

    offset: int  # So many visible characters of the whole target come before it.
    piece_index: int
    start: int
    end: int
    appeal: int  # This is 2 after punctuation, 1 for any other space, and 0 between two letters.


def space_between(before: str, after: str) -> str:
    """Returns what joins two lines of a sentence: a space, or nothing in a script that has none."""
    return "" if is_unspaced(before[-1:]) and is_unspaced(after[:1]) else " "


def put_breaks_back(source: Sequence[Placed], target: Sequence[Placed]) -> list[Piece]:
    """Returns the target with the source's breaks, or nothing if it has too few words to fill every line.

    Each break goes about as far into the target as it was into the source, and stays within the same tags.
    """
    source_ends = list(accumulate(_width(item.piece) for item in source))
    breaks = [(item, end) for item, end in zip(source, source_ends) if item.piece.role is Role.BREAK]
    if not breaks:
        return [item.piece for item in target]
    length = sum(_width(item.piece) for item in target)
    detour = _DETOUR * length / (len(breaks) + 1)
    gaps = list({gap.offset: gap for gap in _gaps(target) if 0 < gap.offset < length}.values())
    chosen = []
    first_free = 0
    for number, (item, end) in enumerate(breaks, 1):
        ideal = length * end / source_ends[-1]
        last_free = len(gaps) - (len(breaks) - number)  # Each of the later breaks needs a gap too.
        costs = [
            (abs(gaps[place].offset - ideal) - detour * gaps[place].appeal, place)
            for place in range(first_free, min(last_free, first_free + _MAX_GAPS_PER_LINE))
            if target[gaps[place].piece_index].parent == item.parent
        ]
        if not costs:
            return []
        _, place = min(costs)
        chosen.append((gaps[place], item.piece))
        first_free = place + 1
    return _with_breaks([item.piece for item in target], chosen)


def _width(piece: Piece) -> int:
    """Returns the number of characters that a piece shows, apart from spaces."""
    return len(piece.text) - piece.text.count(" ")


def _gaps(target: Sequence[Placed]) -> Iterator[_Gap]:
    offset = 0
    for index, (piece, _) in enumerate(target):
        spaces = 0
        for match in _GAP.finditer(piece.text) if piece.role is Role.TEXT else ():
            start, end = match.span()
            is_clause_end = bool(_CLAUSE_END.match(piece.text[start - 1 : start]))
            appeal = 2 if is_clause_end else min(end - start, 1)
            yield _Gap(offset + start - spaces, index, start, end, appeal)
            spaces += end - start
        offset += _width(piece)


def _with_breaks(target: list[Piece], chosen: Sequence[tuple[_Gap, Piece]]) -> list[Piece]:
    """Puts each break into its gap. It starts at the end, so that the earlier gaps stay where they are."""
    for gap, line_break in reversed(chosen):
        piece = target[gap.piece_index]
        before = piece._replace(text=piece.text[: gap.start])
        after = piece._replace(text=piece.text[gap.end :])
        target[gap.piece_index : gap.piece_index + 1] = [before, line_break, after]
    return target
