"""Chooses the places in a translation of the marks that the model did not place, by what each word attended to.

A place is a gap between two units of the translation: gap n lies before unit n. Pairs of tags are placed from the
outside in, each within its parent and beside its siblings, so they are well nested whatever the model did.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from .characters import is_unspaced
from .marks import Mark
from .skeleton import CLOSING, OPENING

BEFORE_ALL = -1  # This is the gap of a tag that a forced prefix has opened.
_FAR = 1000  # A distance in characters counts this much less than a vote, so that it only breaks ties.
_PUNCTUATION_WEIGHT = 0.1  # Punctuation often attends to a word nearby, so it has little say.


@dataclass
class Unit:
    """A word of a translation, a character of a script without spaces, a punctuation mark, or a protected span."""

    text: str
    is_spaced: bool  # A space comes before it.
    origins: Sequence[int]  # Its characters attended to these positions in the sentence's skeleton.
    mark: Mark | None = None

    @property
    def is_word(self) -> bool:
        """Whether it is more than punctuation."""
        return bool(self.mark) or self.text[0].isalnum()

    def vote(self, start: float, end: float) -> float:
        """Returns how surely it translates the source between two positions, from -1 for not at all to 1."""
        share = sum(start < origin < end for origin in self.origins) / len(self.origins)
        return (2 * share - 1) * (1 if self.is_word else _PUNCTUATION_WEIGHT)


@dataclass
class _Node:
    """A pair of tags with what it encloses, or a single mark. `start` and `end` are its gaps."""

    mark: Mark
    children: list[_Node] = field(default_factory=list)
    start: int = 0
    end: int = 0


def nearest_gap(mark: Mark, units: Sequence[Unit]) -> int:
    """Returns the gap that best parts the translation of what came before a mark from that of what came after."""
    if mark.is_leading:
        return 0
    if mark.is_trailing:
        return len(units)
    agreement = list(accumulate((unit.vote(-1, mark.position) for unit in units), initial=0.0))
    last_word = max((index for index, unit in enumerate(units) if unit.is_word), default=-1)
    # It stays before the final stop, and out of words that have a hyphen or an apostrophe.
    gaps = [gap for gap in range(1, last_word + 1) if units[gap].is_spaced or is_unspaced(units[gap].text)]
    return max([0, *gaps, last_word + 1], key=agreement.__getitem__)


def place(marks: Sequence[Mark], units: Sequence[Unit], given: Mapping[Mark, int]) -> list[tuple[int, Mark]]:
    """Returns the gap of each of the `marks`, in the order of the translation. The model has `given` some."""
    roots = _tree(marks)
    _place_siblings(roots, 0, len(units), units, given)
    return list(_in_order(roots))


def _tree(marks: Sequence[Mark]) -> list[_Node]:
    levels: list[list[_Node]] = [[]]
    for mark in marks:
        if mark.role == CLOSING:
            levels.pop()
            continue
        node = _Node(mark)
        levels[-1].append(node)
        if mark.role == OPENING:
            levels.append(node.children)
    return levels[0]


def _in_order(nodes: Sequence[_Node]) -> Iterator[tuple[int, Mark]]:
    for node in sorted(nodes, key=lambda node: (node.start, node.end)):
        yield node.start, node.mark
        yield from _in_order(node.children)
        if node.mark.partner:
            yield node.end, node.mark.partner


def _place_siblings(
    nodes: Sequence[_Node], start: int, end: int, units: Sequence[Unit], given: Mapping[Mark, int]
) -> None:
    """Places the nodes between two gaps without overlap. Pairs that the model placed choose first, and points last."""
    free = [(start, end)]
    for node in sorted(nodes, key=lambda node: (not node.mark.partner, node.mark not in given)):
        node.start, node.end = _range_of(node.mark, free, units, given)
        index = next(index for index, (first, last) in enumerate(free) if first <= node.start <= node.end <= last)
        if node.start < node.end:
            free[index : index + 1] = [(free[index][0], node.start), (node.end, free[index][1])]
    # An empty pair may have been placed where a later one then went.
    for node in nodes:
        if node.start == node.end:
            node.start = node.end = _into(free, node.start)
        _place_siblings(node.children, node.start, node.end, units, given)


def _into(free: Sequence[tuple[int, int]], gap: int) -> int:
    """Returns the nearest gap that lies in one of the `free` ranges."""
    return min((min(max(gap, first), last) for first, last in free), key=lambda other: abs(other - gap))


def _range_of(
    mark: Mark, free: Sequence[tuple[int, int]], units: Sequence[Unit], given: Mapping[Mark, int]
) -> tuple[int, int]:
    """Returns the first and the last gap of a mark or of the pair that it opens, within one of the `free` ranges."""
    closing = mark.partner
    if closing and mark in given and closing in given:
        start = max(0, given[mark])
        end = given[closing]
        if given[mark] < end and any(first <= start and end <= last for first, last in free):
            return start, end
    if closing and mark.is_leading and closing.is_trailing:
        return max(free, key=lambda gaps: gaps[1] - gaps[0])
    if closing and closing.position > mark.position + 1 and (found := _best_range(mark, closing, free, units)):
        return found
    gap = _into(free, nearest_gap(mark, units))
    return gap, gap


def _best_range(
    opening: Mark, closing: Mark, free: Sequence[tuple[int, int]], units: Sequence[Unit]
) -> tuple[int, int] | None:
    """Returns the run of free units with the most votes for what a pair encloses (Kadane's algorithm).

    If no word attended to that, it is the free word whose attention came nearest, and not just a punctuation mark.
    """
    needs_word = opening.after.isalnum() or closing.before.isalnum()
    runs = []
    last_word = -1
    for first, last in free:
        start = first
        total = 0.0
        for index in range(first, last):
            if total <= 0:
                start = index
                total = 0.0
            total += _vote_for_pair(units[index], opening, closing)
            last_word = index if units[index].is_word else last_word
            runs.append((needs_word and last_word >= start, total, start, index + 1))
    if not runs:
        return None
    _, _, start, end = max(runs, key=lambda run: run[:2])
    return start, end


def _vote_for_pair(unit: Unit, opening: Mark, closing: Mark) -> float:
    """A word counts as inside if its start is, since the end of a word often attends to the next one."""
    if unit.is_word and opening.position < unit.origins[0] < closing.position:
        return 1 + unit.vote(opening.position, closing.position) / 2
    distance = min(max(opening.position - origin, origin - closing.position, 0) for origin in unit.origins)
    if not unit.is_word:
        return -_PUNCTUATION_WEIGHT if distance else _PUNCTUATION_WEIGHT
    return unit.vote(opening.position, closing.position) - distance / _FAR
