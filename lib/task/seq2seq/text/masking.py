"""Writes what a model reads for one sentence: text in the case that it knows, and a form in the place of each span.

A span's forms are tried in turn, for as long as the model loses them. A number, or a kind of span that the training
pairs were full of, is first shown as it is, so that the model can adapt its separators and the words around it. Then
comes a substitute. Last, the span is hidden, and the sentence is translated without it.
"""

from collections.abc import Collection, Iterator, Sequence

from ....data.stand_ins import STAND_INS
from ....data.text import tidy
from ....data.voc import Voc
from .casing import Truecaser, title_words, to_capitals, to_small
from .characters import has_letters, without_invisible
from .habits import MAX_SHORT_TITLE_WORDS, TextHabits
from .marks import Mark, marks_of
from .skeleton import CLOSING, OPENING, SLOT, SLOTS, WORD
from .spans import ProtectedSpan

# A model that has not learnt stand-ins gets these instead. Short numbers are what most models copy best.
PLAIN_SUBSTITUTES = ("12", "23", "14", "25", "16", "27", "18", "29")
_MAX_SHOWN_CHARS = 30
_STOPS = frozenset(".,!?")


class Reader:
    """How one model wants its text: its habits, and what its source vocabulary tells."""

    def __init__(self, habits: TextHabits, voc: Voc, typical_length: int) -> None:
        self.habits = habits
        self.voc = voc
        self.typical_length = typical_length
        self._truecaser = Truecaser(voc, habits.truecased.split())

    def recase(self, text: str) -> tuple[str, bool]:
        """Returns the text in the model's case, at the same length, and whether its translation is to be capitals."""
        habits = self.habits
        if habits.case == "upper":
            return to_capitals(text), False
        if habits.case == "mixed" and text[1:].islower():
            return text, False
        is_in_capitals = self._truecaser.is_in_capitals(text)
        if habits.case == "lower":
            return to_small(text), is_in_capitals
        is_strange_title = title_words(text) > (MAX_SHORT_TITLE_WORDS if habits.short_titles else 0)
        return self._truecaser.recase(text) if is_in_capitals or is_strange_title else text, is_in_capitals

    def can_translate(self, skeleton: str) -> bool:
        """Tells whether a skeleton holds anything for the model."""
        if has_letters(skeleton):
            return True
        if self.habits.letterless:
            return bool(skeleton.strip(f" \t{SLOTS}"))
        return self.habits.rewrites_numbers and any(map(str.isdecimal, skeleton))


class Sentence:
    """A stretch of a line that is translated alone, or copied if it has nothing to translate."""

    def __init__(self, skeleton: str, spans: Sequence[ProtectedSpan], reader: Reader) -> None:
        self.skeleton = skeleton
        self.spans = spans
        self.habits = reader.habits
        self.is_copied = not reader.can_translate(skeleton)
        self._recased, self.is_in_capitals = reader.recase(skeleton)
        self.marks = marks_of(skeleton, spans) if spans and not self.is_copied else []
        # A program fills these placeholders by their order alone, as it does %s.
        self.arguments = [mark for mark in self.marks if mark.span.takes_next_argument]
        self.prefix = ""
        self.in_prefix: dict[Mark, ProtectedSpan] = {}  # The prefix has these marks already, as those spans of its own.
        if self.marks:
            self._choose_forms()

    def set_prefix(self, prefix: str) -> None:
        """Makes the translation start with `prefix`, and so with any of the sentence's spans that it holds."""
        self.prefix = prefix
        for span in self.habits.protected_spans(prefix):
            if mark := next((x for x in self.marks if x not in self.in_prefix and x.span.key == span.key), None):
                self.in_prefix[mark] = span

    def shown(self) -> str:
        """Returns the text that the model reads."""
        if not self.marks:
            return tidy(self._recased.replace("\t", " "))
        return tidy("".join(character for character, _ in self._shown_characters()))

    def shown_positions(self) -> list[int]:
        """Returns for each character of `shown` its position in the skeleton."""
        return [position for _, position in self._shown_characters()]

    def shown_prefix(self) -> str:
        """Returns the prefix as the model would have written it."""
        prefix = self.prefix
        for mark, span in reversed(self.in_prefix.items()):
            prefix = prefix[: span.start] + mark.form + prefix[span.end :]
        return tidy(prefix.capitalize() if self.is_in_capitals and prefix.isupper() else prefix)

    def without_tags(self, shown: str) -> str:
        """Returns text that the model reads without the forms of any pairs of tags."""
        for mark in self.marks:
            if mark.partner and mark.form:
                shown = shown.replace(mark.form, "")
        return shown

    def try_other_forms(self, spoilt: Collection[Mark]) -> bool:
        """Moves on to the next form of each of the `spoilt` marks, and tells whether any had one."""
        movable = [mark for mark in spoilt if len(mark.forms) > 1]
        for mark in movable:
            del mark.forms[0]
        return bool(movable)

    def _shown_characters(self) -> Iterator[tuple[str, int]]:
        """Yields the characters that the model reads, with single spaces, and each one's position in the skeleton.

        The forms of a pair of tags touch the words inside, as tags mostly do.
        """
        marks = {mark.position: mark for mark in self.marks}
        takes_space = False
        is_space_due = False
        for position, character in enumerate(self._recased):
            mark = marks.get(position)
            role = mark.role if mark else ""
            text = mark.form or (" " if mark.parts_words else "") if mark else character
            if text.isspace():
                is_space_due = takes_space
            elif text:
                if is_space_due and role != CLOSING:
                    yield " ", position
                    is_space_due = False
                yield from ((shown, position) for shown in text)
                takes_space = role != OPENING
            elif mark and mark.after in _STOPS and not mark.partner:
                is_space_due = False

    def _choose_forms(self) -> None:
        """Lists each mark's forms.

        Tags are hidden, unless the training pairs were full of them. Attention tells their place well, whereas a
        stand-in that touches a word changes that word's subwords, and so spoils its translation.
        """
        candidates = STAND_INS if self.habits.stand_ins else PLAIN_SUBSTITUTES
        text = SLOT.sub(" ", self.skeleton)
        substitutes = [candidate for candidate in reversed(candidates) if candidate not in text]
        for mark in self.marks:
            if mark.role == WORD:
                mark.forms = self._forms_of_word(mark, substitutes)
            elif mark.partner and self._is_known(mark) and self._is_known(mark.partner):
                mark.forms = [mark.span.text]

    def _forms_of_word(self, mark: Mark, substitutes: list[str]) -> list[str]:
        forms = []
        if self._is_known(mark):
            forms.append(without_invisible(mark.span.text).replace("\t", " "))
        elif mark.character:
            forms.append(mark.character)
        if mark.character and (mark.before.isalpha() or mark.after.isalpha()):
            return forms  # A substitute would break the word, as in caf&eacute;.
        # Plain substitutes are digits, which would run into their neighbours.
        is_crowded = not self.habits.stand_ins and (mark.before.isdecimal() or WORD in (mark.before, mark.after))
        if substitutes and not is_crowded:
            forms.append(substitutes.pop())
        return forms if self.habits.stand_ins and forms else [*forms, ""]

    def _is_known(self, mark: Mark) -> bool:
        """Tells whether the model may be able to copy the span itself."""
        span = mark.span
        if len(span.text) > _MAX_SHOWN_CHARS or span.kind == "stand_in" or span.text == "#":
            return False  # Outside its plural message, # would not be found again.
        is_escape = span.kind == "entity" and any(text.startswith("&") for text in self.habits.ordinary)
        return span.kind == "number" or span.kind in self.habits.copied or is_escape
