"""Splits a line into the sentences that a model translates, and joins their translations with every span kept."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from .characters import is_unspaced
from .masking import Reader, Sentence
from .placing import Unit
from .restoring import SPAN_SYMBOLS, Draft, Output, swaps_arguments
from .sentences import sentence_ends, split_sentences
from .skeleton import BOUNDARY, SLOT, SLOTS, filled, skeleton_of
from .spans import ProtectedSpan, may_hold_spans

MAX_SPANS = 64  # A sentence with more is translated in parts, so that placing its spans takes bounded time.
_SYNTAX = {"placeholder": "%{}", "choice": "{}#", "tag": "<>"}  # A stray one of these would spoil spans of that kind.
_IN_BRACKETS = re.compile(rf"\s*\(([^(){SLOTS}]*[.!?])\)\s*")
# This matches slots with the punctuation that touches them. Unlike re, regex counts vowel signs as parts of words.
_WITHOUT_WORDS = regex.compile(r"[^\w\s]+")
_LANGUAGE_CODE = re.compile(r">>\S{1,20}<< ?")


class Joined(NamedTuple):
    """A line's translation."""

    text: str
    alignment: list[tuple[int, int]]  # These are pairs of a source word and a word of `text`, if they were asked for.
    is_source: bool = False  # Nothing that the model wrote could be made to hold the spans, so this is the line itself.


class Line:
    """A line of raw text, as `sentences` to translate."""

    def __init__(self, text: str, prefix: str, reader: Reader) -> None:
        # An OPUS-MT model for several languages needs the code of the target language before each sentence.
        code = _LANGUAGE_CODE.match(text) if reader.voc.kind == "marian" else None
        self.language_code = code[0] if code else ""
        self.text = text[len(self.language_code) :]
        self._prefix = prefix
        self._reader = reader
        self._skeleton, self._spans = skeleton_of(self.text, reader.habits.protected_spans)
        self._starts, self._parts = self._split(self._skeleton, self._spans, self._ends())
        self._fragments: set[Sentence] = set()  # These parts were cut out of a sentence.
        if prefix and self._parts and not self._parts[0].is_copied:
            self._parts[0].set_prefix(prefix)

    @property
    def sentences(self) -> list[Sentence]:
        """The parts that the model translates."""
        return [part for part in self._parts if not part.is_copied]

    def cut_at_arguments(self, sentence: Sentence) -> list[Sentence]:
        """Replaces a sentence by the texts between its arguments, which then cannot move, and returns those texts."""
        positions = {mark.position for mark in sentence.arguments}
        runs = [run for run in _WITHOUT_WORDS.finditer(sentence.skeleton) if positions & set(range(*run.span()))]
        ends = [*(cut for run in runs for cut in run.span()), len(sentence.skeleton)]
        starts, fragments = self._split(sentence.skeleton, sentence.spans, ends)
        for fragment in fragments:
            fragment.is_copied |= bool(_WITHOUT_WORDS.fullmatch(fragment.skeleton))
        index = self._parts.index(sentence)
        self._starts[index : index + 1] = [self._starts[index] + start for start in starts]
        self._parts[index : index + 1] = fragments
        self._fragments.update(fragments)
        return [fragment for fragment in fragments if not fragment.is_copied]

    def join(self, outputs: Sequence[Output], aligns: bool = False) -> Joined:
        """Returns the translation, given the model's output for each of `sentences`.

        The result is checked, since text can run together into new spans. If it has, it is joined again with more
        care, and if that fails too the line stays as it is. So no model can break the guarantee.
        """
        if not outputs:
            return self._as_it_is(is_failure=False)
        is_plain = len(self._parts) == 1 and not (self._spans or self._prefix or self._parts[0].is_in_capitals)
        if is_plain and not aligns and not may_hold_spans(outputs[0].text):
            return Joined(outputs[0].text, [])  # This is only a shortcut, which most lines take.
        if any(map(swaps_arguments, self.sentences, outputs)):
            return self._as_it_is(is_failure=True)
        terms = [term for output in outputs for term in output.terms]
        for is_careful in (False, True):
            units = self._units(outputs, is_careful)
            text = self._after_prefix("".join(f" {unit.text}" if unit.is_spaced else unit.text for unit in units))
            if self._keeps_spans(text, terms):
                return Joined(text, self._alignment(units, text) if aligns else [])
        return self._as_it_is(is_failure=True)

    def _as_it_is(self, is_failure: bool) -> Joined:
        text = self._after_prefix(self.text)
        added = text.count(" ") - self.text.count(" ")
        first = self.language_code.count(" ")
        words = range(self.text.count(" ") + 1 if self.text else 0)
        return Joined(text, [(first + word, added + word) for word in words], is_failure)

    def _after_prefix(self, text: str) -> str:
        return text if text.startswith(self._prefix) or not self.text else f"{self._prefix} {text}"

    def _split(
        self, skeleton: str, spans: Sequence[ProtectedSpan], ends: Sequence[int]
    ) -> tuple[list[int], list[Sentence]]:
        """Returns where in the skeleton each of its parts starts, and the parts without the spaces between them."""
        starts = []
        parts = []
        spans_before = 0
        for start, end in pairwise([0, *ends]):
            text = skeleton[start:end].lstrip()
            if text:
                starts.append(end - len(text))
                count = len(SLOT.findall(text)) if spans else 0
                parts.append(Sentence(text.rstrip(), spans[spans_before : spans_before + count], self._reader))
                spans_before += count
        return starts, parts

    def _ends(self) -> list[int]:
        """Returns where the parts end. The syntax of a plural or select message is a part of its own."""
        ends: list[int] = []
        start = 0
        for stretch in self._skeleton.split(BOUNDARY):
            own_ends = self._sentence_ends(stretch)
            if self._prefix and not start:
                own_ends = own_ends[self._sentences_in_prefix(stretch, own_ends) - 1 :]
            ends += [start + end for end in own_ends]
            start += len(stretch) + 1
            ends.append(start)
        ends.pop()
        if not (self._prefix or self._reader.habits.letterless):
            ends = [cut for start, end in pairwise([0, *ends]) for cut in self._cuts_at_brackets(start, end)]
        if len(self._spans) > MAX_SPANS:
            return [cut for start, end in pairwise([0, *ends]) for cut in self._cuts_between_spans(start, end)]
        return ends

    def _sentence_ends(self, stretch: str) -> list[int]:
        """A model that was trained on paragraphs gets as many sentences at a time as it is used to."""
        reader = self._reader
        ends = sentence_ends(stretch, reader.habits.language)
        if not reader.habits.paragraphs:
            return ends
        lengths = reader.voc.encode([stretch[start:end].strip() for start, end in pairwise([0, *ends])]).lengths - 1
        if lengths.sum() <= 2 * reader.typical_length:
            return ends[-1:]
        kept = []
        total = 0
        for start, length in zip([0, *ends], lengths):
            if total and total + length > reader.typical_length:
                kept.append(start)
                total = 0
            total += length
        return [*kept, len(stretch)]

    def _sentences_in_prefix(self, stretch: str, ends: Sequence[int]) -> int:
        """Returns how many sentences the prefix reaches into. They are translated together, as it cannot be split."""
        count = min(len(ends), max(1, len(split_sentences(self._prefix, self._reader.habits.language))))
        return count if self._reader.can_translate(stretch[: ends[count - 1]]) else min(len(ends), count + 1)

    def _cuts_at_brackets(self, start: int, end: int) -> list[int]:
        """Brackets around a whole sentence become parts of their own, since models often lose one of the two."""
        match = _IN_BRACKETS.fullmatch(self._skeleton, start, end)
        return [*match.span(1), end] if match else [end]

    def _cuts_between_spans(self, start: int, end: int) -> list[int]:
        slots = [slot.start() for slot in SLOT.finditer(self._skeleton, start, end)]
        return [*slots[MAX_SPANS::MAX_SPANS], end]

    def _units(self, outputs: Sequence[Output], is_careful: bool) -> list[Unit]:
        """Returns the units of all parts' translations, with their origins in the line's skeleton."""
        banned = SPAN_SYMBOLS if is_careful else self._stray_syntax()
        remaining = iter(outputs)
        units: list[Unit] = []
        for index, (start, part) in enumerate(zip(self._starts, self._parts)):
            own = [] if part.is_copied else Draft(part, next(remaining), banned).finished(is_careful)
            if part in self._fragments or self._is_in_choice(index):
                own = _without_added_stop(own, part.skeleton)
            if part.prefix:
                own.insert(0, Unit(part.prefix, False, [0]))
            own = own or [Unit(filled(part.skeleton, iter(part.spans)), False, [0])]
            own[0] = Unit(own[0].text, index > 0 and self._needs_space(index, units[-1], is_careful), own[0].origins)
            units += [Unit(unit.text, unit.is_spaced, [start + x for x in unit.origins]) for unit in own]
        return units

    def _is_in_choice(self, index: int) -> bool:
        """Tells whether the syntax of a plural or select message follows that part."""
        return any(part.skeleton == BOUNDARY for part in self._parts[index + 1 : index + 2])

    def _stray_syntax(self) -> set[str]:
        """Returns the symbols of the line's kinds of span that its text does not have."""
        symbols = {symbol for span in self._spans for symbol in _SYNTAX.get(span.kind, "")}
        return {symbol for symbol in symbols if symbol not in self._skeleton}

    def _needs_space(self, index: int, last: Unit, is_careful: bool) -> bool:
        """Tells whether a space comes before a part. That is as in the source, unless only one script has spaces."""
        previous, part = self._parts[index - 1 : index + 1]
        had_space = self._skeleton[self._starts[index] - 1].isspace()
        if part.skeleton == ")" or (part.is_copied and part in self._fragments):
            return had_space
        if previous.is_copied or previous.skeleton[-1] in SLOTS or part.skeleton == BOUNDARY:
            return had_space or (is_careful and BOUNDARY not in (previous.skeleton, part.skeleton))
        return not is_unspaced(last.text[-1]) or (had_space and last.text[-1].isalpha())

    def _keeps_spans(self, text: str, terms: Sequence[str]) -> bool:
        """Tells whether the text has the line's spans, and no others than those of the prefix and the terms."""
        spans_in = self._reader.habits.protected_spans
        wanted = Counter(span.key for span in self._spans)
        found = Counter(span.key for span in spans_in(text) if span.kind != "number" or span.key in wanted)
        allowed = {span.key for given in (self._prefix, *terms) for span in spans_in(given)}
        return wanted <= found and (found - wanted).keys() <= allowed

    def _alignment(self, units: Sequence[Unit], text: str) -> list[tuple[int, int]]:
        """Links the words of the line to those of its translation. A span may hold spaces, and so be several words."""
        span_spaces = iter([span.text.count(" ") for span in self._spans])
        spaces = (next(span_spaces) if character in SLOTS else character == " " for character in self._skeleton)
        source_words = list(accumulate(spaces, initial=self.language_code.count(" ")))
        links = set()
        word = text.count(" ")
        for unit in reversed(units):
            word -= unit.text.count(" ")
            links |= {(source_words[origin], word) for origin in unit.origins}
            word -= unit.is_spaced
        return sorted(links)


def _without_added_stop(units: list[Unit], source: str) -> list[Unit]:
    """Removes the final stop that a model gives to what is only a part of a sentence."""
    return units[:-1] if units and units[-1].text in (".", "。") and source[-1] not in ".。!?…" else units
