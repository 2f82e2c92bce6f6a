"""Picks the source and the target among the columns of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...errors import UsageError
from ..languages import (
    Languages,
    best_pairs,
    declared_language,
    direction,
    languages_in_name,
)
from ..text import tidy
from .entries import NOT_TEXT, Entry, LanguageError, Request, lacks_languages, listed
from .labels import SOURCE, TARGET, Label, label_of

SAMPLE_ROWS = 200
MAX_COLUMNS = 500
_KEY = re.compile(r"[!-~]*(\d|_|\w\.\w)[!-~]*", re.ASCII)  # This matches 17, s-17, menu_open and menu.open.
_MAX_KEY_CHARS = 200
_ID_NAMES = {"id", "no", "nr", "key", "#"}


class NotText(str):
    """A cell that holds a date, an error or a list, for example, whose text as people see it is not known."""


class Choice(NamedTuple):
    """The columns that make a table's pairs, by index."""

    source: int
    target: int
    languages: Languages
    language_columns: tuple[int, ...] = ()  # These give each row's own source and target language.

    def entry(self, line: int, cells: Sequence[str]) -> Entry:
        """Returns the entry for a row, which may lack its last cells."""
        source = cell_at(cells, self.source)
        target = cell_at(cells, self.target)
        languages = self.languages
        if self.language_columns:
            languages = Languages(
                *(declared_language(cell_at(cells, index).strip()) for index in self.language_columns)
            )
        is_text = not isinstance(source, NotText) and not isinstance(target, NotText)
        return Entry(line, source, target, languages, "" if is_text else NOT_TEXT)


def cell_at(cells: Sequence[str], column: int) -> str:
    """Returns a row's cell, which is empty past the row's end."""
    return cells[column] if column < len(cells) else ""


def is_word_like(cell: str) -> bool:
    """Tells whether a cell holds words, rather than a number or a key."""
    if len(cell) <= _MAX_KEY_CHARS and _KEY.fullmatch(cell.strip()):
        return False
    return any(map(str.isalpha, cell))


@dataclass(frozen=True)
class Table:
    """The top of a table, from which its source and target are chosen."""

    path: str
    names: Sequence[str]  # This is empty if there is no header.
    sample: Sequence[Sequence[str]]  # [rows][columns]
    request: Request
    may_be_sorted: bool = False  # Programs sort keys, so alphabetical order does not tell that the source is first.
    second_names: Sequence[str] = ()  # This is a second row of the header, if there is one.

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        width = max(map(len, [self.names, *self.sample]))
        if width > MAX_COLUMNS:
            raise UsageError(f"{self.path} has over {MAX_COLUMNS} columns; keep only those that you need")
        return width

    @cached_property
    def labels(self) -> list[Label]:
        """What each column's name says.

        Many a short name is a language's code by chance. So a column such as ts must hold some words to be taken for
        one, and a column called id or no must hold sentences.
        """
        upper, lower = (
            [label_of(cell_at(row, column), self.request.languages) for column in range(self.width)]
            for row in (self.names, self.second_names)
        )
        labels = list(map(Label.completed_by, upper, lower))
        for column, label in enumerate(labels):
            cells = self._cells(column)
            is_asked_for = label.language in self.request.languages
            if label.language in _ID_NAMES:
                has_sentences = any(" " in cell for cell in cells)
                if column not in self.text_columns or not (is_asked_for or has_sentences):
                    labels[column] = Label()
            elif label.language and self.width > 2 and cells and not (is_asked_for or any(map(is_word_like, cells))):
                labels[column] = Label()
        return labels

    @cached_property
    def text_columns(self) -> list[int]:
        """The columns in which at least half of the filled cells hold words."""
        columns = {column: self._cells(column) for column in range(self.width)}
        return [
            column for column, cells in columns.items() if cells and 2 * sum(map(is_word_like, cells)) >= len(cells)
        ]

    def choose(self) -> Choice:
        """Returns the two columns, or refuses the table with a list of those that it has."""
        source, target = self._given_columns() if self.request.columns else self._likely_columns()
        languages = Languages(self.labels[source].language, self.labels[target].language)
        wanted = self.request.languages
        if self.request.columns and direction(languages, wanted) != 1:
            raise LanguageError(
                f"{self.path} has {languages} in --columns, but the run is from {wanted}; change either"
            )
        named = languages_in_name(self.path, wanted)
        if direction(languages, named) == 1 and (not self.request.columns or direction(named, wanted) == 1):
            languages = languages.completed_by(named)
        code_columns = {label.role: column for column, label in enumerate(self.labels) if label.holds_codes}
        roles = [self.labels[source].role or SOURCE, self.labels[target].role or TARGET]
        language_columns = tuple(code_columns[role] for role in roles) if len(code_columns) == 2 else ()
        return Choice(source, target, languages, language_columns)

    def _cells(self, column: int) -> list[str]:
        return [cell for row in self.sample if (cell := cell_at(row, column).strip())]

    def _given_columns(self) -> list[int]:
        names = [tidy(name).casefold() for name in self.names]
        columns = []
        for given in self.request.columns:
            if given.isdecimal() and 0 < int(given) <= self.width:
                columns.append(int(given) - 1)
            elif names.count(name := tidy(given).casefold()) == 1:
                columns.append(names.index(name))
            else:
                raise self._refusal(f"has no single column {given!r}")
        if columns[0] == columns[1]:
            raise self._refusal("would give one column as both sides")
        return columns

    def _likely_columns(self) -> Sequence[int]:
        columns = self._candidates()
        if len(columns) < 2:
            raise self._refusal("does not have two columns of text")
        roles = [self.labels[column].role for column in columns]
        if len(columns) > 2:
            return self._by_language(columns)
        if roles[0] != roles[1]:
            return columns[::-1] if roles[0] == TARGET or roles[1] == SOURCE else columns
        is_sorted = self.may_be_sorted and self.names[columns[0]] < self.names[columns[1]]
        return self._by_language(columns) if is_sorted else columns

    def _candidates(self) -> list[int]:
        """Returns the columns that may be a side, by the best evidence that finds two."""
        languages = [column for column, label in enumerate(self.labels) if label.language]
        roles = [column for column, label in enumerate(self.labels) if label.role and not label.holds_codes]
        labelled = sorted({*languages, *(column for column in roles if column in self.text_columns)})
        filled = [column for column in range(self.width) if self._cells(column)]
        for columns in (languages, labelled, roles, self.text_columns):
            if len(columns) > 1:
                return columns
        # Numbers may be one side, but a column that is named as an id is none.
        has_ids = any(tidy(name).casefold().rstrip(".") in _ID_NAMES for name in self.names)
        return filled if len(filled) == 2 and not has_ids else []

    def _by_language(self, columns: Sequence[int]) -> Sequence[int]:
        labels = [self.labels[column] for column in columns]
        codes = [label.language for label in labels]
        by_role = {label.role: label.language for label in labels}
        hints = [Languages(by_role.get(SOURCE, ""), by_role.get(TARGET, "")), languages_in_name(self.path, codes)]
        pairs = best_pairs(codes, self.request.languages, hints)
        if not pairs and all(codes):
            raise lacks_languages(self.path, codes, self.request.languages)
        if len(pairs) != 1:
            raise self._refusal("does not tell which columns are the source and the target")
        return [columns[index] for index in pairs[0]]

    def _refusal(self, problem: str) -> UsageError:
        first_row = self.names or next(iter(self.sample), [])
        columns = listed(f"{number} {tidy(name)!r}" for number, name in enumerate(first_row, 1))
        has_languages = not self.request.columns and any(label.language for label in self.labels)
        remedy = "--columns SOURCE,TARGET, by name or number"
        if has_languages:
            remedy = f"--src-lang and --dst-lang, or {remedy}"
        return UsageError(f"{self.path} {problem}; its columns are {columns}. Give {remedy}")
