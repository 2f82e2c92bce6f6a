"""Reads CSV and TSV as spreadsheets and programs write them."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from ...errors import UsageError
from ..text import MAX_LINE_BYTES, format_suffix, open_decompressed
from .columns import SAMPLE_ROWS, Table
from .entries import Entry, Request
from .rows import Row, named_header, split_table

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DELIMITERS = "\t;,|"  # On a tie the first wins, since sentences have commas more often than tabs.
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[\t;,]*\r?\n?', re.IGNORECASE)  # Excel knows this as a first line.
_TAB_BETWEEN_CELLS = re.compile(r"\S ?\t ?\S")
_ESCAPED_QUOTE = re.compile(r'(^|\t)"[^"\t]*""[^"\t]')


def read_delimited(path: str, request: Request) -> Iterator[Entry]:
    """Yields an entry for each row of data."""
    table, rows = split_table(_rows(path, request), path, request)
    if not table.sample:
        return
    choice = table.choose()
    width = _width(table)
    for line, cells in rows:
        if len(cells) > width and any(map(str.strip, cells[max(choice.source, choice.target) + 1 :])):
            raise UsageError(
                f"{path}, line {line}, has {len(cells)} cells instead of {width}; "
                "put double quotes around a cell that holds the separator"
            )
        yield choice.entry(line, cells)


def text_lines(path: str) -> Iterator[str]:
    """Yields the lines with their ends. A byte that is not UTF-8 becomes a lone surrogate, for the caller to judge."""
    with open_decompressed(path) as file:
        # Excel's "Unicode text" is UTF-16, and says so by its first two bytes.
        is_utf16 = file.peek(2).startswith(UTF16_MARKS)  # type: ignore[attr-defined]
        text = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape", newline="")
        number = 0
        try:
            while line := text.readline(MAX_LINE_BYTES + 1):
                number += 1
                if len(line) > MAX_LINE_BYTES:
                    raise UsageError(f"{path}, line {number}, is over 1 MiB; put one pair on a line")
                if number == 1 and "\0" in line:
                    raise UsageError(f"{path}, line 1, is not UTF-8; convert the file to UTF-8")
                yield line
        except UnicodeError:
            raise UsageError(f"{path} is damaged UTF-16 after line {number}; save it again") from None


def _width(table: Table) -> int:
    """Returns how many cells a row may have: as many as the header, and any empty ones that rows usually end in."""
    usual = Counter(map(len, table.sample)).most_common(1)[0][0]
    if not table.names:
        return usual
    has_surplus = any(cell.strip() for row in table.sample for cell in row[len(table.names) :])
    return len(table.names) if has_surplus else max(usual, len(table.names))


def _rows(path: str, request: Request) -> Iterator[Row]:
    top = list(islice(text_lines(path), SAMPLE_ROWS))
    declared = _DECLARED_DELIMITER.fullmatch(top[0]) if top else None
    delimiter = declared[1] if declared and declared[1] in _DELIMITERS else _likely_delimiter(top, path, request)
    has_quoting = delimiter != "\t" or format_suffix(path) == ".csv" or _has_quoting(path, top)
    rows = _parse(text_lines(path), path, delimiter, has_quoting)
    return islice(rows, 1 if declared else 0, None)


def _parse(lines: Iterable[str], path: str, delimiter: str, has_quoting: bool = True) -> Iterator[Row]:
    quote = '"' if has_quoting else None
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}, starts a row that cannot be read ({error}); "
            'close each quoted cell, and write a quote within it as ""'
        ) from None


def _likely_delimiter(top: Sequence[str], path: str, request: Request) -> str:
    """Returns the delimiter that gives a header, or else the one that splits the most rows into equally many cells."""

    def evidence(delimiter: str) -> tuple[bool, float]:
        rows: list[Sequence[str]] = []
        with suppress(csv.Error):
            rows.extend(cells for cells in csv.reader(top, delimiter=delimiter, skipinitialspace=True) if cells)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        share = max(widths.values(), default=0) / max(1, len(rows))
        if delimiter == "\t" and format_suffix(path) != ".csv" and widths:
            share = 1
        return bool(widths) and named_header(rows, request) is not None, share

    return max(_DELIMITERS, key=evidence)


def _has_quoting(path: str, top: Sequence[str]) -> bool:
    """Tells whether quotes in a TSV file enclose cells, as a spreadsheet's do, or are text, as in most corpora.

    A doubled quote or a line break within a cell shows that they quote. Before either, they are text if reading them
    as quoting fails or swallows whole rows. Without either, they are text if a cell has a quote that is not doubled.
    """
    if any(map(_ESCAPED_QUOTE.search, top)):
        return True
    has_bare_quote = False
    try:
        for line, row in zip(text_lines(path), _parse(text_lines(path), path, "\t")):
            for cell in row.cells:
                if "\n" in cell:
                    return not _TAB_BETWEEN_CELLS.search(cell)
                if '"' in cell:
                    doubled = cell.replace('"', '""')
                    if f'"{doubled}"' in line:
                        return True
                    has_bare_quote = True
    except UsageError:
        return False
    return not has_bare_quote
