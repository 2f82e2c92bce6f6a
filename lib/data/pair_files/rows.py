"""Finds the header and the data in the rows of a sheet, which may also have a title, gaps and the header again."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from ...errors import UsageError
from ..text import tidy
from .columns import MAX_COLUMNS, SAMPLE_ROWS, Table, cell_at, is_word_like
from .entries import Request
from .labels import header_evidence, is_generic_header, is_second_header, label_of

_MAX_ROWS_ABOVE_HEADER = 10
_MAX_FULL_ROWS_ABOVE_CODES = 2
_MAX_CODE_CHARS = 3


class Row(NamedTuple):
    """The cells of a row, and the line on which it starts."""

    line: int
    cells: Sequence[str]


def split_table(rows: Iterator[Row], path: str, request: Request) -> tuple[Table, Iterator[Row]]:
    """Returns the top of the table, and all of its rows of data."""
    filled = (row for row in rows if any(map(str.strip, row.cells)))
    top = list(islice(filled, SAMPLE_ROWS))
    cells = [row.cells for row in top]
    header = named_header(cells, request)
    if header is None:
        header = _unnamed_header(Table(path, [], cells, request))
    names = [] if header is None else list(map(tidy, cells[header]))
    start = 0 if header is None else header + 1
    second_names = _second_header(names, cells[start:], request)

    def is_data(row: Row) -> bool:
        return not (_repeats(row, names, path) or _repeats(row, second_names, path))

    sample = [row.cells for row in filter(is_data, top[start:])]
    table = Table(path, names, sample, request, second_names=second_names)
    return table, filter(is_data, chain(top[start:], filled))


def _second_header(names: Sequence[str], below: Sequence[Sequence[str]], request: Request) -> list[str]:
    """Returns the cells of the row below the header if that is a header too, and else nothing."""
    cells = list(map(tidy, below[0])) if below else []
    upper, lower = ([label_of(name, request.languages) for name in row[:MAX_COLUMNS]] for row in (names, cells))
    return cells if is_second_header(upper, lower) else []


def named_header(rows: Sequence[Sequence[str]], request: Request) -> int | None:
    """Returns the index of the row that names the two sides, or the columns that were asked for, if one does."""
    given = {tidy(name).casefold() for name in request.columns if not name.isdecimal()}
    evidence = []
    for index, row in enumerate(rows[: _MAX_ROWS_ABOVE_HEADER + 1]):
        names = row[:MAX_COLUMNS]
        if given and given <= {tidy(name).casefold() for name in names}:
            return index
        labels = [label_of(name, request.languages) for name in names]
        evidence.append(0 if _names_languages_in_data(rows, index) else header_evidence(labels))
    return evidence.index(max(evidence)) if any(evidence) else None


def _names_languages_in_data(rows: Sequence[Sequence[str]], index: int) -> bool:
    """Tells whether a row of short words such as "it, es" is a pair, since several rows as full stand above it."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows[: index + 1]]
    is_short = all(len(cell.strip()) <= _MAX_CODE_CHARS for cell in rows[index] if is_word_like(cell))
    return index > _MAX_FULL_ROWS_ABOVE_CODES and is_short and min(filled) >= filled[-1]


def _unnamed_header(table: Table) -> int | None:
    """Returns the index of the first row with two cells, if it is a header by other signs than naming both sides."""
    rows = table.sample
    index = next((index for index, row in enumerate(rows) if sum(bool(cell.strip()) for cell in row) > 1), None)
    if index is None or len(rows) < index + 2:
        return None
    names = rows[index]
    below = rows[index + 1 :]
    for column, name in enumerate(names[: table.width]):
        heads_numbers = all(cell_at(row, column).strip().isdecimal() for row in below if cell_at(row, column).strip())
        if name.strip() and heads_numbers and not name.strip().isdecimal() and cell_at(below[0], column).strip():
            return index
    known = [name.strip() for name in names if label_of(name, table.request.languages).language]
    names_one_side = len(known) == 1 and (len(known[0]) > _MAX_CODE_CHARS or all(map(_is_code_like, names)))
    starts_with_id = names[0].strip().casefold() in ("id", "key")
    return index if names_one_side or starts_with_id or is_generic_header(names) else None


def _is_code_like(name: str) -> bool:
    return len(name.strip()) <= _MAX_CODE_CHARS and name.islower()


def _repeats(row: Row, names: Sequence[str], path: str) -> bool:
    """Tells whether a row is the header again, as where files were joined, and refuses one in another order."""
    if tidy(row.cells[0]) not in names:  # This quickly settles nearly every row.
        return False
    cells = list(map(tidy, row.cells))
    if sorted(cells) != sorted(names):
        return False
    if cells != names:
        raise UsageError(f"{path}, line {row.line}, has the header again in another order; split the file there")
    return True
