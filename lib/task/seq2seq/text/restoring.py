"""Turns a model's output for a sentence into its translation, which holds each of the sentence's spans once."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import regex

from .casing import to_capitals
from .characters import SPACED_WORD, is_unspaced
from .marks import Mark
from .masking import PLAIN_SUBSTITUTES, Sentence
from .placing import BEFORE_ALL, Unit, nearest_gap, place
from .skeleton import CLOSING, OPENING, WORD
from .spans import ProtectedSpan, find_spans

SPAN_SYMBOLS = frozenset("<>%{}$&@#\\/")  # Spans are made with these.

_UNIT = regex.compile(rf"&\w{{1,32}};|[{SPACED_WORD}]++|[^ ][\p{{M}}\u200c\u200d]*+", regex.V1)
_ENDS_CLAUSE = frozenset(".,;:!?)]")
_QUOTES = frozenset("\"'“”‘’«»")
_PERCENTAGE = regex.compile(r"%\d\d?")


class Output(NamedTuple):
    """What a model wrote for a sentence, after any prefix."""

    text: str
    # This returns for each character of the text the one of the model's input that it attended to.
    attention: Callable[[], Sequence[int]]
    terms: Sequence[str] = ()  # These are a glossary's, and must stay as they are written.


class Draft:
    """A model's output as units, with the marks whose forms it holds in their place, and without invented spans."""

    def __init__(self, sentence: Sentence, output: Output, banned: Collection[str] = ()) -> None:
        """The `banned` symbols are left out of the model's text, so that they cannot spoil the spans around them."""
        self.sentence = sentence
        self._text = output.text
        self._banned = banned
        self._in_terms = _covered_by(output.terms, output.text)
        positions = sentence.shown_positions() or [0]
        self._origins = [positions[min(index, len(positions) - 1)] for index in output.attention()]
        self.units: list[Unit] = []
        self._gaps: dict[Mark, int] = {}  # The model put these marks before those units.
        self._is_space_due = False
        self._lost = [mark for mark in sentence.marks if mark.form and mark not in sentence.in_prefix]
        position = 0
        for span in self._forms_and_spans():
            self._add_text(position, span.start)
            self._add_span(span)
            position = span.end
        self._add_text(position, len(self._text))

    def spoilt_marks(self) -> list[Mark]:
        """Returns the marks whose forms the model has lost, or beside which it has written digits of its own."""
        spoilt = list(self._lost)
        for left, right in pairwise(self.units):
            for unit, other in ((left, right), (right, left)):
                if unit.mark and not other.mark and other.text.isdecimal() and other.text not in self.sentence.skeleton:
                    spoilt.append(unit.mark)
        return list(dict.fromkeys(spoilt))

    def swaps_arguments(self) -> bool:
        """Tells whether placeholders such as %s have passed each other, so that a program would fill them wrongly."""
        arguments = self.sentence.arguments
        found = [unit.mark for unit in self._with_all_marks() if unit.mark in arguments]
        return found != [mark for mark in arguments if mark not in self.sentence.in_prefix]

    def finished(self, is_padded: bool = False) -> list[Unit]:
        """Returns the units with all the sentence's marks among them. `is_padded` puts spaces around every mark."""
        return _kept_apart(_in_required_order(self._with_all_marks()), is_padded)

    def _with_all_marks(self) -> list[Unit]:
        """Returns the units with the marks that the model did not write, in the places that its attention suggests."""
        marks = self.sentence.marks
        in_prefix = self.sentence.in_prefix
        units = list(self.units)
        gaps = dict(self._gaps)
        for mark in marks:
            if mark.role == WORD and mark not in gaps and mark not in in_prefix:
                gap = nearest_gap(mark, units)
                _insert_word(units, gap, mark)
                gaps = {other: index + (index > gap) for other, index in gaps.items()}
        for mark in in_prefix:
            gaps[mark] = BEFORE_ALL if mark.role == OPENING else 0
            if mark.partner and mark.partner not in gaps:
                gaps[mark.partner] = nearest_gap(mark.partner, units)
        placed = place([mark for mark in marks if mark.role != WORD], units, gaps)
        return _merged(units, [(gap, mark) for gap, mark in placed if mark not in in_prefix])

    def _forms_and_spans(self) -> list[ProtectedSpan]:
        """Finds the spans in the output, and between them the forms that are no spans."""
        text = self._text
        spans = self.sentence.habits.protected_spans(text)
        forms = [mark.form for mark in self.sentence.marks if mark.character or mark.form in PLAIN_SUBSTITUTES]
        if not any(forms):
            return spans
        choices = (rf"(?<!\d){form}(?!\d)" if form.isdecimal() else regex.escape(form) for form in forms if form)
        pattern = regex.compile("|".join(choices))
        starts = [0, *(span.end for span in spans)]
        ends = [*(span.start for span in spans), len(text)]
        matches = [match for start, end in zip(starts, ends) for match in pattern.finditer(text, start, end)]
        return sorted(spans + [ProtectedSpan(match.start(), match.end(), "stand_in", match[0]) for match in matches])

    def _add_span(self, span: ProtectedSpan) -> None:
        """Takes a span of the output for the mark whose form it is. Any other is dropped, unless it is plain text."""
        self._is_space_due |= self._text[span.start - 1 : span.start] == " "
        mark = next((mark for mark in self._lost if _is_form_of(mark, span)), None)
        if not mark:
            if self._is_plain_text(span):
                self._add_unit(span.text, self._origins[span.start : span.end])
            elif _PERCENTAGE.fullmatch(span.text) and "%" in self.sentence.skeleton:
                # Turkish writes 50% as %50. A space keeps that from being a placeholder.
                self._add_text(span.start, span.start + 1)
                self._is_space_due = True
                self._add_text(span.start + 1, span.end)
            elif self._text[span.end : span.end + 1] in _ENDS_CLAUSE:
                self._is_space_due = False
            return
        self._lost.remove(mark)
        self._gaps[mark] = len(self.units)
        if mark.role == WORD:
            # The separators of a number are the model's.
            self._add_unit(span.text if span.kind == "number" else mark.span.text, [mark.position], mark)

    def _is_plain_text(self, span: ProtectedSpan) -> bool:
        """Tells whether a span that is no mark's form may stay. The character of an entity, such as é, may recur."""
        if span.start in self._in_terms:
            return True
        if span.kind == "number":
            return self._may_translate_words(span.key)
        return len(span.text) == 1 and not find_spans(span.text)

    def _may_translate_words(self, digits: str) -> bool:
        """Tells whether a number of the model's own may be right, rather than a second or garbled copy.

        Beside the source's long numbers, it must be round, as for "two hundred", or complete a year, as in 1914-18.
        """
        numbers = [span.key for span in self.sentence.spans if span.kind == "number"]
        if digits in numbers:
            return False
        return not numbers or digits.endswith("0") or digits[-2:] in self.sentence.skeleton

    def _add_text(self, start: int, end: int) -> None:
        for match in _UNIT.finditer(self._text, start, end):
            self._is_space_due |= self._text[match.start() - 1 : match.start()] == " "
            origins = self._origins[match.start() : match.end()]
            if match.start() in self._in_terms:
                self._add_unit(match[0], origins)
            elif match[0] not in self._banned:
                self._add_unit(to_capitals(match[0]) if self.sentence.is_in_capitals else match[0], origins)

    def _add_unit(self, text: str, origins: Sequence[int], mark: Mark | None = None) -> None:
        self.units.append(Unit(text, self._is_space_due, origins, mark))
        self._is_space_due = False


def swaps_arguments(sentence: Sentence, output: Output) -> bool:
    """Tells whether the output needs the sentence's arguments in another order than a program gives them."""
    return len(sentence.arguments) > 1 and Draft(sentence, output).swaps_arguments()


def _covered_by(terms: Sequence[str], text: str) -> set[int]:
    """Returns the positions in the text that lie within one of the terms."""
    matches = (match for term in terms for match in regex.finditer(regex.escape(term), text))
    return {position for match in matches for position in range(*match.span())}


def _is_form_of(mark: Mark, span: ProtectedSpan) -> bool:
    if span.kind == "number":
        has_letters = all(letter in span.text for letter in mark.span.text if letter.isalpha())  # As in A380.
        return mark.span.kind == "number" and span.key == mark.span.key and has_letters
    return span.text == mark.form


def _insert_word(units: list[Unit], gap: int, mark: Mark) -> None:
    """Inserts a mark that the model lost or never saw, with spaces where the translation's script has them."""
    has_spaces = not any(is_unspaced(unit.text) for unit in units[max(0, gap - 1) : gap + 1])
    units.insert(gap, Unit(mark.span.text, has_spaces, [mark.position], mark))
    if gap + 1 < len(units) and has_spaces and units[gap + 1].text not in _ENDS_CLAUSE:
        units[gap + 1] = replace(units[gap + 1], is_spaced=True)


def _merged(units: Sequence[Unit], placed: Sequence[tuple[int, Mark]]) -> list[Unit]:
    """Returns the units with the `placed` marks in their gaps."""
    by_gap: dict[int, list[Mark]] = {}
    for gap, mark in placed:
        by_gap.setdefault(gap, []).append(mark)
    merged = []
    for gap, unit in enumerate([*units, None]):
        marks = by_gap.get(gap, [])
        spaces = _spaces_around(marks, unit) if marks else [bool(unit and unit.is_spaced)]
        merged += [Unit(mark.span.text, space, [mark.position], mark) for mark, space in zip(marks, spaces)]
        if unit:
            merged.append(replace(unit, is_spaced=spaces[-1]) if marks else unit)
    return merged


def _spaces_around(marks: Sequence[Mark], following: Unit | None) -> list[bool]:
    """Tells whether a space comes before each of the marks in one gap, and before the unit that follows them.

    A point and the inside of a pair keep the source's spaces. The gap's own goes outside the pairs.
    """
    spaces = [False] * (len(marks) + 1)
    for index, mark in enumerate(marks):
        spaces[index] |= mark.role != OPENING and mark.before.isspace()
        spaces[index + 1] |= mark.role != CLOSING and mark.after.isspace()
    if not following:
        return spaces
    if not following.is_spaced and following.text in _ENDS_CLAUSE:
        spaces[-1] = False
    is_outside_pairs = [
        (index == 0 or marks[index - 1].role != OPENING) and (index == len(marks) or marks[index].role != CLOSING)
        for index in range(len(spaces))
    ]
    is_parted = any(map(all, zip(spaces, is_outside_pairs))) or any(mark.parts_words for mark in marks)
    if following.is_spaced and not is_parted:
        spaces[is_outside_pairs.index(True) if any(is_outside_pairs) else -1] = True
    return spaces


def _in_required_order(units: list[Unit]) -> list[Unit]:
    """Puts those marks back into the source's order whose order matters.

    They are placeholders without a number or a name. If a tag holds one, or has its partner in another sentence, all
    tags keep their order too, so that they stay well nested.
    """
    marks = [unit.mark for unit in units if unit.mark]
    tags = [mark for mark in marks if mark.span.kind == "tag"]
    ordered = {mark for mark in marks if mark.span.takes_next_argument}
    if any(tag in ordered or tag.is_half_of_a_pair for tag in tags):
        ordered.update(tags)
    in_order = iter(sorted(ordered, key=lambda mark: mark.position))
    for index, unit in enumerate(units):
        if unit.mark in ordered:
            mark = next(in_order)
            units[index] = Unit(mark.span.text, unit.is_spaced, [mark.position], mark)
    return units


def _kept_apart(units: list[Unit], is_padded: bool) -> list[Unit]:
    """Parts each mark from a neighbour that would run into it."""
    parted = units[:1]
    for index, (left, right) in enumerate(pairwise(units), 1):
        if (left.mark or right.mark) and left.text[-1].isdecimal() and right.text[0].isdecimal():
            # Even after a space, three digits may be read as a part of the number before them.
            if any(span.start < len(left.text) < span.end for span in find_spans(f"{left.text} {right.text}")):
                parted.append(Unit(",", False, left.origins))
            is_spaced = True
        elif is_padded:
            is_spaced = bool(left.mark or right.mark) or left.text in (".", ":")
        else:
            is_spaced = _extends_address(left, right, units[index + 1 : index + 2]) or _run_together(left, right)
        parted.append(replace(right, is_spaced=True) if is_spaced else right)
    return parted


def _extends_address(left: Unit, right: Unit, following: Sequence[Unit]) -> bool:
    """Tells whether an address on the left would take in the right unit, if that touched it."""
    if not left.mark or left.mark.span.kind != "address" or (right.mark and right.mark.role != WORD):
        return False
    if is_unspaced(right.text) or right.text in _QUOTES:
        return False
    return right.text not in _ENDS_CLAUSE or any(unit.is_word and not unit.is_spaced for unit in following)


def _run_together(left: Unit, right: Unit) -> bool:
    """Tells whether two units need a space, as one is a span that stood free of words on that side in the source."""
    if _is_own_word(left) and left.mark:
        if left.mark.span.kind == "number" and right.text.isalpha():
            return False  # This is an ending, as in 1920er.
        return _would_touch(left.mark.after, right)
    return bool(_is_own_word(right) and right.mark and _would_touch(right.mark.before, left))


def _is_own_word(unit: Unit) -> bool:
    return bool(unit.mark and unit.mark.role == WORD and not unit.mark.character)


def _would_touch(source_neighbour: str, neighbour: Unit) -> bool:
    if neighbour.mark:
        return _is_own_word(neighbour) and source_neighbour != WORD
    was_touching = source_neighbour.isalnum() and not (is_unspaced(source_neighbour) or neighbour.text.isdecimal())
    return neighbour.is_word and not is_unspaced(neighbour.text) and not was_touching
