"""Terms whose translations are fixed: the file, and finding them in a line."""

import csv
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from ....data.languages import EVERYDAY_WORDS, Languages, direction
from ....data.ragged import Array
from ....data.text import read_blocks, tidy, tidy_lines
from ....data.voc import UNK, Voc
from ....errors import UsageError

MAX_TERM_CHARS = 200
_DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon"}
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # These are Thai to Khmer, kana and Han.
)
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # These accents and Indic vowel signs are not in \w.
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{_MARKS}])"
_UNIT = re.compile(rf"{_LETTER}+|\S")  # Terms match by units: a word, or one other character that is not a space.
_WORD_PART = re.compile(rf"{_LETTER}|\ufffd")  # Part of a character decodes as U+FFFD.


class Glossary:
    """A glossary maps source terms to the target terms that a translation must hold.

    Source terms match whole words, whatever their case. Where two overlap, the earlier and longer wins.
    """

    def __init__(self, entries: Iterable[tuple[str, str, str]], voc: Voc) -> None:
        """An entry holds its place, for messages, and its two terms. `voc` is the source vocabulary."""
        self._voc = voc
        self._targets: dict[tuple[str, ...], str] = {}
        for place, source, target in entries:
            if not (source.strip() and target.strip()) or max(len(source), len(target)) > MAX_TERM_CHARS:
                raise UsageError(f"{place}: each term must have 1 to {MAX_TERM_CHARS} characters")
            key = tuple(unit.casefold() for unit in _UNIT.findall(voc.rejoin(source)))
            if self._targets.setdefault(key, target) != target:
                raise UsageError(f"{place}: {source!r} already has the translation {self._targets[key]!r}; keep one")
        self._lengths = sorted({len(key) for key in self._targets if key}, reverse=True)

    @staticmethod
    def of(terms: Mapping[str, str], voc: Voc) -> Glossary:
        """Returns the glossary for a dict from source terms to target terms."""
        if not all(isinstance(term, str) for term in chain(*terms.items())):
            raise UsageError("a glossary maps text to text")
        pairs = map(tidy_lines, terms.items())
        return Glossary(((f"the glossary's {source!r}", source, target) for source, target in pairs), voc)

    @staticmethod
    def read(path: str, voc: Voc, languages: Languages) -> Glossary:
        """Reads lines of two cells with a tab between them. A .csv file may have a comma or a semicolon there.

        A header may name the sides, or the model's `languages`, in either order.
        """
        numbered = enumerate(chain.from_iterable(read_blocks(path)), 1)
        lines = {number: line for number, line in numbered if line}
        delimiter = _delimiter(path, lines.values())
        entries = []
        for number, line in lines.items():
            cells = _cells(line, delimiter)
            if len(cells) == 2:
                entries.append((f"{path}, line {number}", cells[0], cells[1]))
            elif cells:
                raise UsageError(
                    f"{path}, line {number}, must hold a source term, one {_DELIMITERS[delimiter]} and a target term; "
                    "remove titles, further columns and line breaks in cells, and save it as tab-separated or as *.csv"
                )
        return Glossary(_as_the_header_says(entries, languages), voc)

    def find(self, line: str) -> list[tuple[int, str]]:
        """Returns, for each source term in `line`, the character where it starts once rejoined, and its target term."""
        units = list(_UNIT.finditer(self._voc.rejoin(line)))
        words = tuple(unit[0].casefold() for unit in units)
        matches = []
        place = 0
        while place < len(words):
            longest_first = (words[place : place + length] for length in self._lengths)
            key = next((key for key in longest_first if key in self._targets), ())
            if key:
                matches.append((units[place].start(), self._targets[key]))
            place += len(key) or 1
        return matches


def _as_the_header_says(entries: list[tuple[str, str, str]], languages: Languages) -> list[tuple[str, str, str]]:
    """Returns the entries without any header, and with the source term first."""
    from ....data.pair_files.labels import TARGET, header_evidence, label_of  # Translating seldom needs this.

    if not entries:
        return entries
    place, *names = entries[0]
    first, second = (label_of(name, languages) for name in names)
    if header_evidence([first, second]) < 2:
        return entries
    named = Languages(first.language, second.language)
    way = direction(named.without_regions(), languages.without_regions())
    # A row such as "it, es" is a term, unless those are known to be the model's languages.
    if names[0] in EVERYDAY_WORDS and not (way and all(languages)):
        return entries
    if not way:
        raise UsageError(f"{place}, names {named}, but the model translates {languages}; mend or add the header")
    if way < 0 or (first.role == TARGET and not (any(named) and any(languages))):
        return [(place, source, target) for place, target, source in entries[1:]]
    return entries[1:]


def _cells(line: str, delimiter: str) -> list[str]:
    """Splits a line into its cells, without a spreadsheet's quoting and without the empty ones at either end."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:  # No spreadsheet wrote this line, so its quotation marks are part of the terms.
        cells = line.split(delimiter)
    cells = [tidy(cell) for cell in cells]
    filled = [place for place, cell in enumerate(cells) if cell]
    return cells[filled[0] : filled[-1] + 1] if filled else []


def _delimiter(path: str, lines: Collection[str]) -> str:
    """Returns a tab, or for a .csv file the delimiter that cuts the most lines in two."""
    if ".csv" not in Path(path.lower()).suffixes:
        return "\t"
    pairs = {mark: sum(len(_cells(line, mark)) == 2 for line in lines) for mark in _DELIMITERS}
    best = max(pairs, key=pairs.__getitem__)
    if best != "\t" and pairs[","] == pairs[";"]:
        raise UsageError(f"{path} could be split at its commas or at its semicolons; save it as tab-separated text")
    return best


def word_continuations(voc: Voc) -> Array:
    """Returns a mask [vocabulary] of the ids that add letters to the word before them. No special token does."""

    def continues_word(index: int) -> bool:
        text = voc.decode([index]).removeprefix(voc.joiner)
        return not voc.is_word_boundary(UNK, index) and bool(_WORD_PART.match(text))

    return np.array([index > UNK and continues_word(index) for index in range(len(voc))])
